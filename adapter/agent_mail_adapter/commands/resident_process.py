"""The resident: a process that has loaded the code, and forks a worker for each command.

It holds code and nothing else, so no answer depends on it. A worker takes on the caller's
arguments, folder, variables, limits and streams, and then runs what the caller would have run.
"""

import fcntl
import gc
import io
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from agent_mail_adapter.commands import start
from agent_mail_adapter.storage.home import private_file

LOCK = "resident.lock"
IDLE_SECONDS = 1800.0
_TAKEN, _OUTDATED = b"t", b"o"
_FIRST_KEEPING_SECONDS = 1.0
_NOTHING_HELD = 128
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user")
_RIGHTS = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_LIMITS = (resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE, resource.RLIMIT_CPU)
_NOT_IN_THE_TABLE = (
    "backends.mcp.backend",
    "cli.operation",
    "commands.table",
    "engine.checkouts",
    "hooks.command",
    "hooks.guard",
    "hooks.session_edits",
    "hooks.session_hook",
    "hooks.shell_edits",
    "hooks.supervisor",
    "project.callers",
    "storage.process_table",
    "backends.ownership",
)


def _load() -> None:
    from agent_mail_adapter.models.receipt import Value
    from agent_mail_adapter.table import OPERATIONS

    for name in _NOT_IN_THE_TABLE:
        import_module(f"agent_mail_adapter.{name}")
    for name in ("subprocess", "encodings.idna", "encodings.ascii"):
        import_module(name)
    for operation in OPERATIONS.values():
        operation.load()
    models = [Value]
    for model in models:
        model.model_rebuild()
        models += model.__subclasses__()


def _sources() -> dict[str, int]:
    """When each file that an upgrade would replace was written."""
    loaded = list(sys.modules.items())
    own = (m for name, m in loaded if name.startswith("agent_mail_adapter") or "." not in name)
    files = (getattr(module, "__file__", None) for module in own)
    stdlib = os.path.dirname(os.__file__)
    watched = (f for f in files if f and ("-packages" in f or not f.startswith(stdlib)))
    return {file: os.stat(file).st_mtime_ns for file in watched}


def _is_outdated(sources: dict[str, int]) -> bool:
    try:
        return any(os.stat(file).st_mtime_ns != written for file, written in sources.items())
    except OSError:
        return True


def _confinement(pid: int) -> list[object]:
    """A caller in a sandbox differs in one of these, and must not get a worker outside it."""
    found: list[object] = [os.readlink(f"/proc/{pid}/ns/{name}") for name in _NAMESPACES]
    found.append(os.stat(f"/proc/{pid}/root/")[1:3])
    with open(f"/proc/{pid}/status", encoding="ascii", errors="replace") as status:
        found += [line for line in status if line.partition(":")[0] in _RIGHTS]
    with suppress(OSError), open(f"/proc/{pid}/attr/current", "rb") as label:
        found.append(label.read())
    return found


def _become(caller: int, request: bytes, files: list[int]) -> None:
    from agent_mail_adapter.storage import process_table

    _, sys.argv, variables, mask = marshal.loads(request)
    for target, file in enumerate(files[:3]):
        os.dup2(file, target)
    os.fchdir(files[3])
    for file in files:
        os.close(file)
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update({name: v for name, v in variables.items() if os.environb.get(name) != v})
    os.umask(mask)
    time.tzset()
    for limit in _LIMITS:
        with suppress(OSError, ValueError):
            resource.setrlimit(limit, resource.prlimit(caller, limit))
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        old, mode = getattr(sys, f"__{name}__"), "w" if number else "r"
        lines = 1 if number == 2 or os.isatty(number) else -1
        stream = io.open(number, mode, lines, old.encoding, old.errors, closefd=False)  # noqa: SIM115, UP020
        setattr(sys, name, stream)
    process_table.CALLER.set(caller)


def _work(connection: socket.socket, own: list[object]) -> None:
    """Returning, or failing, before the caller's go leaves the command to the caller."""
    from agent_mail_adapter.cli import leaving
    from agent_mail_adapter.commands.main import main

    caller, _ = start.peer_of(connection)
    length, files, _, _ = socket.recv_fds(connection, 4, 4)
    request = connection.recv(int.from_bytes(length, sys.byteorder), socket.MSG_WAITALL)
    if _confinement(caller) != own or marshal.loads(request)[0] != start.installation():
        return
    _become(caller, request, files)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection.sendall(str(os.getpid()).encode())
    if connection.recv(1) != start.GO:
        return
    # From here on, the caller's end is this process's too.
    fcntl.fcntl(connection, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(connection, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(connection, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([connection], [], [], 0)[0]:
        return
    os.register_at_fork(after_in_child=connection.close)

    def tell(status: int) -> None:
        os.closerange(0, 3)
        connection.sendall(bytes([status]))

    leaving.LAST_STEPS.append(tell)
    try:
        main()
    except SystemExit as ending:  # After --help.
        sys.stdout.flush()
        leaving.leave(ending.code if isinstance(ending.code, int) else 0)


def _wait_for_a_caller(
    listener: socket.socket, reports: int, lifeline: int, sources: dict[str, int]
) -> NoReturn:
    """A spare worker, forked before it is needed."""
    try:
        own = _confinement(os.getpid())
        if lifeline not in select.select([listener.fileno(), lifeline], [], [])[0]:
            connection = listener.accept()[0]
            listener.close()
            is_outdated = _is_outdated(sources)
            os.write(reports, _OUTDATED if is_outdated else _TAKEN)
            if not is_outdated:
                _work(connection, own)
    finally:
        os._exit(1)


def _keep_reservations(home: str) -> NoReturn:
    """The exit status gives the seconds until the next time."""
    status = 60
    try:
        from agent_mail_adapter.reservations.keeper import keep_all

        pause, is_any_held = keep_all(home)
        status = max(1, min(60, int(pause))) + (0 if is_any_held else _NOTHING_HELD)
    finally:
        os._exit(status)


class _Resident:
    def __init__(self, home: str, lock: int, listener: socket.socket) -> None:
        self._home, self._listener, self._sources = home, listener, _sources()
        self._reports, self._reporting = os.pipe()
        self._lifeline, holding = os.pipe()
        self._not_for_children = (lock, self._reports, holding)
        self._spare = self._keeper = 0
        self._busy = time.monotonic()
        self._keep_at = self._busy + _FIRST_KEEPING_SECONDS

    def _fork(self) -> int:
        if not (pid := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for file in self._not_for_children:
                os.close(file)
        return pid

    def run(self) -> None:
        while time.monotonic() < self._busy + IDLE_SECONDS and self._is_reachable():
            if not self._spare and not (spare := self._fork()):
                _wait_for_a_caller(self._listener, self._reporting, self._lifeline, self._sources)
            self._spare = self._spare or spare
            if select.select([self._reports], [], [], 1.0)[0]:
                if os.read(self._reports, 1) == _OUTDATED:
                    return
                self._spare, self._busy = 0, time.monotonic()
            self._reap()
            if not self._keeper and time.monotonic() >= self._keep_at:
                if _is_outdated(self._sources):
                    return
                if not (keeper := self._fork()):
                    self._listener.close()
                    _keep_reservations(self._home)
                self._keeper = keeper

    def _is_reachable(self) -> bool:
        return os.path.exists(os.path.join(self._home, start.SOCKET))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._spare and not select.select([self._reports], [], [], 0)[0]:
                    self._spare = 0
                elif ended[0] == self._keeper:
                    status, now = max(1, os.waitstatus_to_exitcode(ended[1])), time.monotonic()
                    self._keeper, self._keep_at = 0, now + status % _NOTHING_HELD
                    self._busy = self._busy if status >= _NOTHING_HELD else now


def serve(home: str) -> None:
    os.closerange(3, 1 << 16)  # A caller's pipe that stayed open here would never end.
    os.chdir("/")
    lock = os.open(private_file(home, LOCK), os.O_RDWR)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.disable()
    _load()
    gc.freeze()
    path = os.path.join(home, start.SOCKET)
    with suppress(FileNotFoundError):
        os.remove(path)
    listener = socket.socket(socket.AF_UNIX)
    os.umask(0o077)
    listener.bind(start.address(os.open(home, os.O_PATH)))
    try:
        listener.listen(128)
        with suppress(KeyboardInterrupt):
            _Resident(home, lock, listener).run()
    finally:
        with suppress(FileNotFoundError):
            os.remove(path)


if __name__ == "__main__":
    serve(sys.argv[1])
