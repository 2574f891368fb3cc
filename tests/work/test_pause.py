"""A pause lifts the hooks and the guard for its time, and loses no work."""

import os
import socket
import subprocess
import time

import pytest

from agent_mail_adapter.state import pauses
from tests.admin.test_grants import on_terminal
from tests.hooks.firing import edit, fire
from tests.support.servers import git
from tests.support.team import AMA, ends
from tests.work.support import BLUES


def as_a_person(team, *arguments):
    return ends(on_terminal(team, b"y\n", *arguments)[0])


def guard(team, **env):
    command = [*AMA, "guard", "commit", "--hook"]
    env = os.environ | team.environment() | env
    return subprocess.run(command, cwd=team.repo, env=env, capture_output=True, text=True)


def test_a_pause_stops_nothing_saves_the_work_and_is_told_once(team, blue, red):
    blue.write("a.py", BLUES)
    ends(blue.ama("reserve a.py --ttl 10m --exclusive --reason bd-1"))
    assert red.write("a.py", "red").denial
    assert "paused until" in as_a_person(team, "pause", "10m").summary

    told = red.write("a.py", "red").told
    assert "paused until" in told
    assert "You overwrote or removed BlueLake's" in told
    assert "paused" not in red.prompt()
    assert fire(team, edit("claude", team.repo, "b.py"), "held") is None
    assert "paused until" in blue.prompt()
    git(team.repo, "add", "a.py")
    passed = guard(team)
    assert (passed.returncode, "paused until" in passed.stderr) == (0, True)
    assert not red.do("git reset -q --hard").denial
    authors = {each.agent for each in ends(red.ama("saved list --path a.py")).saved}
    assert authors >= {"BlueLake", "RedStone"}
    for command in ("whoami", "status", "doctor"):
        assert "paused until" in red.ama(command).summary, command

    as_a_person(team, "resume")
    assert red.write("a.py", "red").denial
    assert "paused" not in red.ama("whoami").summary


def test_a_pause_needs_no_server_and_no_state_that_can_be_written(team, blue):
    blue.write("a.py", BLUES)
    git(team.repo, "add", "a.py")
    bindings = team.home / "bindings.json"
    with socket.create_server(("127.0.0.1", 0)) as gone:
        url = f"http://127.0.0.1:{gone.getsockname()[1]}/mcp/"
    bindings.write_text(bindings.read_text().replace(team.server.url, url))
    assert "`ama-admin pause 10m`" in blue.write("a.py", "later").denial
    assert guard(team).returncode
    as_a_person(team, "pause", "10m")
    assert "paused until" in blue.write("a.py", "later").told
    assert len(ends(blue.ama("saved list --path a.py")).saved) == 2
    assert guard(team).returncode == 0

    for file in team.home.glob("journal.sqlite3*"):
        file.unlink()
    (team.home / "journal.sqlite3").mkdir()
    assert guard(team, CODEX_SANDBOX_NETWORK_DISABLED="1").returncode == 0
    assert not blue.edit("a.py")


def test_a_pause_is_for_one_repository_and_its_time(tmp_path, monkeypatch):
    home, one, other = (str(tmp_path / name) for name in ("state", "one", "other"))
    pauses.store(home, one, 600)
    now = time.time()
    assert pauses.until(home, one) == pytest.approx(now + 600, abs=60)
    assert pauses.until(home, other) is None
    for shift in (601, -3600):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda shift=shift: now + shift)
            assert pauses.until(home, one) is None
    (tmp_path / "state" / pauses.FILE).write_text("{")
    assert pauses.until(home, one) is None
