"""Opens `journal.sqlite3`, which has the audit record and every table of `schema.sql`."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import machine
from agent_mail_adapter.state.documents import newer_state
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.locks import turn, unsuspended, who_holds

FORMAT = 2
FILE = "journal.sqlite3"
_BUSY_SECONDS = 5.0
# A call that ran out of time still has a receipt to journal.
_GRACE_SECONDS = 1.0

_MIGRATION_SECONDS = 60.0


class _Connection(sqlite3.Connection):
    deadline: Deadline | None = None


def wait_no_longer(connection: sqlite3.Connection, deadline: Deadline) -> None:
    """Have later transactions wait for other writers only until the deadline."""
    if isinstance(connection, _Connection):
        connection.deadline = deadline


def exists(home: str) -> bool:
    path = os.path.join(home, FILE)
    return os.path.isfile(path) and os.path.getsize(path) > 0


def connect(home: str) -> sqlite3.Connection:
    machine.require_own(home)
    path = private_file(home, FILE)
    connection = sqlite3.connect(
        path,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=_Connection,
    )
    try:
        if _format_of(connection) != FORMAT:
            _migrate(connection, home)
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _format_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: sqlite3.Connection, home: str) -> None:
    """Bring the file to today's format. Of calls that come together, one does and the rest wait."""
    from agent_mail_adapter.state.migrations import MIGRATIONS  # Only a first call needs them.

    with turn(home, FILE, Deadline(_MIGRATION_SECONDS)):
        if (found := _format_of(connection)) == FORMAT:
            return
        if found not in MIGRATIONS:
            raise newer_state(os.path.join(home, FILE))
        connection.execute("PRAGMA secure_delete = ON")
        with connection:
            MIGRATIONS[found](connection, home)
            connection.execute(f"PRAGMA user_version = {FORMAT}")


def failure_of(home: str, error: Exception) -> str:
    """Word why the journal failed, with the suspended process that keeps it locked, if any."""
    is_locked = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
    return f"{error}.{who_holds(os.path.join(home, FILE))}" if is_locked else str(error)


@contextmanager
def transaction(connection: sqlite3.Connection, *, durable: bool = False) -> Iterator[None]:
    """Run a block as one transaction. It survives a kill, and if `durable` a power cut too."""
    if connection.in_transaction:
        yield
        return
    if deadline := getattr(connection, "deadline", None):
        wait = min(_BUSY_SECONDS, max(deadline.remaining(), _GRACE_SECONDS))
        connection.execute(f"PRAGMA busy_timeout = {round(wait * 1000)}")
    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    try:
        with unsuspended(), connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
    finally:
        connection.execute("PRAGMA synchronous = NORMAL")
