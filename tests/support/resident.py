"""Running a resident for tests."""

import os
import signal
from contextlib import contextmanager, suppress

from agent_mail_adapter.cli import resident_link
from tests.support.team import ama, ends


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
