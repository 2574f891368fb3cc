import json
import os
import shutil
import subprocess
from datetime import timedelta

import pytest

from agent_mail_adapter.state import journal
from tests.support.proxy import FaultProxy
from tests.support.team import AMA, Team, ends, hold, parsed_receipt, say


@pytest.fixture(scope="module")
def night(shared_servers, tmp_path_factory):
    """A night's work, on a server that can no longer be reached."""
    server, folder = shared_servers("upstream"), tmp_path_factory.mktemp("night")
    with FaultProxy(server.url) as proxy:
        team = Team(server, folder, url=proxy.url)
        lease = ends(hold(team.blue, "src/auth/**", reason="fix login (bd-41)")).reservations[0]
        ends(hold(team.green, "src/auth/login.py"), "conflict")
        ends(hold(team.green, "docs/guide.md"))
        team.noon = ends(team.blue.reservations()).finished_at
        ends(say(team.blue, "GreenCastle", body="Private words."))
        ends(say(team.green, "BlueLake", thread="bd-2"))
        ends(team.blue.release([lease.id]))
        other = Team(server, folder / "other", url=proxy.url, bind=False)
        other.home = team.home
        ends(other.client().bind(**other.binding))
        ends(hold(other.red, "src/auth/**"))
    return team


def listed(team, **filters):
    entries = ends(team.client().audit_list(**filters)).entries
    return [(e.agent, e.operation, e.outcome or e.kind) for e in entries]


def export(team, *arguments, **options):
    environment = os.environ | team.environment("BlueLake")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    done = subprocess.run(
        [*AMA, "audit", "export", *arguments], env=environment, text=True, **options
    )
    receipt = parsed_receipt(done.stderr)
    assert done.returncode == receipt.outcome.exit_status
    return [json.loads(line) for line in (done.stdout or "").splitlines()], receipt


@pytest.mark.parametrize("path", ["src/auth/login.py", "./src//auth", "**/login.py"])
def test_a_path_finds_what_overlaps_it_in_this_project(night, path):
    assert listed(night, path=path) == [
        ("BlueLake", "reserve", "intent"),
        ("BlueLake", "reserve", "ok"),
        ("GreenCastle", "reserve", "conflict"),
        ("BlueLake", "release", "intent"),
        ("BlueLake", "release", "ok"),
    ]


def test_by_thread_agent_and_outcome(night):
    assert listed(night, thread="bd-2") == [("GreenCastle", "send", o) for o in ("intent", "ok")]
    assert listed(night, outcome="Conflict") == [("GreenCastle", "reserve", "conflict")]
    for _ in range(2):  # Asking about an agent is not a call by that agent.
        found = listed(night, by="greencastle", outcome="ok")
        assert [operation for _, operation, _ in found] == ["register", "reserve", "send"]


def test_a_thread_finds_the_leases_whose_reason_names_it(night):
    assert listed(night, thread="BD-41") == listed(night, path="src/auth/login.py") != []
    assert len(export(night, "--thread", "bd-41")[0]) == 5
    assert listed(night, thread="bd-4") == []


def test_by_time(night):
    assert {row[1] for row in listed(night, by="BlueLake", until=night.noon)} == {
        "register",
        "reserve",
    }
    later = listed(night, by="GreenCastle", since=night.noon.isoformat())
    assert {row[1] for row in later} == {"send"}
    assert listed(night, until="2h") == []
    assert listed(night, by="BlueLake", since=timedelta(hours=2)) == listed(night, by="BlueLake")


@pytest.mark.parametrize(
    "filters",
    [
        {"since": "yesterday"},
        {"since": "999999999999d"},
        {"since": "1h", "until": "2h"},
        {"outcome": "fine"},
        {"path": "../elsewhere"},
        {"limit": 0},
    ],
)
def test_a_bad_filter_is_invalid(night, filters):
    ends(night.client().audit_list(**filters), "invalid")


def test_a_limit_keeps_the_newest_and_says_so(night):
    receipt = ends(night.client().audit_list(by="BlueLake", limit=2), "ok", "more_entries")
    assert [entry.operation for entry in receipt.entries] == ["release", "release"]
    lines, _ = export(night, "--agent", "BlueLake", "--limit", "2")
    assert [line["seq"] for line in lines] == [entry.seq for entry in receipt.entries]


def test_the_callers_own_name_filters_nothing(night):
    both = {"BlueLake", "GreenCastle"}
    assert {e.agent for e in ends(night.ama("BlueLake", "audit", "list")).entries} >= both
    assert {e.agent for e in ends(night.blue.audit_list()).entries} >= both
    assert {line["entry"].get("agent") for line in export(night)[0]} >= both


def test_a_whole_export_can_be_checked_by_itself(night):
    ends(night.client().audit_list())
    lines, receipt = export(night, "--all-projects")
    previous = ""
    for line in lines:
        text = json.dumps(line["entry"], separators=(",", ":"))
        previous = journal.link(previous, line["seq"], text)
        assert line["hash"] == previous
        assert "Private words" not in text
        assert "entries" not in line["entry"].get("receipt", {})
    [last] = night.client().audit_list(limit=1).entries
    assert (last.call, last.operation) == (receipt.id, "audit export")


def test_a_failed_export_leaves_its_output_clean_and_says_so(night):
    lines, receipt = export(night, "--no-such-option")
    assert (lines, receipt.outcome) == ([], "invalid")
    reader, writer = os.pipe()
    os.close(reader)
    ends(export(night, stdout=writer)[1], "degraded", "output_failed")
    os.close(writer)


def test_the_record_outlives_the_checkout(one_team):
    ends(hold(one_team.blue, "src/a.py"))
    shutil.rmtree(one_team.repo)
    assert ("BlueLake", "reserve", "ok") in listed(one_team)
    assert ("BlueLake", "reserve", "ok") in listed(one_team, path="src/a.py")
    ends(one_team.client(project=one_team.folder / "typo").audit_list(), "invalid")
