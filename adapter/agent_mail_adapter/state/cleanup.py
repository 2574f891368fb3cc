"""How long each table's rows are kept, and the clean-up that ordinary calls run now and then."""

import sqlite3
import time
from contextlib import suppress
from typing import NamedTuple

from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.state import copies, journal, tokens
from agent_mail_adapter.state.cache import Cache
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import HOST, Rows, Table

ENTRIES_BETWEEN = 200
ENDED_PER_AGENT = 200
_RECENT_WRITES = 200
_CACHE_DAYS = 7
SAVED_BYTES = 500 << 20


def _older(days: int, column: str = "written") -> str:
    return f"{column} < :now - {days * DAY}"


# These have no rule of their own. They say something about a project, an agent or a message, which
# a server keeps for good, so their rows stay until their mailbox is unbound, reset or restored.
WITH_THE_MAILBOX = (
    "absences",
    "activity_notes",
    "folder_globs",
    "kept_active",
    "ledger_facts",
    "mail_told",
    "name_rules",
    "read_marks",
    "recipients",
    "registrations",
    "replaced_names",
    "seats",
    "sent_copies",
    "threads_abroad",
    "unlabelled_stand_ins",
)
# The audit record, which only `ama-admin prune` shortens, and what must never be forgotten.
FOR_GOOD = (
    "contact_answers",
    "contact_policies",
    "entries",
    "last_cleanup",
    "prune_drafts",
    "prunes",
    "sent_messages",
    "server_projects",
    "used_roots",
)
# The rows that a clean-up deletes. A time that is on the server's clock never decides alone.
EXPIRED = {
    "activity": _older(90),
    "broadcasts": _older(30),
    "emails": "write NOT IN (SELECT id FROM writes)",
    "evictions": _older(30),
    "grants": _older(30),
    # A loss that its holder has yet to hear of waits as long as an operator's note on it.
    "tracked": f"""{_older(30)}
        OR (loss IS NOT 'seen' AND {_older(1)} AND {_older(1, "expires")})
        OR rowid IN (SELECT ended FROM (
            SELECT rowid AS ended, row_number() OVER (
                PARTITION BY scope, agent ORDER BY written DESC, id DESC) AS place
            FROM tracked WHERE released OR loss = 'told') WHERE place > {ENDED_PER_AGENT})""",
    "notices": _older(30),
    # The latest copy of work that is still uncommitted never goes, nor a lost one for room.
    "saved": f"""(fate = 'lost' AND {_older(30)}) OR fate IN ('replaced', 'committed') AND (
        {_older(14)} OR id IN (SELECT id FROM (
            SELECT id, sum(size) OVER (ORDER BY fate IN ('current', 'lost') DESC, at DESC) AS total
            FROM saved) WHERE total > {SAVED_BYTES}))""",
    "sessions": f"(process IS NULL AND {_older(90, 'seen')}) OR {_older(365)}",
    "slots": f"{_older(1)} AND {_older(1, 'expires')}",
    "tenures": _older(14, "last_held"),
    "steps": _older(1),
    "told": _older(30),
    "tool_uses": _older(1),
    "waiters": _older(1, "until"),
    "wakes": _older(90),
    "watched_files": _older(365),
    "work": _older(365),
    "worktree_writers": _older(365),
    # A send, and any write with a key, stays, so that it is never made twice. So do the newest
    # rows, which keeps an id from being given out again.
    "writes": f"""key IS NULL AND message IS NULL AND state NOT IN ('unknown', 'landed')
        AND id <= (SELECT max(id) FROM writes) - {_RECENT_WRITES}""",
}


class _Cleanup(NamedTuple):
    entry: int
    at: float


_LAST = Table("last_cleanup", _Cleanup)


def run_if_due(connection: sqlite3.Connection, cache: Cache) -> None:
    """Clean up once a day, and whenever the journal has gained some entries."""
    with suppress(sqlite3.Error, OSError):  # The call has ended, and the next one tries again.
        rows, now, entry = Rows(connection, _LAST, HOST), time.time(), journal.issued(connection)
        last = rows.get()
        if last and abs(entry - last.entry) < ENTRIES_BETWEEN and abs(now - last.at) < DAY:
            return
        with transaction(connection):
            for table, condition in EXPIRED.items():
                connection.execute(f"DELETE FROM {table} WHERE {condition}", {"now": now})
            copies.remove_unused(connection, cache.home)
            rows.put(_Cleanup(entry, now))
        if last:
            cache.forget_before(now - _CACHE_DAYS * DAY)


def make_due(connection: sqlite3.Connection) -> None:
    """Have the present call clean up when it ends."""
    Rows(connection, _LAST, HOST).put(_Cleanup(0, 0))


def forget_mailbox(connection: sqlite3.Connection, cache: Cache, mailbox: str, why: str) -> None:
    """Put a mailbox's ids and send keys out of reach, as a later `bind` may derive its name."""
    cache.forget_scope(mailbox)
    tokens.forget(cache.home, mailbox)
    with transaction(connection, durable=True):
        rename = "UPDATE writes SET mailbox = ? WHERE mailbox = ?"
        connection.execute(rename, (f"{mailbox} until {why}", mailbox))
        for table in (*WITH_THE_MAILBOX, *EXPIRED.keys() - {"writes"}):
            connection.execute(f"DELETE FROM {table} WHERE scope = ?", (mailbox,))
