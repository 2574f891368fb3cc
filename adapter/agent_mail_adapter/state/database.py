"""The SQLite file behind the journal and the per-mailbox memory."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state.home import private_file

FORMAT = 1
FILE = "journal.sqlite3"
_BUSY_SECONDS = 5.0
# A call that ran out of time still has a receipt to journal.
_GRACE_SECONDS = 1.0

_TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, entry TEXT NOT NULL, hash TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS writes (
    id INTEGER PRIMARY KEY, mailbox TEXT NOT NULL, agent TEXT NOT NULL COLLATE NOCASE,
    operation TEXT NOT NULL, state TEXT NOT NULL, started REAL NOT NULL, detail TEXT NOT NULL,
    key TEXT, thread TEXT, message INTEGER);
CREATE INDEX IF NOT EXISTS open_writes ON writes (mailbox, state);
CREATE INDEX IF NOT EXISTS keyed_writes ON writes (mailbox, agent, key) WHERE key IS NOT NULL;
CREATE INDEX IF NOT EXISTS sent_writes ON writes (mailbox, message) WHERE message IS NOT NULL;
CREATE TABLE IF NOT EXISTS memory (
    mailbox TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL COLLATE NOCASE,
    value TEXT NOT NULL, PRIMARY KEY (mailbox, kind, name));
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class _Connection(sqlite3.Connection):
    deadline: Deadline | None = None


def wait_no_longer(connection: sqlite3.Connection, deadline: Deadline) -> None:
    """From now on, a transaction waits for other writers only until the deadline."""
    if isinstance(connection, _Connection):
        connection.deadline = deadline


def exists(home: str) -> bool:
    path = os.path.join(home, FILE)
    return os.path.isfile(path) and os.path.getsize(path) > 0


def connect(home: str) -> sqlite3.Connection:
    path = private_file(home, FILE)
    connection = sqlite3.connect(
        path,
        timeout=_BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
        factory=_Connection,
    )
    try:
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version == 0:
            _create(connection)
        elif version != FORMAT:
            raise refused("newer_state", f"{path} is from a newer release; upgrade the adapter.")
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def _create(connection: sqlite3.Connection) -> None:
    give_up = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # A prune shrinks it in steps.
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for this one lock, and first calls often come together.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.005)
    connection.executescript(_TABLES)


@contextmanager
def transaction(connection: sqlite3.Connection, *, durable: bool = False) -> Iterator[None]:
    """Every commit survives a killed process; a `durable` one survives a power cut too."""
    if connection.in_transaction:
        yield
        return
    if deadline := getattr(connection, "deadline", None):
        wait = min(_BUSY_SECONDS, max(deadline.remaining(), _GRACE_SECONDS))
        connection.execute(f"PRAGMA busy_timeout = {round(wait * 1000)}")
    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
    try:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
    finally:
        connection.execute("PRAGMA synchronous = NORMAL")
