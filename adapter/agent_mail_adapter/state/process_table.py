"""This host's processes. One that cannot be read never hides the others."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

import psutil

# On macOS, psutil lets the last three out for a process that is protected or just ending.
UNREADABLE = (psutil.Error, OSError, SystemError, RuntimeError)
CALLER: ContextVar[int | None] = ContextVar("caller", default=None)
"""In a worker of the resident: the process that it stands in for."""
_TICK_SECONDS = 0.01
_SHELLS = {"sh", "bash", "dash", "zsh", "fish", "ksh", "env", "cmd", "powershell", "pwsh"}


def every_process() -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with suppress(*UNREADABLE):
            yield psutil.Process(pid)


def runs_from(folder: str) -> bool:
    """Tell whether any process was started by the path of a program in this folder."""
    for process in every_process():
        with suppress(*UNREADABLE):
            if "".join(process.cmdline()[:1]).startswith(folder + os.sep):
                return True
    return False


def descendants(pid: int) -> list[psutil.Process]:
    try:
        return psutil.Process(pid).children(recursive=True)
    except psutil.NoSuchProcess:
        return []
    except UNREADABLE:  # That quick look fails whole if any process on the host does.
        children = _children_by_parent()
    found = children.pop(pid, [])
    for process in found:
        found += children.pop(process.pid, [])
    return found


def _children_by_parent() -> dict[int, list[psutil.Process]]:
    children = defaultdict(list)
    with suppress(*UNREADABLE):
        for process in every_process():
            with suppress(*UNREADABLE):
                # Unlike `ppid`, this does not take a reused id for the parent.
                if parent := process.parent():
                    children[parent.pid].append(process)
    return children


def _namespace() -> str:
    """Name this process's namespace, since a container has other processes under the same ids."""
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return ""


def _identity(process: psutil.Process) -> str:
    """Name a process apart from any later one with its id, whatever the clock is set to."""
    if psutil.LINUX:
        return f"{process.pid} {process.create_time() - psutil.boot_time():.1f} {_namespace()}"
    # On macOS psutil shifts `create_time` when the clock is set, but not what it compares by.
    return f"{process.pid} {hash(process)} {_namespace()}"


def _upwards() -> Iterator[psutil.Process]:
    """Yield this process and each above it. In a client's sandbox there may be none to see."""
    with suppress(*UNREADABLE):
        process: psutil.Process | None = psutil.Process(CALLER.get())
        while process:
            yield process
            process = process.parent()


class Ancestor(NamedTuple):
    identity: str
    command: str
    started: float


def _started(process: psutil.Process) -> float:
    if sys.platform != "linux":
        return process.create_time()
    # Linux gives the time of its own start only to the second.
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return booted + process.create_time() - psutil.boot_time()


def lineage() -> Iterator[Ancestor]:
    """Yield this process and each above it, the nearest first."""
    for process in _upwards():
        with suppress(*UNREADABLE):
            yield Ancestor(_identity(process), " ".join(process.cmdline()), _started(process))


class InTerminal(NamedTuple):
    words: list[str]
    folder: str
    environment: dict[str, str]

    def may_work_in(self, folder: str) -> bool:
        """Tell whether a client was started in this folder, or with an option that moves it."""
        moves = ("-C", "--cd", "--dir", "--worktree", "resume")
        is_moved = any(word.startswith(moves) for word in self.words)
        return is_moved or self.folder == os.path.realpath(folder)


def in_terminals(program: str) -> Iterator[InTerminal]:
    """Yield each process of a program that has a terminal. Windows does not tell that."""
    for process in every_process():
        with suppress(*UNREADABLE):
            if sys.platform != "win32" and process.name() == program and process.terminal():
                yield InTerminal(process.cmdline(), process.cwd(), process.environ())


def _output_of(process: psutil.Process) -> str | None:
    with suppress(OSError):
        return os.readlink(f"/proc/{process.pid}/fd/1")
    return None


def client_above() -> str:
    """Identify the process that started this hook, through any shell and any launcher.

    A launcher has the hook's command, or shares its output. Where there is no other process to be
    seen, the identity is one that never ends.
    """
    processes = _upwards()
    if own := next(processes, None):
        command, output = " ".join(own.cmdline()[-3:]), _output_of(own)
    for process in processes:
        with suppress(*UNREADABLE):
            is_shell = os.path.splitext(process.name().lower())[0] in _SHELLS
            has_command = " ".join(process.cmdline()).rstrip("'\" ").endswith(command)
            below, output = output, _output_of(process)
            if not (is_shell or has_command or (output and output == below)):
                return _identity(process)
    return "0 0 unseen"


def command_of(identity: str) -> str | None:
    """Return a process's command line, if it can be seen."""
    with suppress(ValueError, *UNREADABLE):
        process = psutil.Process(int(identity.partition(" ")[0]))
        if _identity(process) == identity:
            return " ".join(process.cmdline())
    return None


def program_of(identity: str) -> str | None:
    """Return the file that a running process was started from, if it is still there."""
    with suppress(*UNREADABLE):
        program = psutil.Process(int(identity.partition(" ")[0])).exe()
        return program if os.path.exists(program) else None
    return None


def can_see(identity: str) -> bool:
    """Tell whether a process is one of those that this one can look at."""
    return identity.rpartition(" ")[2] == _namespace()


def has_ended(identity: str) -> bool:
    """Tell whether a process is seen to have ended."""
    if not can_see(identity):
        return False
    try:
        process = psutil.Process(int(identity.partition(" ")[0]))
        return _identity(process) != identity or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
    except UNREADABLE:
        return False


def started_at(identity: str) -> float:
    """Return the latest time of day at which a process can have started, or 0 if it is unseen."""
    with suppress(ValueError, *UNREADABLE):
        return _started(psutil.Process(int(identity.partition(" ")[0]))) + _TICK_SECONDS
    return 0
