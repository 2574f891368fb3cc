"""The entry point of `ama`. It gives the command to the resident if one runs, and else runs it.

With a resident, this file is all that a call loads, so it imports only what Python has built in.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import sys
import time

from agent_mail_adapter.storage.home import state_home

SOCKET = "resident.socket"
WANTED = "resident.wanted"
"""While this file is in the state folder, a command that finds no resident starts one."""
GO = b"!"

# These start programs that must be the caller's own children, or stay for long.
_IN_OWN_PROCESS = ("run", "serve", "sandbox", "demo", "conformance", "resident")
_ANSWER_SECONDS = 2.0
_EVENT_SECONDS = 0.5
_LONGEST_EVENT = 1 << 20
_RESTART_PAUSE = 10.0


def main() -> None:
    arguments = sys.argv[1:]
    # Such a path names a file of this very process.
    is_own = any("/dev/fd/" in word or "/proc/self/" in word for word in arguments)
    read_already, has_died = b"", False
    if sys.platform == "linux" and arguments and arguments[0] not in _IN_OWN_PROCESS and not is_own:
        home = state_home()
        if connection := connect(home):
            is_hook = arguments[0] == "hook" and arguments[1:2] != ["settings"]
            read_already, is_whole = _keep_event() if is_hook else (b"", True)
            has_died = is_whole and _hand_over(connection)
            connection.close()
            if is_hook and is_whole:  # It repeats no write, so it can run again.
                os.lseek(0, 0, os.SEEK_SET)
                read_already, has_died = b"", False
        else:
            _restart_if_wanted(home)

    from agent_mail_adapter.commands.main import main as run_here
    from agent_mail_adapter.commands.main import report_death

    if has_died:
        report_death()
    run_here(read_already)


def installation() -> str:
    """A resident serves only callers that would have run the same code in the same way."""
    streams = [getattr(stream, "encoding", None) for stream in (sys.stdin, sys.stdout, sys.stderr)]
    flags = (sys.flags.optimize, sys.getfilesystemencoding(), streams)
    paths = [os.environ.get(name) for name in ("PYTHONPATH", "PYTHONHOME")]
    return repr((sys.prefix, sys.version, __file__, paths, flags))


def connect(home: str) -> _socket.socket | None:
    try:
        folder = os.open(home, os.O_PATH)
    except OSError:
        return None
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        connection.settimeout(_ANSWER_SECONDS)
        connection.connect(address(folder))
        # The caller's variables hold its tokens, which another user's process must not get.
        return connection if peer_of(connection)[1] == os.getuid() else None
    except OSError:
        return None
    finally:
        os.close(folder)


def address(folder: int) -> str:
    """Through the folder's descriptor, because a socket's path may have only 107 bytes."""
    return f"/proc/self/fd/{folder}/{SOCKET}"


def peer_of(connection: _socket.socket) -> tuple[int, int]:
    """The process and the user at the other end."""
    numbers = memoryview(connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12))
    return numbers.cast("I")[0], numbers.cast("I")[1]


def _keep_event() -> tuple[bytes, bool]:
    """Standard input so far, and whether that is all. If so, it can be read again."""
    content, end = b"", time.monotonic() + _EVENT_SECONDS
    while sys.stdin and not os.isatty(0) and len(content) < _LONGEST_EVENT:
        if not select.select([0], [], [], max(0, end - time.monotonic()))[0]:
            break
        if not (chunk := os.read(0, _LONGEST_EVENT)):
            kept = os.memfd_create("event")
            os.pwrite(kept, content, 0)
            os.dup2(kept, 0)
            return content, True
        content += chunk
    return content, False


def _hand_over(connection: _socket.socket) -> bool:
    """Ends this process as the command did. It returns False if the resident began nothing, and
    True if the command died."""
    try:
        mask = os.umask(0)
        os.umask(mask)
        request = marshal.dumps((installation(), sys.argv, dict(os.environb), mask))
        files = (0, 1, 2, os.open(".", os.O_PATH))
        rights = b"".join(file.to_bytes(4, sys.byteorder) for file in files)
        passed = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)]
        connection.sendmsg([len(request).to_bytes(4, sys.byteorder)], passed)
        connection.sendall(request)
        worker = int(connection.recv(32))
    except (OSError, ValueError):
        return False

    def pass_on(number: int, _: object) -> None:
        try:  # noqa: SIM105 (contextlib is not loaded)
            os.kill(worker, number)
        except ProcessLookupError:
            pass

    # Any other signal that ends this process closes the socket, and that kills the worker.
    before = {
        number: _signal.signal(number, pass_on)
        for number in (_signal.SIGINT, _signal.SIGTERM)
        if number == _signal.SIGTERM or _signal.getsignal(number) != _signal.SIG_IGN
    }
    try:
        connection.settimeout(None)
        connection.sendall(GO)
        if status := connection.recv(1):
            os._exit(status[0])
    except OSError:
        pass
    for number, handler in before.items():
        _signal.signal(number, handler)
    return True


def _restart_if_wanted(home: str) -> None:
    wanted = os.path.join(home, WANTED)
    try:
        if 0 <= time.time() - os.stat(wanted).st_mtime < _RESTART_PAUSE:
            return
        os.utime(wanted)  # This fails in a sandbox, from which no resident must start.
        spawn(home)
    except OSError:
        pass


def spawn(home: str) -> None:
    command = [sys.executable, "-P", "-m", "agent_mail_adapter.commands.resident_process", home]
    quiet = [(os.POSIX_SPAWN_OPEN, file, os.devnull, os.O_RDWR, 0) for file in (0, 1, 2)]
    os.posix_spawn(sys.executable, command, os.environ, file_actions=quiet, setsid=True)
