"""The caller's end of the connection to the resident: finding it, and handing a command over.

With a resident, a call loads little else, so this imports only what Python has built in.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import sys
import time

from agent_mail_adapter.cli.import_path import needed_pythonpath
from agent_mail_adapter.state.home import state_home

SOCKET = "resident.socket"
LOCK = "resident.lock"
WANTED = "resident.wanted"
"""While this file is in the state folder, a command that finds no resident starts one."""
IF_WANTED = "--if-wanted"
GO = b"!"
BEAT = b"\xff"
"""A hook's worker sends this while it lives. No exit status has this value."""

# These start programs that must be the caller's own children, or stay for long.
_IN_OWN_PROCESS = ("run", "serve", "sandbox", "demo", "conformance", "resident")
# A path with one of these names a file of this very process.
_OWN_FILES = ("/dev/fd/", "/proc/self/", "/dev/tty")
_ANSWER_SECONDS = 2.0
_EVENT_SECONDS = 0.5
_LONGEST_EVENT = 1 << 20
_RESTART_PAUSE = 10.0


def is_hook(arguments: list[str]) -> bool:
    return arguments[:1] == ["hook"] and arguments[1:2] != ["settings"]


def resident_for(arguments: list[str]) -> _socket.socket | None:
    if sys.platform != "linux" or not arguments or arguments[0] in _IN_OWN_PROCESS:
        return None
    if arguments[:2] == ["hook", "wait"]:  # It stays for long, too.
        return None
    if any(name in word for word in arguments for name in _OWN_FILES):
        return None
    if not (sys.stdin and sys.stdout and sys.stderr):  # A socket would take the free number.
        return None
    try:
        home = state_home()
    except OSError:
        return None
    if not (connection := connect(home)):
        _restart_if_wanted(home)
    return connection


def installation() -> str:
    """Describe the code and how it runs. A resident serves only callers that match it."""
    flags = (sys.flags.optimize, sys.getfilesystemencoding(), sys.get_int_max_str_digits())
    paths = [needed_pythonpath(), None if sys.flags.ignore_environment else os.getenv("PYTHONHOME")]
    return repr((sys.prefix, sys.version, __file__, paths, flags, sys.warnoptions))


def connect(home: str) -> _socket.socket | None:
    try:
        folder = os.open(home, os.O_PATH)
    except OSError:
        return None
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(address(folder))
        process, user = peer_of(connection)
        # Landlock shows in nothing that the resident can read, but it forbids this look outside.
        os.readlink(f"/proc/{process}/cwd")
        # The caller's variables hold its tokens, which another user's process must not get.
        return connection if user == os.getuid() else None
    except OSError:
        return None
    finally:
        os.close(folder)


def address(folder: int) -> str:
    """Name the socket through its folder's descriptor, as its path may have only 107 bytes."""
    return f"/proc/self/fd/{folder}/{SOCKET}"


def peer_of(connection: _socket.socket) -> tuple[int, int]:
    """Return the process and the user at the other end."""
    numbers = memoryview(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    return numbers.cast("I")[0], numbers.cast("I")[1]


def _nameless_file() -> int:
    """Open a file in memory. Conda's builds of Python have no `memfd_create`."""
    return os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600)


def _keep_event() -> tuple[bytes, bool]:
    """Read standard input, and tell whether that is all of it. If so, it can be read again."""
    content, end = b"", time.monotonic() + _EVENT_SECONDS
    try:
        while not os.isatty(0) and len(content) < _LONGEST_EVENT:
            if not select.select([0], [], [], max(0, end - time.monotonic()))[0]:
                break
            if not (chunk := os.read(0, _LONGEST_EVENT)):
                kept = _nameless_file()
                if os.pwrite(kept, content, 0) < len(content):
                    break
                os.dup2(kept, 0)
                return content, True
            content += chunk
    except OSError:  # The hook meets the same failure, and denies.
        pass
    return content, False


def hand_over_hook(connection: _socket.socket) -> bytes:
    """Have the resident run a hook. Should that fail, return what was taken from standard input.

    A hook repeats no write, so it can then run here.
    """
    content, is_whole = _keep_event()
    if not is_whole:
        return content
    hand_over(connection, is_watched=True)
    os.lseek(0, 0, os.SEEK_SET)
    return b""


def offer(
    connection: _socket.socket, lifeline: int, outputs: tuple[int, ...] = (1, 2)
) -> int | None:
    """Return the worker that is ready for this command, if there is one. Nothing has begun yet.

    `lifeline` is a pipe's reading end. The worker is killed when the other end closes.
    """
    worker = None
    try:
        # Streams that were sent to a stopped resident would stay open until it went on.
        worker = int(connection.recv(32))
        mask = os.umask(0)
        os.umask(mask)
        own = (sys.__stdin__, sys.__stdout__, sys.__stderr__)
        streams = [(each.encoding, each.errors) if each else (None, None) for each in own]
        request = marshal.dumps((installation(), sys.argv, dict(os.environb), mask, streams))
        folder = os.open(".", os.O_PATH)
        try:
            files = (0, *outputs, folder, lifeline)
            rights = b"".join(file.to_bytes(4, sys.byteorder) for file in files)
            passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
            connection.sendmsg([len(request).to_bytes(4, sys.byteorder)], passed)
        finally:
            os.close(folder)
        connection.sendall(request)
        return worker if connection.recv(1) == GO else None
    except TimeoutError:
        if worker:
            _send_signal(worker, _signal.SIGKILL)
    except (OSError, ValueError):
        pass
    return None


def _send_signal(worker: int, number: int) -> None:
    try:  # noqa: SIM105 (contextlib is not loaded)
        os.kill(worker, number)
    except ProcessLookupError:
        pass


def hand_over(connection: _socket.socket, *, is_watched: bool = False) -> bool:
    """Have the resident run the command, and end this process as that did.

    Return False if the resident began nothing, and True if the command died.
    """
    try:
        lifeline, holding = os.pipe()
        # A hook's output is held back. A second answer after it would make both unreadable, and
        # a client waits for as long as a stopped worker has its pipes.
        outputs = tuple(_nameless_file() if is_watched and not os.isatty(n) else n for n in (1, 2))
    except OSError:
        return False
    if not (worker := offer(connection, lifeline, outputs)):
        os.close(holding)
        return False
    passed_on = []

    def pass_on(number: int, _: object) -> None:
        passed_on.append(number)
        _send_signal(worker, number)

    # Any other signal that ends this process closes the lifeline, and that kills the worker.
    before = {
        number: _signal.signal(number, pass_on)
        for number in (_signal.SIGINT, _signal.SIGTERM)
        if number == _signal.SIGTERM or _signal.getsignal(number) != _signal.SIG_IGN
    }
    try:
        connection.settimeout(_ANSWER_SECONDS if is_watched else None)
        connection.sendall(GO)
        while (status := connection.recv(1)) == BEAT:
            pass
        if status:
            for own, kept in enumerate(outputs, 1):
                answer = b"" if kept == own else os.pread(kept, os.fstat(kept).st_size, 0)
                while answer:
                    answer = answer[os.write(own, answer) :]
            os._exit(status[0])
    except OSError:
        pass
    os.close(holding)
    for number, handler in before.items():
        _signal.signal(number, handler)
    for number in passed_on:  # The worker had no handler for it, and so neither has the caller.
        _signal.raise_signal(number)
    return True


def _restart_if_wanted(home: str) -> None:
    wanted = os.path.join(home, WANTED)
    try:
        if 0 <= time.time() - os.stat(wanted).st_mtime < _RESTART_PAUSE:
            return
        os.utime(wanted)  # This fails in a sandbox, from which no resident must start.
        spawn(home, IF_WANTED)
    except OSError:
        pass


def spawn(home: str, *options: str) -> int:
    """Start a resident. It serves other callers, so it gets none of this one's signal settings."""
    module = "agent_mail_adapter.cli.resident_process"
    quiet = [(os.POSIX_SPAWN_OPEN, file, os.devnull, os.O_RDWR, 0) for file in (0, 1, 2)]
    return os.posix_spawn(
        sys.executable,
        [
            sys.executable,
            "-EP" if sys.flags.ignore_environment else "-P",
            "-m",
            module,
            home,
            *options,
        ],
        {**os.environ, "PYTHONPATH": needed_pythonpath()},
        file_actions=quiet,
        setsigmask=(),
        setsigdef=_signal.valid_signals() - {_signal.SIGKILL, _signal.SIGSTOP},
    )
