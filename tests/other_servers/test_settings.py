"""Under each documented server setting a call works or names the cause, and makes no stray agent.

A start takes seconds, so each server runs with several settings at once.
"""

import base64
import hashlib
import hmac
import json

import pytest

from tests.support.pairs import answer, ask
from tests.support.proxy import FaultProxy
from tests.support.servers import KINDS, RealServer, git
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow

NAME_MODE = "AGENT_NAME_ENFORCEMENT_MODE"
NEVER_DRAWN = "Scribe"  # The fork draws from only 132 names, so it can hit on any usual one.
SECRET = "a-secret-for-these-tests-only-0123456789"
BACKGROUND_WORK = {
    "ACK_TTL_ENABLED": "true",
    "ACK_TTL_SECONDS": "0",
    "ACK_TTL_SCAN_INTERVAL_SECONDS": "1",
    "ACK_ESCALATION_ENABLED": "true",
    "ACK_ESCALATION_MODE": "file_reservation",
    "ACK_ESCALATION_CLAIM_EXCLUSIVE": "true",
    "ACK_ESCALATION_CLAIM_HOLDER_NAME": "Ops",
    "FILE_RESERVATIONS_CLEANUP_ENABLED": "true",
    "FILE_RESERVATIONS_CLEANUP_INTERVAL_SECONDS": "1",
    "RETENTION_REPORT_ENABLED": "true",
    "QUOTA_ENABLED": "true",
    "QUOTA_INBOX_LIMIT_COUNT": "1",
    "NOTIFICATIONS_ENABLED": "true",
    "TOOL_METRICS_EMIT_ENABLED": "true",
}
PICKING = BACKGROUND_WORK | {
    NAME_MODE: " Always_Auto",
    "CONTACT_AUTO_RETRY_ENABLED": "false",
    "FILE_RESERVATIONS_ENFORCEMENT_ENABLED": "false",
    "MCP_TOOLS_MODE": "extended",
    "TOOLS_LOG_ENABLED": "true",
    "LOG_RICH_ENABLED": "true",
    "LOG_JSON_ENABLED": "true",
    "HTTP_REQUEST_LOG_ENABLED": "true",
}
STRICT = {
    NAME_MODE: "strict",
    "MESSAGING_AUTO_HANDSHAKE_ON_BLOCK": "false",
    "MESSAGING_AUTO_REGISTER_RECIPIENTS": "false",
    "CONTACT_ENFORCEMENT_ENABLED": "true",
    "WORKTREES_ENABLED": "1",
    "PROJECT_IDENTITY_MODE": "git-remote",
    "CONVERT_IMAGES": "false",
    "KEEP_ORIGINAL_IMAGES": "true",
    "HTTP_CORS_ENABLED": "true",
    "HTTP_JWT_ENABLED": "true",
    "HTTP_JWT_SECRET": SECRET,
    "HTTP_ALLOW_LOCALHOST_UNAUTHENTICATED": "false",
}


def jwt(role):
    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    parts = ({"alg": "HS256"}, {"role": role})
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encoded(hmac.digest(SECRET.encode(), signed, hashlib.sha256))).decode()


@pytest.fixture(scope="module", params=KINDS)
def picking_server(request):
    with RealServer(request.param, env=PICKING) as server:
        yield server


@pytest.fixture(scope="module", params=KINDS)
def strict_server(request):
    with RealServer(request.param, env=STRICT) as server:
        server.token = jwt("writer")
        yield server


@pytest.fixture
def picking(picking_server, tmp_path):
    return Team(picking_server, tmp_path)


@pytest.fixture
def remote(picking_server, tmp_path):
    """A team that cannot see its server's process, and so not its settings either."""
    with FaultProxy(picking_server.url) as proxy:
        yield Team(picking_server, tmp_path, url=proxy.url, storage_root=tmp_path / "far")


@pytest.fixture
def strict(strict_server, tmp_path, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", jwt("writer"))
    if strict_server.kind == "fork":  # There a name belongs to one project.
        strict_server.read("projects")
        strict_server.execute("UPDATE agents SET is_active = 0")
    return Team(strict_server, tmp_path, token_env="MAIL_TOKEN")


def register(client, **options):
    return client.register(**{"program": "pytest", "model": "none"} | options)


def generated(team):
    return team.client(ends(register(team.client(), generate_name=True)).agent)


def names(team):
    return [row["name"] for row in team.rows("agents")]


def is_refused(receipt, code, cause):
    assert cause in ends(receipt, "refused", code).summary


def is_refreshed(team, client):
    """Whether a check by an agent that is getting idle renews its activity."""
    team.idle(client, 20)
    [idle] = team.rows("agents", "name = ?", client.agent)
    ends(client.check(["new/a.py"]))
    [agent] = team.rows("agents", "name = ?", client.agent)
    return agent["last_active_ts"] > idle["last_active_ts"]


def run_main_flow(team, one, two):
    elsewhere = team.other_host(one.agent)
    [lease] = ends(hold(one, "new/a.py")).reservations
    ends(hold(two, "new/a.py"), "conflict")
    for client in (one, elsewhere):
        assert is_refreshed(team, client)
        ends(register(client))
    is_refused(say(one, NEVER_DRAWN), "unknown_recipient", NEVER_DRAWN)

    body = f"![plan]({team.repo}/README.md)"
    message = ends(say(one, two.agent, body=body, ack_required=True)).message
    assert [row["body_md"] for row in team.messages()] == [body]
    ends(one.gate(thread="bd-1"), "ack_pending")
    ends(two.ack(thread="bd-1", message=message.id))
    ends(one.gate(thread="bd-1"))
    ends(one.release([lease.id]))
    ends(one.doctor())
    assert team.live() == []
    assert names(team) == [one.agent, two.agent]


def test_the_main_flow_runs_where_the_server_picks_names(picking):
    run_main_flow(picking, generated(picking), generated(picking))


def test_the_main_flow_runs_on_a_strict_server(strict):
    run_main_flow(strict, strict.blue, strict.green)
    assert len(strict.rows("messages")) == 1


def test_what_always_auto_would_answer_with_a_new_agent_is_refused(picking):
    one, abroad = generated(picking), Team(picking.server, picking.folder / "b")
    far = f"{generated(abroad).agent}@{abroad.key}"
    cause = f"{NAME_MODE}=always_auto"
    for client in (one, picking.other_host(one.agent)):
        namesake = picking.client(NEVER_DRAWN, home=client.home)
        is_refused(register(namesake), "name_replaced", cause)
        is_refused(register(client, task="auth"), "profile_fixed", cause)
        is_refused(ask(client, far), "no_stand_in", cause)
        is_refused(say(client, far), "no_stand_in", cause)
    assert (len(names(picking)), len(names(abroad))) == (1, 1)


def test_a_note_is_written_only_when_a_lease_depends_on_it(picking):
    one = generated(picking)
    picking.idle(one, 45)
    ends(one.check(["new/a.py"], require="unclaimed"))
    assert picking.rows("messages") == []

    ends(hold(one, "new/a.py"))
    ends(one.check(["new/a.py"]))
    assert picking.live() == [(one.agent, "new/a.py")]
    assert [row["thread_id"] for row in picking.rows("messages")] == ["ama-activity"]


def test_an_unseen_always_auto_is_learned_from_one_refresh(remote):
    one, two = generated(remote), generated(remote)
    ends(hold(one, "new/a.py", exclusive=False))
    ends(hold(two, "new/a.py", exclusive=False))
    for client in (one, one, two, remote.other_host(one.agent)):
        assert is_refreshed(remote, client)
        ends(register(client))
    assert len(names(remote)) == 3


def test_an_unseen_always_auto_replaces_a_name_once(remote):
    for _ in range(2):
        is_refused(register(remote.client(NEVER_DRAWN)), "name_replaced", NAME_MODE)
    [given] = names(remote)

    is_refused(register(remote.client(given)), "name_replaced", f"go on as {given}")
    for client in (remote.client(given), remote.other_host(given)):
        ends(register(client))
    assert len(names(remote)) == 2


def test_a_first_message_that_the_server_does_not_retry_goes_on_a_repeat(picking):
    one, two = generated(picking), generated(picking)
    if picking.server.kind == "upstream":  # The fork enforces no contacts inside a project.
        is_refused(say(one, two.agent), "contact_required", "CONTACT_AUTO_RETRY_ENABLED=false")
    ends(say(one, two.agent))
    assert len(picking.messages()) == 1


def test_a_strict_server_refuses_a_name_and_makes_no_agent(strict):
    if strict.server.kind == "fork":  # It takes any name, but in one project only.
        taken = Team(strict.server, strict.folder / "b", token_env="MAIL_TOKEN").blue.agent
        is_refused(register(strict.client(taken)), "name_in_use", taken)
    else:
        for name in ("alice", "MyAgent", "everyone"):
            is_refused(register(strict.client(name)), "name_refused", f"{NAME_MODE}=strict")
    assert names(strict) == []


def test_an_agent_from_before_names_were_strict_can_still_check(strict):
    ends(hold(strict.blue, "new/a.py"))
    [row] = strict.rows("agents")
    rename = "UPDATE agents SET name = ? WHERE id = ?"
    strict.server.execute(rename, "TeamOne", row["id"])
    assert is_refreshed(strict, strict.client("TeamOne"))

    strict.server.execute(rename, "alice", row["id"])  # Upstream takes no mail for such a name.
    assert is_refreshed(strict, strict.other_host("alice")) == (strict.server.kind == "fork")
    assert names(strict) == ["alice"]


def test_without_the_automatic_handshake_a_first_message_needs_consent(strict):
    blue, green, red = strict.blue, strict.green, strict.red
    if strict.server.kind == "upstream":
        strict.plain("set_contact_policy", agent_name=red.agent, policy="block_all")
        is_refused(say(blue, red.agent), "contact_blocked", "block_all")
        for _ in range(2):
            cause = "MESSAGING_AUTO_HANDSHAKE_ON_BLOCK=false"
            is_refused(say(blue, green.agent), "contact_required", cause)
        ends(ask(blue, green.agent))
        ends(answer(green, blue.agent))
    ends(say(blue, green.agent))
    assert (len(strict.messages()), len(names(strict))) == (1, 3)


def test_a_token_that_may_only_read_can_check_and_nothing_more(strict, monkeypatch):
    ends(hold(strict.blue, "new/a.py"))
    monkeypatch.setenv("MAIL_TOKEN", jwt("reader"))
    assert not is_refreshed(strict, strict.blue)
    for receipt in (hold(strict.blue, "new/b.py"), register(strict.client("RedStone"))):
        is_refused(receipt, "forbidden", "403")
    monkeypatch.setenv("MAIL_TOKEN", jwt("writer") + "x")
    is_refused(strict.blue.check(["new/a.py"]), "unauthorized", "401")
    assert (names(strict), len(strict.live())) == (["BlueLake"], 1)


def test_a_project_named_after_its_remote_is_refused_and_made_once(strict):
    team = Team(strict.server, strict.folder / "b", bind=False, token_env="MAIL_TOKEN")
    git(team.repo, "remote", "add", "origin", "https://example.invalid/team/shop.git")
    git(team.repo, "worktree", "add", "--quiet", str(team.folder / "linked"))
    for index, project in enumerate((team.repo, team.folder / "linked")):
        receipt = team.client(project=project, home=team.folder / str(index)).bind(**team.binding)
        if strict.server.kind == "fork":  # It has no such setting.
            ends(receipt)
        else:
            is_refused(receipt, "unsupported_identity", "PROJECT_IDENTITY_MODE")
    query = "SELECT human_key FROM projects WHERE human_key LIKE ?"
    assert strict.server.sql(query, f"{team.folder}/%") == [{"human_key": team.key}]


def test_an_unseen_always_auto_is_learned_from_one_stand_in(remote):
    abroad = Team(remote.server, remote.folder / "b", **remote.binding)
    one, two = generated(remote), generated(abroad)
    far = f"{two.agent}@{abroad.key}"
    ends(ask(one, far))
    ends(answer(two, f"{one.agent}@{remote.key}"))
    ends(say(one, far))
    is_refused(say(one, far, subject="Again"), "no_stand_in", NAME_MODE)
    assert len(names(abroad)) == 2
