"""Tests of the command line and the hooks run both ways: alone, and through a resident."""

import os
import signal
from contextlib import contextmanager, suppress

from agent_mail_adapter.cli import resident_link
from tests.support.team import ama, ends

WAYS = ("alone", "resident")
_BOTH_WAYS = (
    "tests/cli/test_command_line.py",
    "tests/cli/test_kills.py",
    "tests/hooks/test_decisions.py",
    "tests/hooks/test_failing_closed.py",
    "tests/hooks/test_sessions.py",
)


def runs_both_ways(definition):
    return definition.nodeid.startswith(_BOTH_WAYS)


def is_run(item, *, both_ways):
    """One server will do for the resident, which knows of none. Sessions fire many hooks, so a run
    that has time for one way only gives them the quick one."""
    given = getattr(item, "callspec", None) and item.callspec.params
    if not given or "way" not in given:
        return True
    usual = "resident" if item.nodeid.startswith("tests/hooks/test_session") else "alone"
    is_wanted = both_ways or given["way"] == usual
    return is_wanted and (given["way"] == "alone" or given.get("server") in (None, "upstream"))


@contextmanager
def running(home, *options):
    env = {"AMA_HOME": str(home)}
    pid = ends(ama("resident", "start", *options, env=env)).owner.pid
    try:
        yield pid
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
        ends(ama("resident", "stop", env=env))


def share(resident_home, home):
    """It holds only code, so one resident can serve every test's state folder."""
    home.mkdir(mode=0o700, exist_ok=True)
    (home / resident_link.SOCKET).symlink_to(resident_home / resident_link.SOCKET)
