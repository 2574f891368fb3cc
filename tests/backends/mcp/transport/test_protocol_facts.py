"""What the adapter relies on in the protocol of both real servers."""

import json

import pytest

from tests.support import proxy as faults
from tests.support.servers import RealServer
from tests.support.team import Team, ends, hold


@pytest.fixture(params=["fork", "upstream"])
def server(request, shared_servers):
    return shared_servers(request.param)


def test_replies_are_stateless_json_without_a_handshake(proxied, proxy):
    replies = []

    def note(exchange):
        replies.append(exchange.forward())
        exchange.send(replies[-1])

    proxy.inject("", note, times=None)
    ends(hold(proxied.blue, "src/a.py"))
    assert "initialize" not in proxy.calls
    assert {reply.headers["content-type"] for reply in replies} == {"application/json"}
    assert not any("mcp-session-id" in reply.headers for reply in replies)


def test_only_an_encoded_query_reaches_a_resource(team):
    [lease] = ends(hold(team.blue, "src/a.py")).reservations
    ends(team.blue.release([lease.id]))
    [project] = team.server.sql("SELECT slug FROM projects WHERE human_key = ?", team.key)
    path = f"file_reservations/{project['slug']}"

    def plainly(active_only):
        uri = f"resource://{path}?active_only={active_only}"
        return json.loads(team.server.rpc("resources/read", {"uri": uri})["contents"][0]["text"])

    assert len(plainly("true")) == len(plainly("false"))
    assert [len(team.server.read(path, active_only=only)) for only in (True, False)] == [0, 1]


def test_an_answer_for_another_project_is_noticed(proxied, proxy):
    proxy.inject("thread", faults.rewrite_payload(lambda view: view | {"project": "/srv/other"}))
    ends(proxied.client().thread("bd-1"), "degraded", "wrong_project")


def test_a_default_layout_on_api_with_a_token_that_only_reads(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "s3cret-value")
    settings = {"HTTP_RBAC_DEFAULT_ROLE": "reader"}
    options = {"path": "/api/", "default_layout": True, "token": "s3cret-value", "env": settings}
    with RealServer(server.kind, **options) as strict:
        assert not any("root" in name for name in strict.call("health_check"))
        team = Team(strict, tmp_path, bind=False)
        ends(team.client().bind(**team.binding), "refused", "unauthorized")
        ends(team.client().bind(**team.binding, token_env="MAIL_TOKEN"), "refused", "forbidden")
        assert strict.sql("SELECT * FROM projects") == []
