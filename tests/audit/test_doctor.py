import io
import os

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project import versions
from agent_mail_adapter.state import bindings
from tests.support import proxy as faults
from tests.support.proxy import FaultProxy
from tests.support.servers import RealServer, git
from tests.support.team import Team, ends


def results(receipt):
    """Without the coding clients, which are whichever this machine has."""
    return {check.name: check.result for check in receipt.checks if check.name not in CLIENTS}


def failed(receipt):
    """The one check that failed."""
    [check] = [check for check in receipt.checks if check.result == "failed"]
    assert check.remedy
    return check


@pytest.fixture
def proxy(shared_servers):
    with FaultProxy(shared_servers("upstream").url) as running:
        yield running


@pytest.fixture
def guarded(shared_servers, proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "s3cret-value")
    return Team(shared_servers("upstream"), tmp_path, url=proxy.url, token_env="MAIL_TOKEN")


def test_a_sound_set_up_passes_every_check(team):
    receipt = ends(team.ama("", "doctor"))
    assert set(results(receipt).values()) == {"passed"}
    assert {"binding", "endpoint", "token", "root", "owner", "ledgers"} <= results(receipt).keys()


def test_it_only_reads(guarded, proxy):
    proxy.calls.clear()
    receipt = ends(guarded.client().doctor())
    reads = {"projects", "project", "tools", "views", "tooling", "file_reservations"}
    assert {name.split("/")[0] for name in proxy.calls} <= reads
    assert results(receipt)["owner"] == "unknown"


def test_a_pattern_that_cannot_be_understood_is_named(one_team):
    one_team.plain_reserve(one_team.green, ":(icase)src")
    receipt = ends(one_team.client().doctor(), "degraded", "harmful_pattern")
    [failed] = [check for check in receipt.checks if check.result == "failed"]
    assert "':(icase)src' (GreenCastle" in failed.detail


def test_unbound_it_gives_the_command(shared_servers, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, bind=False)
    receipt = ends(team.client().doctor(), "refused", "not_bound")
    assert f"ama bind --project {team.repo}" in failed(receipt).remedy
    assert "Agent Mail runs here as pid" in failed(receipt).remedy
    assert results(receipt)["endpoint"] == "unknown"
    assert receipt.summary.startswith(f"{team.repo} is not set up. Run `ama-admin setup`")
    screen = io.StringIO()
    console(screen).print(rendered(receipt))
    assert screen.getvalue().count("Not checked") == 1
    assert "agent-tokens" in screen.getvalue()


def test_a_server_that_is_down(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
    receipt = ends(team.client().doctor(), "unavailable", "unreachable")
    assert failed(receipt).name == "endpoint"
    assert results(receipt)["token"] == "unknown"
    assert receipt.summary.startswith(f"Agent Mail was not reached at {proxy.url}")
    assert receipt.summary.endswith(failed(receipt).remedy)


def test_a_moved_endpoint_is_found_without_the_token(guarded, proxy):
    def moved(exchange):
        if exchange._handler.path != "/api/":
            return faults.status(404)(exchange)
        assert "Authorization" not in exchange._handler.headers
        exchange._handler.path = "/mcp/"
        return faults.relay(exchange)

    proxy.inject("", moved, times=None)
    receipt = ends(guarded.client().doctor(), "unavailable", "wrong_endpoint")
    assert f"answers at http://127.0.0.1:{proxy.port}/api/" in failed(receipt).remedy


def test_a_token_that_is_turned_away_or_unset(guarded, proxy, monkeypatch):
    proxy.inject("", faults.status(401), times=None)
    check = failed(ends(guarded.client().doctor(), "refused", "unauthorized"))
    assert (check.name, "MAIL_TOKEN" in check.remedy) == ("token", True)
    monkeypatch.delenv("MAIL_TOKEN")
    assert failed(ends(guarded.client().doctor(), "refused", "no_token")).name == "token"


def test_a_replaced_mailbox(one_team):
    change = "UPDATE projects SET created_at = '2020-01-01 00:00:00' WHERE human_key = ?"
    one_team.server.execute(change, one_team.key)
    receipt = ends(one_team.client().doctor(), "degraded", "mailbox_changed")
    assert "rebind" in failed(receipt).remedy


@pytest.mark.parametrize(
    ("version", "result"),
    [("2.9.5", "failed"), ("2.37.1 (Apple Git-137.1)", "failed"), ("2.38.0.windows.1", "passed")],
)
def test_a_git_that_is_too_old(one_team, monkeypatch, version, result):
    monkeypatch.setattr(versions, "git", lambda *_, **__: f"git version {version}\n".encode())
    [check] = [each for each in one_team.client().doctor().checks if each.name == "versions"]
    assert (check.result, version in check.detail) == (result, True)


@pytest.mark.parametrize(("version", "result"), [("2.1.99", "unknown"), ("2.10.0", "passed")])
def test_a_client_that_is_older_than_the_tested_one(one_team, version, result):
    versions.note_greeting(str(one_team.home), "claude-code", version)
    (one_team.home / "cache.sqlite3").unlink(missing_ok=True)
    [check] = [each for each in ends(one_team.client().doctor()).checks if each.name == "versions"]
    assert (check.result, version in check.detail) == (result, result == "unknown")


def test_a_folder_outside_git_needs_no_git(one_team, tmp_path, monkeypatch):
    (folder := tmp_path / "plain").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    client = one_team.client(project=folder)
    ends(client.bind(**one_team.binding))
    assert results(ends(client.doctor()))["versions"] == "passed"


def test_a_split_ledger(one_team):
    worktree = one_team.folder / "linked"
    git(one_team.repo, "worktree", "add", "--quiet", str(worktree))
    one_team.server.call("ensure_project", human_key=str(worktree))
    receipt = ends(one_team.client().doctor(), "degraded", "split_ledgers")
    assert str(worktree) in failed(receipt).detail


def test_a_journal_that_others_can_read(one_team):
    os.chmod(one_team.home / "journal.sqlite3", 0o644)
    assert "chmod 600" in failed(ends(one_team.client().doctor(), "degraded")).remedy


def test_a_missing_archive(one_team):
    slug = one_team.server.sql("SELECT slug FROM projects WHERE human_key = ?", one_team.key)
    (one_team.server.storage_root / "projects" / slug[0]["slug"]).rename(one_team.folder / "gone")
    assert failed(ends(one_team.client().doctor(), "degraded", "archive_missing")).name == "root"


def test_a_server_that_runs_on_another_root_than_the_bound_one(one_team):
    bound = one_team.folder / "earlier root"
    with bindings.editing(str(one_team.home), Deadline(5)) as stored:
        stored[0] = stored[0]._replace(storage_root=str(bound))
    check = failed(ends(one_team.client().doctor(), "degraded", "wrong_root"))
    assert str(one_team.server.storage_root) in check.detail
    assert f"STORAGE_ROOT='{bound}'" in check.remedy


def test_a_second_server_on_the_root(one_team):
    with RealServer("fork", env={"STORAGE_ROOT": str(one_team.server.storage_root)}) as rival:
        receipt = ends(one_team.client().doctor(), "ownership_conflict", "second_owner")
        assert f"port {rival.port}" in failed(receipt).detail


def test_a_hung_server_costs_one_timeout(guarded, proxy):
    proxy.calls.clear()
    proxy.inject("", faults.hang_before, times=None)
    receipt = ends(guarded.client(timeout=4).doctor(), "degraded", "timeout")
    assert failed(receipt).name == "endpoint"
    assert len(proxy.calls) == 1
