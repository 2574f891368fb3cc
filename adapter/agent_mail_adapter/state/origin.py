"""The hash of the journal's first entry, kept beside it. A new chain would look intact without."""

import os
import sqlite3

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict, degraded, refused
from agent_mail_adapter.state import bindings, database, documents, journal, moved
from agent_mail_adapter.state.locks import turn

FORMAT = 1
FILE = "journal-origin.json"
_TURN_SECONDS = 5.0


def first_hash(connection: sqlite3.Connection) -> str | None:
    first = next((row.hash for row in journal.rows(connection, first=1, last=1)), None)
    return first or moved.load(connection).origin


def keep(home: str, connection: sqlite3.Connection) -> None:
    """Note the hash of the first entry, unless that of an earlier journal is noted."""
    if not os.path.exists(os.path.join(home, FILE)) and (first := first_hash(connection)):
        with turn(home, FILE, Deadline(_TURN_SECONDS)):
            documents.write(home, FILE, FORMAT, first=first)


def is_replaced(home: str, connection: sqlite3.Connection) -> bool:
    noted = documents.read(home, FILE, FORMAT, lambda stored: str(stored["first"]), "call again")
    first = first_hash(connection)
    return bool(noted and (first != noted if first else not journal.issued(connection)))


def no_journal(home: str) -> Verdict:
    if any(os.path.exists(os.path.join(home, name)) for name in (FILE, bindings.FILE)):
        return degraded(
            "journal_damaged",
            f"The journal in {home} was deleted or emptied; restore {database.FILE} from a backup.",
        )
    return refused(
        "no_journal",
        f"{home} has no journal; set AMA_HOME to the state folder that the agents use.",
    )
