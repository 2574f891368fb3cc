"""Taking turns on one host. This orders the adapter's own callers; it cannot stop other clients.

A lock is an exclusive SQLite transaction on an empty file: it works on every platform, between
threads as between processes, and ends with its holder. The queue in front of it only makes waiting
fair, so a mistake about a ticket can never let two writers in.

Waiters also poll, so a bell that is missing or unheard only costs time.
"""

import glob
import hashlib
import os
import select
import signal
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.state.home import private_file

_LOCK = "lock"
_TICKET = ".ticket"
_BELL = ".bell"
_POLL_AT_HEAD = 0.02
_POLL_PER_PLACE = 0.04
_LONGEST_POLL = 0.8
_STUCK_SECONDS = 0.1
_TICKET_GRACE = 0.5
_SILENCE = 2.0


@contextmanager
def listening(path: str) -> Iterator[Callable[[float], bool]]:
    """Yield a `sleep` that `ring` ends early, and is then true. The caller removes the file."""
    with ExitStack() as cleanup:
        sleep: Callable[[float], bool] = sleep_through
        if sys.platform != "win32":
            with suppress(OSError):
                os.mkfifo(path, 0o600)
                # Without a writer of its own, the pipe would read as ended after the first ring.
                pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                cleanup.callback(os.close, pipe)
                sleep = _sleep_on(pipe)
        yield sleep


def sleep_through(seconds: float) -> bool:
    time.sleep(seconds)
    return False


def _sleep_on(pipe: int) -> Callable[[float], bool]:
    watcher = select.poll()
    watcher.register(pipe, select.POLLIN)

    def sleep(seconds: float) -> bool:
        return bool(watcher.poll(seconds * 1000) and os.read(pipe, 4096))

    return sleep


def ring(path: str) -> None:
    if sys.platform != "win32":
        with suppress(OSError), open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "wb", 0) as pipe:
            pipe.write(b"!")


def _try_lock(
    path: str, patience: float = 0.0, sleep: Callable[[float], object] = time.sleep
) -> sqlite3.Connection | None:
    give_up = time.monotonic() + patience
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    while True:
        try:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
            return connection
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                connection.close()
                raise
        if time.monotonic() >= give_up:
            connection.close()
            return None
        sleep(_POLL_AT_HEAD)


@contextmanager
def held(path: str) -> Iterator[None]:
    """Lock a new file that only `is_held` looks at, to show that this process lives."""
    if not (connection := _try_lock(path, _SILENCE)):
        raise TimeoutError(f"{path} stayed locked")
    with closing(connection):
        yield


def is_held(path: str) -> bool:
    """Tell whether a file is locked. It only reads, so two who ask never block each other."""
    if not os.path.exists(path):
        return False
    with closing(sqlite3.connect(path, timeout=0)) as connection:
        try:
            connection.execute("PRAGMA schema_version")
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def _tickets(folder: str) -> list[str]:
    return sorted(name for name in os.listdir(folder) if name.endswith(_TICKET))


def _dropped(folder: str, ticket: str) -> bool:
    """Remove the ticket of a waiter that was killed, or is suspended and so no longer polls."""
    path = os.path.join(folder, ticket)
    with suppress(OSError, sqlite3.OperationalError):
        if abs(time.time() - os.stat(path).st_mtime) < _SILENCE:
            # A new ticket is not locked yet.
            if 0 <= time.time() - int(ticket.partition("-")[0]) / 1e9 < _TICKET_GRACE:
                return False
            if not (unowned := _try_lock(path)):
                return False
            unowned.close()
        remove(path + _BELL)
        os.remove(path)
        return True
    return False


def _queue(folder: str, lock: str, deadline: Deadline) -> sqlite3.Connection:
    ticket = f"{time.time_ns():020}-{os.urandom(4).hex()}{_TICKET}"
    with ExitStack() as waiting:
        path = private_file(folder, ticket)
        waiting.callback(remove, path)
        waiting.callback(remove, path + _BELL)
        sleep = waiting.enter_context(listening(path + _BELL))
        if presence := _try_lock(path):
            waiting.callback(presence.close)
        # Dozens may wait while one works, so each wakes as seldom as its place allows.
        head, head_since = "", 0.0
        while remaining := deadline.remaining():
            with suppress(OSError):
                os.utime(path)
            ahead = [other for other in _tickets(folder) if other < ticket]
            if not ahead:
                if taken := _try_lock(lock, min(_LONGEST_POLL, remaining), sleep):
                    return taken
                continue
            if ahead[0] != head:
                head, head_since = ahead[0], time.monotonic()
            elif time.monotonic() - head_since > _STUCK_SECONDS and _dropped(folder, head):
                continue
            sleep(min(len(ahead) * _POLL_PER_PLACE, _LONGEST_POLL, remaining))
    raise degraded(
        "nothing_sent",
        "Time ran out while waiting for this host's other writers; nothing was sent, so it is "
        f"safe to call again.{who_holds(lock)}",
    )


def who_holds(path: str) -> str:
    """Name any suspended process that keeps a file locked, in sentences that follow another."""
    from agent_mail_adapter.state import suspended  # It loads psutil, which few calls need.

    return suspended.advice(path)


def taken_turns(home: str) -> list[str]:
    """List the lock of each turn that somebody has now."""
    return list(filter(is_held, glob.glob(os.path.join(glob.escape(home), "lock-*", _LOCK))))


@contextmanager
def unsuspended() -> Iterator[None]:
    """Put off Ctrl-Z until the block ends, so that it never leaves a lock held."""
    with ExitStack() as afterwards:
        if sys.platform != "win32":
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTSTP])
            afterwards.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@contextmanager
def turn(home: str, subject: str, deadline: Deadline) -> Iterator[bool]:
    """Hold the one turn for `subject`, first come first served. Yield whether it had to wait."""
    os.makedirs(home, mode=0o700, exist_ok=True)
    folder = os.path.join(home, "lock-" + hashlib.sha256(os.fsencode(subject)).hexdigest()[:16])
    lock = private_file(folder, _LOCK)
    with unsuspended():
        at_once = None if _tickets(folder) else _try_lock(lock)
        taken = at_once or _queue(folder, lock, deadline)
        try:
            yield at_once is None
        finally:
            taken.close()
            with suppress(OSError):
                for ticket in _tickets(folder)[:1]:
                    ring(os.path.join(folder, ticket + _BELL))
