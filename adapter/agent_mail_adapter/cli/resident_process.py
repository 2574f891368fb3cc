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
from contextlib import closing, suppress
from typing import Any, NoReturn

from agent_mail_adapter.cli import resident_link
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.variables import needed_variables

IDLE_SECONDS = 1800.0
_RESTARTED = "--restarted"
_TAKEN, _OUTDATED = b"t", b"o"
_FIRST_KEEPING_SECONDS = 1.0
_NOTHING_HELD = 128
_LULL_SECONDS = 0.2
_NAMESPACES = ("cgroup", "ipc", "mnt", "net", "pid", "user")
_RIGHTS = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_LIMITS = {number for name, number in vars(resource).items() if name.startswith("RLIMIT_")}


def _sources() -> dict[str, int]:
    """Read when each file that an upgrade would replace was written."""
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
    """Describe a process's restrictions. A confined caller must not get a worker without them."""
    found: list[object] = [os.readlink(f"/proc/{pid}/ns/{name}") for name in _NAMESPACES]
    found.append(os.stat(f"/proc/{pid}/root/")[1:3])
    with open(f"/proc/{pid}/status", encoding="ascii", errors="replace") as status:
        found += [line for line in status if line.partition(":")[0] in _RIGHTS]
    with suppress(OSError), open(f"/proc/{pid}/attr/current", "rb") as label:
        found.append(label.read())
    return found


def _become(caller: int, request: tuple[Any, ...], files: list[int]) -> None:
    from agent_mail_adapter.state import process_table

    _, sys.argv, variables, mask, streams = request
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
    for limit in _LIMITS:  # If the resident's own is too low, the caller runs the command.
        resource.setrlimit(limit, resource.prlimit(caller, limit))
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        (encoding, errors), mode = streams[number], "w" if number else "r"
        lines = 1 if number == 2 or os.isatty(number) else -1
        stream = io.open(number, mode, lines, encoding, errors, closefd=False)  # noqa: SIM115, UP020
        setattr(sys, name, stream)
    process_table.CALLER.set(caller)


class _Caller:
    """The process whose command a worker runs."""

    def __init__(self, connection: socket.socket, lifeline: int) -> None:
        self._connection, self._lifeline = connection, lifeline

    def beat(self) -> None:
        self._send(resident_link.BEAT)

    def outlive(self) -> None:
        fcntl.fcntl(self._lifeline, fcntl.F_SETFL, 0)

    def end(self, status: int) -> None:
        self.outlive()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        self._send(bytes([status]))

    def _send(self, message: bytes) -> None:
        with suppress(OSError):  # It has gone.
            self._connection.sendall(message)


def _work(connection: socket.socket, own: list[object]) -> None:
    """Run a caller's command. To return or fail before its go leaves the command to the caller."""
    from agent_mail_adapter.cli.main import main

    caller, _ = resident_link.peer_of(connection)
    if _confinement(caller) != own:
        return
    connection.sendall(str(os.getpid()).encode())
    length, (*files, lifeline), _, _ = socket.recv_fds(connection, 4, 5)
    size = int.from_bytes(length, sys.byteorder)
    request = marshal.loads(connection.recv(size, socket.MSG_WAITALL))
    if request[0] != resident_link.installation():
        return
    _become(caller, request, files)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The caller's end is this process's too. The socket would not do, as the go signals there.
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
    connection.sendall(resident_link.GO)
    if connection.recv(1) != resident_link.GO:
        return
    os.register_at_fork(after_in_child=connection.close)
    main(caller=_Caller(connection, lifeline))


def _wait_for_a_caller(
    listener: socket.socket, reports: int, lifeline: int, sources: dict[str, int]
) -> NoReturn:
    """Be the spare worker, which is forked before it is needed."""
    from agent_mail_adapter.cli import warming

    try:
        own = _confinement(os.getpid())
        watched = [listener.fileno(), lifeline]
        if not select.select(watched, [], [], _LULL_SECONDS)[0]:
            warming.take_pages(until=lambda: bool(select.select(watched, [], [], 0)[0]))
        if lifeline not in select.select(watched, [], [])[0]:
            connection = listener.accept()[0]
            listener.close()
            is_outdated = _is_outdated(sources)
            os.write(reports, _OUTDATED if is_outdated else _TAKEN)
            if not is_outdated:
                _work(connection, own)
    finally:
        os._exit(1)


def _keep_reservations(home: str) -> NoReturn:
    """Keep reservations from the idle sweep, and exit with the seconds until the next time."""
    status = 60 + _NOTHING_HELD
    try:
        from agent_mail_adapter.reservations.idle_sweep import keep_all

        pause, is_any_held = keep_all(home)
        status = max(1, min(60, int(pause))) + (0 if is_any_held else _NOTHING_HELD)
    finally:
        os._exit(status)


class _Resident:
    def __init__(self, home: str, listener: socket.socket, sources: dict[str, int]) -> None:
        self._home, self._listener, self._sources = home, listener, sources
        self._path = os.path.join(home, resident_link.SOCKET)
        self._socket_file = os.stat(self._path)
        self._reports, self._reporting = os.pipe()
        self._lifeline, holding = os.pipe()
        self._not_for_children = (self._reports, holding)
        self._spare = self._keeper = 0
        self._busy = time.monotonic()
        self._keep_at = self._busy + _FIRST_KEEPING_SECONDS

    def _fork(self) -> int:
        # During a fork, Python would drop the exception that stops this process.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        if not (pid := os.fork()):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            for file in self._not_for_children:
                os.close(file)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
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
        """Tell whether the socket is still this resident's. In a new state folder it is not."""
        try:
            return os.path.samestat(os.stat(self._path), self._socket_file)
        except OSError:
            return False

    def close(self) -> None:
        if self._is_reachable():
            os.remove(self._path)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                is_spare = ended[0] == self._spare
                is_spare = is_spare and not select.select([self._reports], [], [], 0)[0]
                if os.WIFSTOPPED(ended[1]):
                    if is_spare or ended[0] == self._keeper:  # Nothing else would replace it.
                        os.kill(ended[0], signal.SIGKILL)
                elif is_spare:
                    self._spare = 0
                elif ended[0] == self._keeper:
                    status, now = max(1, os.waitstatus_to_exitcode(ended[1])), time.monotonic()
                    self._keeper, self._keep_at = 0, now + status % _NOTHING_HELD
                    self._busy = self._busy if status >= _NOTHING_HELD else now


def _drop_variables(home: str) -> None:
    """Start again without the starter's variables, but for those that keeping reservations needs.

    Removing one from `os.environ` would leave it in this process's memory, and under /proc.
    """
    if (needed := needed_variables(home)) != os.environ:
        os.execve(sys.executable, [*sys.orig_argv, _RESTARTED], needed)


def serve(home: str, *options: str) -> None:
    if _RESTARTED not in options:  # A `sitecustomize` may set a variable at every start.
        _drop_variables(home)
    began = time.time_ns()
    with suppress(PermissionError):  # Started by hand, it leads its group already.
        os.setsid()
    os.closerange(3, 1 << 16)  # A caller's pipe that stayed open here would never end.
    os.chdir("/")
    os.umask(0o077)
    try:  # This kind of lock names its holder, and no fork inherits it.
        lock = os.open(private_file(home, resident_link.LOCK), os.O_RDWR)
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return
    if resident_link.IF_WANTED in options and not os.path.exists(
        os.path.join(home, resident_link.WANTED)
    ):
        return  # It was stopped before it had the lock.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    gc.disable()
    from agent_mail_adapter.cli import warming  # Only the holder of the lock loads the code.

    warming.load()
    gc.freeze()
    sources = _sources()
    if any(began <= written <= time.time_ns() for written in sources.values()):
        return  # An upgrade came while it loaded.
    with suppress(FileNotFoundError):
        os.remove(os.path.join(home, resident_link.SOCKET))
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(resident_link.address(os.open(home, os.O_PATH)))
    listener.listen(128)
    with closing(_Resident(home, listener, sources)) as resident, suppress(KeyboardInterrupt):
        resident.run()


if __name__ == "__main__":
    serve(*sys.argv[1:])
