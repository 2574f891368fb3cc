"""One root has one owner. Another is named, and left running."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from agent_mail_adapter.backends.ownership import ACTIVITY_LOCK, OWN_CALL, require_unowned
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from tests.support.am import StandIn
from tests.support.servers import make_repo
from tests.support.team import Team, ends

HOLDER = """
import fcntl, sys
file = open(sys.argv[1], "a")
if sys.argv[2]:
    fcntl.flock(file, getattr(fcntl, sys.argv[2]))
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def holding(path, lock="", *more, cwd=None, **env):
    command = [sys.executable, "-c", HOLDER, path, lock, *more]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | env, cwd=cwd, **pipes) as holder:
        holder.stdout.readline()
        yield holder.pid
        assert holder.poll() is None


def obstacle(root, database=None, **options):
    with pytest.raises(Verdict) as raised:
        require_unowned(str(root), database and str(database), Deadline(0.2), **options)
    return raised.value


def test_am_never_touches_the_root_or_database_of_a_running_server(server, tmp_path):
    team, am = Team(server, tmp_path, bind=False), StandIn(server, tmp_path)
    for place in (
        {"storage_root": server.storage_root},
        {"storage_root": am.root, "database": server.database},
    ):
        owner = ends(team.client().bind(am=am.path, **place), "ownership_conflict").owner
        assert (owner.mode, owner.pid, owner.url) == ("mcp", server.pid, server.url)
    assert am.calls() == [] and server.running


def test_a_server_with_no_port_and_no_open_file_is_found_by_its_settings(tmp_path):
    (tmp_path / ".env").write_text('STORAGE_ROOT="mail"\n')
    with holding(os.devnull, "", "mcp_agent_mail.cli", "serve-stdio", cwd=tmp_path) as pid:
        assert obstacle(tmp_path / "mail").fields["owner"]["pid"] == pid
        assert obstacle(tmp_path / "x", tmp_path / "storage.sqlite3").fields["owner"]["pid"] == pid
        require_unowned(str(tmp_path / "other"), None, Deadline(1))


@pytest.mark.parametrize(("file", "lock"), [(ACTIVITY_LOCK, "LOCK_EX"), ("storage.sqlite3", "")])
def test_an_owner_that_comes_after_the_binding_stops_each_call(team, file, lock):
    before = team.am.calls()
    with holding(team.am.root / file, lock) as pid:
        hurried = team.client(timeout=1)
        assert ends(hurried.reservations(), "ownership_conflict").owner.pid == pid
        assert team.am.calls() == before
    ends(team.client().reservations())  # The file that it left behind owns nothing.


def test_a_lock_that_is_only_busy_is_degraded(tmp_path):
    with holding(tmp_path / ACTIVITY_LOCK, "LOCK_SH"):
        busy = obstacle(tmp_path)
    assert (busy.outcome, busy.code) == ("degraded", "mailbox_busy")


def test_the_adapters_other_calls_are_no_owners(tmp_path):
    database = tmp_path / "storage.sqlite3"
    with holding(database, **{OWN_CALL: "1"}):
        require_unowned(str(tmp_path), str(database), Deadline(1), beside_am=True)
        assert obstacle(tmp_path, database).code == "mailbox_busy"


def test_a_binding_in_the_other_mode_is_the_owner(team):
    other = team.client(project=make_repo(team.folder / "other"))
    refusal = other.bind(storage_root=team.am.root, url=team.server.url)
    assert ends(refusal, "ownership_conflict", "other_mode").owner.mode == "cli"

    # Also where only the database is shared, and the binding came about later.
    ends(other.bind(storage_root=team.server.storage_root, url=team.server.url))
    path = team.home / "bindings.json"
    stored = json.loads(path.read_text())
    stored["bindings"][1]["database"] = stored["bindings"][0]["database"]
    path.write_text(json.dumps(stored))
    owner = ends(team.client().reservations(), "ownership_conflict", "other_mode").owner
    assert (owner.mode, owner.url) == ("mcp", team.server.url)
