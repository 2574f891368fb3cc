"""Learning how a server wants to be spoken to, and noticing when that changes."""

import json

import pytest

from tests.conformance.test_conformance import conformance, results  # noqa: F401
from tests.support.proxy import FaultProxy
from tests.support.scripted import PROFILES
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow

ASKING = ("resources/list", "resources/templates/list")


@pytest.mark.other_servers
def test_the_main_job(server, tmp_path):
    team = Team(server, tmp_path)
    writers = ["BlueLake", team.green.agent]

    def coordinate(agent, **steps):
        identity = {"agent": agent, "program": "pytest", "model": "none"}
        terms = {"paths": ["src/**"], "ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}
        request = {"writers": writers, "identity": identity, "reserve": terms, **steps}
        return team.ama("", "coordinate", "--file", "-", stdin=json.dumps(request))

    letter = {"thread": "bd-1", "to": ["GreenCastle"], "subject": "Start", "body": "Taking src."}
    steps = {"send": letter | {"ack_required": True, "key": "start"}, "gate": {"thread": "bd-1"}}
    message = ends(coordinate("BlueLake", **steps), "ack_pending").message
    ends(coordinate("GreenCastle"), "conflict")
    ends(coordinate("BlueLake", **steps), "ack_pending")
    ends(team.green.ack(thread="bd-1", message=message.id))
    ends(coordinate("BlueLake", **steps))
    assert (team.live(), len(team.messages())) == ([("BlueLake", "src/**")], 1)


@pytest.mark.other_servers
def test_only_an_untested_server_is_asked_and_only_once(server, tmp_path):
    def work(client, thread):
        message = ends(say(client, "BlueLake", thread=thread, ack_required=True)).message
        ends(client.ack(thread=thread, message=message.id))
        for receipt in (hold(client, thread), client.thread(thread), client.gate(thread=thread)):
            ends(receipt)

    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        work(team.blue, "first")
        assert proxy.calls.count(ASKING[1]) == hasattr(server, "differences")
        proxy.calls.clear()
        work(team.blue, "second")
        assert not [name for name in proxy.calls if name in ASKING or "robe" in name]
        proxy.calls.clear()
        ends(team.client().thread("first"))
        assert len(proxy.calls) == 2 + hasattr(server, "differences")


@pytest.mark.parametrize("profile", PROFILES)
def test_an_upgrade_from_a_tested_release_under_a_live_binding(
    shared_servers, scripted, tmp_path, profile
):
    real, later = shared_servers("upstream"), scripted(PROFILES[profile] - {"api_endpoint"})
    with FaultProxy(real.url) as proxy:
        team = Team(later, tmp_path, url=proxy.url)
        ends(hold(team.green, "a.py", "b.py", "c.py"))
        message = ends(say(team.blue, "GreenCastle", ack_required=True, key="k")).message
        with FaultProxy(later.url) as upgraded:
            proxy.target = upgraded.target
        for name in ("BlueLake", "GreenCastle"):
            ends(team.hand_over(team.blue, name))
        assert ends(team.blue.thread("bd-1")).messages[0].body == message.body
        team.plain_reserve(team.green, "d.py")
        ends(team.blue.check(["d.py"], require="unclaimed"), "conflict")
        ends(say(team.blue, "GreenCastle", ack_required=True, key="k"), code="already_sent")
        ends(team.blue.gate(thread="bd-1"), "ack_pending")
        ends(team.green.ack(thread="bd-1", message=message.id))
        ends(team.blue.gate(thread="bd-1"))


def test_resources_that_change_while_the_tools_stay(playing):
    team = playing("february")
    ends(say(team.blue, "BlueLake"))
    team.server.differences |= {"no_project", "no_thread", "projects_moved"}
    assert len(ends(team.blue.thread("bd-1")).messages) == 1
    team.server.differences = PROFILES["february"] | {"no_agents", "no_inbox"}
    assert len(ends(team.blue.thread("bd-1")).messages) == 1


def test_a_resource_that_comes_back_is_used_again(playing, tmp_path):
    team = playing("no_thread", storage_root=tmp_path / "remote")
    ends(team.blue.thread("bd-1"), "degraded", "thread_incomplete")
    team.server.differences = ()
    ends(team.blue.thread("bd-1"))


@pytest.mark.parametrize("unlisted", [(), ("no_template_list",)])
def test_a_missing_resource_is_not_a_changed_mailbox(playing, unlisted):
    team = playing("february", *unlisted)
    blue = team.blue
    team.server.differences |= {"no_project", "no_agents", "no_projects"}
    assert "list a project's agents" in ends(hold(blue, "a.py"), "refused", "unsupported").summary


@pytest.mark.parametrize("profile", PROFILES)
def test_a_rebuilt_mailbox_is_another(playing, profile):
    team = playing(profile)
    ends(hold(team.blue, "a.py"))
    team.server.differences |= {"projects_renumbered"}
    for _ in range(2):
        ends(hold(team.blue, "b.py"), "degraded", "mailbox_changed")


def test_a_mailbox_that_shows_no_id_is_known_by_its_agents(playing):
    team = playing("rust")
    ends(hold(team.blue, "a.py"))
    [agent] = team.rows("agents")
    team.server.execute("UPDATE agents SET inception_ts = '2020-01-01' WHERE id = ?", agent["id"])
    ends(hold(team.blue, "b.py"), "degraded", "mailbox_changed")


def test_two_projects_that_share_a_slug_are_told_apart_without_a_list(playing):
    team = playing("rust", folder="a-b")
    other = Team(team.server, team.folder.with_name("a") / "b", bind=False)
    ends(other.client().bind(**other.binding), "refused", "slug_collision")


@pytest.mark.parametrize("profile", PROFILES)
def test_doctor_and_conformance_pass(playing, conformance, profile):  # noqa: F811
    team = playing(profile)
    checks = {check.name: check for check in ends(team.blue.doctor()).checks}
    assert "reserve, check" in checks["jobs"].detail
    receipt = conformance("--url", team.server.url, "--storage-root", team.server.storage_root)
    assert set(results(ends(receipt)).values()) == {"passed"}


def test_doctor_names_the_job_that_cannot_work(playing):
    receipt = ends(playing("february", "no_ack_view").blue.doctor(), "degraded", "jobs_missing")
    [jobs] = [check for check in receipt.checks if check.name == "jobs"]
    assert "These do not: gate." in jobs.detail


def test_a_report_has_what_is_advertised_and_what_failed_and_nothing_private(
    playing,
    conformance,  # noqa: F811
    tmp_path,
):
    team = playing("later-python", "no_ack_view")
    server, file = team.server, tmp_path / "report.json"
    options = ("--url", server.url, "--storage-root", server.storage_root, "--report", file)
    receipt = conformance(*options, "--only", "gate-opens", "send-once")
    ends(receipt, "degraded", "guarantee_failed")
    text = file.read_text()
    report = json.loads(text)
    assert report["checks"] == [
        {"name": "send-once", "result": "passed"},
        {"name": "gate-opens", "result": "failed"}
        | {"operation": "gate", "outcome": "refused", "code": "unsupported"},
    ]
    shown = report["server"]
    assert (shown["query_form"], shown["sources"]["acknowledgements"]) == ("plain", [])
    assert "agent_token" in shown["resources"]["inbox"]
    assert "sender_token" in shown["tools"]["send_message"]
    private = [*server.tokens.values(), "127.0.0.1", "/tmp", "ama-conformance-", "A check."]
    assert not [word for word in private if word in text]
    ends(conformance(*options), "invalid")
    assert file.read_text() == text


def test_a_report_is_written_when_nothing_can_be_bound(scripted, conformance, tmp_path):  # noqa: F811
    server, file = scripted({"no_project", "no_agents"}), tmp_path / "report.json"
    options = ("--url", server.url, "--storage-root", server.storage_root, "--report", file)
    ends(conformance(*options), "refused", "unsupported")
    report = json.loads(file.read_text())
    assert (report["checks"][0]["operation"], report["server"]["sources"]["agents"]) == ("bind", [])
