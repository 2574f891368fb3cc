"""The resident changes no answer, whatever becomes of it."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import platformdirs
import psutil
import pytest

import agent_mail_adapter
from agent_mail_adapter.commands import start
from agent_mail_adapter.storage.home import state_home
from tests.commands.test_kills import LETTER, sending
from tests.hooks.firing import edit, reason_in
from tests.support import proxy as faults
from tests.support import resident
from tests.support.faults import until
from tests.support.team import AMA, Team, ama, ends, hold, parsed_receipt

NO_NEW_PRIVILEGES = ["setpriv", "--no-new-privs"]


def is_served(*before, **env):
    """Whether the command's own process did without the adapter's code."""
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"} | env
    done = subprocess.run([*before, *AMA, "agents"], env=env, capture_output=True, text=True)
    ends(parsed_receipt(done.stdout), "invalid")
    return "pydantic" not in done.stderr


def kill_workers(pid):
    for worker in psutil.Process(pid).children(recursive=True):
        worker.kill()


@pytest.fixture
def served(shared_resident, tmp_path):
    home, pid = shared_resident
    resident.share(home, tmp_path / "state")
    return pid


def test_it_serves_only_callers_that_are_like_itself(served, tmp_path):
    assert is_served()
    assert not is_served(*NO_NEW_PRIVILEGES)
    assert not is_served(PYTHONHOME=sys.base_prefix)
    assert not is_served(AMA_HOME=str(tmp_path / "another"))


def test_a_write_is_not_repeated_when_its_worker_dies(served, faulty):
    team, proxy = faulty
    with sending(team, proxy) as process:
        kill_workers(served)
        ends(parsed_receipt(process.communicate()[0]), "degraded", "interrupted")
    assert process.returncode == 15
    ends(team.ama("BlueLake", *LETTER), "ok", "already_sent")
    assert len(team.messages()) == 1
    until(is_served)


def test_no_edit_slips_through_when_its_worker_dies(served, faulty):
    team, proxy = faulty
    ends(hold(team.green, "a.py"))
    proxy.calls.clear()
    proxy.inject("", faults.hang_before)
    command = [*AMA, "hook", "--client", "claude", "--require", "unclaimed"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | team.environment("BlueLake"), **pipes) as hook:
        hook.stdin.write(json.dumps(edit("claude", team.repo, "a.py")).encode())
        hook.stdin.close()
        until(lambda: proxy.calls)
        kill_workers(served)
        assert "GreenCastle holds" in reason_in("claude", hook.stdout.read())


def test_it_comes_back_only_if_asked_to_and_ends_when_outdated(tmp_path, monkeypatch):
    home = tmp_path / ("long" * 30)
    source = Path(agent_mail_adapter.__file__).parent
    copy = shutil.copytree(source, tmp_path / "code" / source.name)
    monkeypatch.setenv("PYTHONPATH", str(copy.parent))
    monkeypatch.setenv("AMA_HOME", str(home))
    assert not is_served()
    ends(ama("resident", "status"), "unavailable", "no_resident")

    with resident.running(home, "--always") as first:
        assert is_served()
        os.utime(copy / "engine" / "run.py")
        assert not is_served()
        until(lambda: not (home / start.SOCKET).exists())
        os.utime(home / start.WANTED, (0, 0))
        until(is_served)
        second = ends(ama("resident", "status")).owner.pid
        assert second != first
        os.kill(second, signal.SIGKILL)  # As at a reboot, which leaves the socket.
        os.utime(home / start.WANTED, (0, 0))
        until(lambda: not psutil.pid_exists(second) or psutil.Process(second).status() == "zombie")
        until(is_served)
    assert not is_served()
    assert not (home / start.WANTED).exists()


def test_it_keeps_an_idle_holder_out_of_the_sweeps_of_other_clients(shared_servers, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, idle_limit="6s")
    ends(hold(team.blue, "new.py"))
    recent = "last_active_ts > datetime('now', '-1 minute')"
    with resident.running(team.home):
        team.idle(team.blue, 31)
        until(lambda: team.rows("agents", recent))
    team.sweep()
    assert team.live() == [("BlueLake", "new.py")]


def test_the_usual_state_folder_is_the_platforms_own(monkeypatch):
    monkeypatch.delenv("AMA_HOME")
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    assert state_home() == platformdirs.user_state_dir("agent-mail-adapter", appauthor=False)
