"""A command and everything that it starts.

The command stays in this process group, so it keeps the terminal and job control as they are. Its
descendants are found by ancestry instead, which also finds those that leave the group.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.storage.process_table import UNREADABLE, descendants

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SCAN_SECONDS = 1.0
_STOP_POLL_SECONDS = 0.05
_KILL_SECONDS = 1.0


def _adopt_orphans() -> Callable[[], object] | None:
    """On Linux, keep orphans as children, and return what makes a child end with this process."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)


def _exists(process: psutil.Process) -> bool:
    """One that cannot be read has not been seen to end."""
    with suppress(*UNREADABLE):
        return process.is_running()
    return True


def _has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except UNREADABLE as error:
        return isinstance(error, psutil.NoSuchProcess)


class ProcessTree:
    """Start it before any thread: it runs Python code between fork and exec."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=_adopt_orphans()
        )
        self._known: set[psutil.Process] = set()
        self._ended: set[psutil.Process] = set()
        self._next_scan = Deadline(0)

    def status_after(self, seconds: float) -> int | None:
        """The command's status as a shell gives it, if it ends within this time."""
        try:
            status = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            if not self._next_scan.remaining():
                self._reap()
                self._next_scan = Deadline(_SCAN_SECONDS)
            return None
        return 128 - status if status < 0 else status

    def send(self, number: int) -> int:
        """Signal every process, and return how many there were."""
        others = self._others()
        is_running = self._child.poll() is None
        # The command itself is reached even where psutil cannot read it.
        with suppress(OSError, ValueError):
            self._child.send_signal(number)
        for process in others:
            with suppress(*UNREADABLE, ValueError):
                process.send_signal(number)
        return is_running + len(others)

    def stop(self, grace: float, number: int = signal.SIGTERM) -> int:
        """Ask every process to end, kill those that do not, and return how many were asked."""
        asked, patience = self.send(number), Deadline(grace)
        while asked and (self._others() or self._child.poll() is None) and patience.remaining():
            time.sleep(_STOP_POLL_SECONDS)
        patience = Deadline(_KILL_SECONDS)
        while asked and self.send(getattr(signal, "SIGKILL", number)) and patience.remaining():
            time.sleep(_STOP_POLL_SECONDS)
        return asked

    def _others(self) -> list[psutil.Process]:
        """The running processes beside the command itself."""
        # Where orphans are not adopted, only having seen one earlier finds it again.
        found = set(descendants(os.getpid()))
        for orphan in filter(_exists, self._known - found):
            found |= {*descendants(orphan.pid), orphan}
        self._known = {p for p in found if p.pid != self._child.pid and _exists(p)}
        return [process for process in self._known if not _has_ended(process)]

    def _reap(self) -> None:
        """Collect adopted orphans. One that ended only just now may have a waiter of its own."""
        running = self._others()
        ended = self._known.difference(running)
        for process in ended & self._ended if sys.platform == "linux" else ():
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        self._ended = ended
