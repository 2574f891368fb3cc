"""`ama run`, through the real command."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.running import eventually, shorten
from tests.support.team import AMA, ends, hold, parsed_receipt

pytestmark = pytest.mark.slow

TERMS = ["--path", "src/a.py", "docs", "--ttl", "10m", "--exclusive", "--reason", "bd-1"]
# An orphan in a session of its own that ignores SIGTERM, and a parent that waits.
STUBBORN = """
import os, signal, time
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    print(os.getpid(), flush=True)
time.sleep(60)
"""


@contextmanager
def running(team, *command, options=(), env=None, **more):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*AMA, "run", *TERMS, *options, "--", *command],
        env=os.environ | team.environment(team.blue.agent) | (env or {}),
        text=True,
        start_new_session=True,
        **pipes | more,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def ending(process, stdin=None):
    output, errors = process.communicate(stdin, timeout=60)
    return process.returncode, output, parsed_receipt(errors)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_streams_and_status_pass_through_and_earlier_leases_stay(team):
    ends(hold(team.blue, "docs"))
    file, script = team.folder / "receipt.json", "cat; echo oops >&2; exit 3"
    with running(team, "sh", "-c", script, "--json", options=["--receipt", file]) as process:
        assert process.communicate("in") == ("in", "oops\n")
    assert process.returncode == 3
    receipt = ends(parsed_receipt(file.read_text()))
    assert [row.path for row in (*receipt.released, *receipt.left)] == ["src/a.py", "docs"]
    assert team.live() == [("BlueLake", "docs")]


def test_the_command_does_not_start_on_a_conflict(team):
    ends(hold(team.green, "src"))
    with running(team, "echo", "started") as process:
        status, output, receipt = ending(process)
    assert (status, output, receipt.conflicts[0].reservation.agent) == (10, "", "GreenCastle")
    assert team.live() == [("GreenCastle", "src")]


def test_a_command_that_cannot_run_leaves_nothing(one_team):
    broken = one_team.folder / "broken"
    broken.write_text("#!/absent\n")
    broken.chmod(0o700)
    for command, expected in (([], 64), (["absent-program"], 127), ([broken], 126)):
        with running(one_team, *command) as process:
            status, _, receipt = ending(process)
        assert (status, receipt.outcome, one_team.live()) == (expected, "invalid", [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_releases(one_team, number):
    script = f"import signal as s; s.signal({number}, s.SIG_DFL); print(flush=True); s.pause()"
    with running(one_team, sys.executable, "-c", script) as process:
        process.stdout.readline()
        assert len(one_team.live()) == 2
        process.send_signal(number)
        status, _, receipt = ending(process)
    assert (status, len(receipt.released), one_team.live()) == (128 + number, 2, [])


def test_losing_the_lease_stops_the_whole_tree(one_team):
    with running(one_team, sys.executable, "-c", STUBBORN) as process:
        orphan = int(process.stdout.readline())
        one_team.plain("release_file_reservations", agent_name="BlueLake", paths=["docs"])
        status, _, receipt = ending(process)
    assert (status, receipt.code, receipt.lost[0].path) == (11, "lease_lost", "docs")
    assert is_gone(orphan)
    assert one_team.live() == []


def test_the_command_is_stopped_before_the_expiry_and_nothing_is_renewed(fork_team):
    with running(fork_team, "sh", "-c", "echo $$; exec sleep 60") as process:
        child = int(process.stdout.readline())
        shorten(fork_team, 6)
        before = [row["expires_ts"] for row in fork_team.rows("file_reservations")]
        status, _, receipt = ending(process)
    assert (status, receipt.code, is_gone(child)) == (11, "lease_ended", True)
    assert [row["expires_ts"] for row in fork_team.rows("file_reservations")] == before


def test_keys_are_withheld_and_nothing_outlives_the_lease(one_team, monkeypatch):
    monkeypatch.delenv("PYDANTIC_DISABLE_PLUGINS", raising=False)
    keys = {"format": 1, "roots": {"/r": {"variable": "OPS_KEY", "hash": "0", "salt": "0"}}}
    (one_team.home / "operator-keys.json").write_text(json.dumps(keys))
    env = {"OPS_KEY": "secret", "AMA_GRANT": "secret", "OTHER": "kept"}
    script = 'sleep 60 & echo $! "$OPS_KEY$AMA_GRANT$OTHER$PYDANTIC_DISABLE_PLUGINS"'
    with running(one_team, "sh", "-c", script, env=env) as process:
        status, output, _ = ending(process)
    sleeper, seen = output.split()
    assert (status, seen, is_gone(int(sleeper))) == (0, "kept", True)
    (one_team.home / "operator-keys.json").write_text("{")
    with running(one_team, "sh", "-c", script, env=env) as process:
        status, output, receipt = ending(process)
    assert (status, output, receipt.code) == (16, "", "damaged_state")


def test_an_interactive_command_keeps_its_terminal_and_gets_ctrl_c_once(one_team):
    script = (
        "import signal, time; got = []; signal.signal(2, lambda *_: got.append(1));"
        "print(open('/dev/tty').readline(), flush=True); time.sleep(1); exit(40 + len(got))"
    )
    keyboard, terminal = pty.openpty()

    def log_in():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    with running(one_team, sys.executable, "-c", script, preexec_fn=log_in) as process:
        os.write(keyboard, b"typed\n")
        assert process.stdout.readline() == "typed\n"
        os.write(keyboard, b"\x03")
        assert process.wait(60) == 41
    os.close(keyboard)
    os.close(terminal)
    eventually(lambda: one_team.live() == [])


def test_a_command_is_stopped_once_its_heartbeat_ends(one_team):
    beating = 'for n in 1 2 3 4 5 6 7 8; do touch "$AMA_HEARTBEAT"; sleep 0.2; done; echo; sleep 60'
    with running(one_team, "sh", "-c", beating, options=["--heartbeat", "1.2"]) as process:
        status, output, receipt = ending(process)
    assert (status, output, receipt.code, one_team.live()) == (11, "\n", "heartbeat_missed", [])
