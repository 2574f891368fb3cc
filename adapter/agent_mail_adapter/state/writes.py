"""The fate of each write to one mailbox.

A write's intent is journaled before it is sent, so a call that dies at any point leaves it
`unknown`. Only an answer, or a later look at the server, moves it on. `NEXT` has every move.
"""

import json
import sqlite3
import time
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.state import journal
from agent_mail_adapter.state.database import transaction

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

State = Literal["unknown", "landed", "done", "failed", "abandoned"]

NEXT: dict[State, tuple[State, ...]] = {
    # It may have happened, or may yet. A repeat looks for it, and sends nothing.
    "unknown": ("landed", "done", "failed", "abandoned"),
    # It happened, but no receipt has said so. A repeat is answered with it.
    "landed": ("done",),
    # It happened, and its caller knows. A repeat is a new write, unless it has the same key.
    "done": (),
    # It did not happen, and its key is free. A look after the server's error may still find it.
    "failed": ("done",),
    # It may have happened, but nothing looks for it any more. Its key is free.
    "abandoned": (),
}


class Write(NamedTuple):
    id: int
    agent: str
    operation: str
    state: State
    started: float
    detail: dict[str, Any]
    key: str | None
    thread: str | None
    message: int | None

    def unresolved(self) -> "typed.UnresolvedWrite":
        return {
            "id": self.id,
            "operation": self.operation,
            "agent": self.agent,
            "started_at": moment(self.started),
            "key": self.key,
            "thread": self.thread,
        }


class Writes:
    def __init__(self, connection: sqlite3.Connection, mailbox: str) -> None:
        self._connection = connection
        self._mailbox = mailbox

    def begin(
        self,
        operation: str,
        agent: str,
        detail: dict[str, Any],
        *,
        key: str | None = None,
        thread: str | None = None,
        journaled: dict[str, Any] | None = None,
        **context: Any,
    ) -> Write:
        """Record the intent, durably. `context` goes to the journal entry alone.

        `journaled` stands for `detail` in that entry, where the two differ.
        """
        started = time.time()
        with transaction(self._connection, durable=True):
            inserted = self._connection.execute(
                "INSERT INTO writes VALUES (NULL, ?, ?, ?, 'unknown', ?, ?, ?, ?, NULL)",
                (self._mailbox, agent, operation, started, json.dumps(detail), key, thread),
            )
            write_id = inserted.lastrowid or 0
            journal.append(
                self._connection,
                "intent",
                **context,
                mailbox=self._mailbox,
                agent=agent or None,
                operation=operation,
                write=write_id,
                key=key,
                thread=thread,
                detail=journaled or detail,
            )
        return Write(write_id, agent, operation, "unknown", started, detail, key, thread, None)

    def move(self, write: Write, state: State, message: int | None = None) -> None:
        """Move a write to a new state, unless another call has moved it further already."""
        sources = json.dumps([source for source, targets in NEXT.items() if state in targets])
        self._connection.execute(
            "UPDATE writes SET message = coalesce(?, message), state = CASE WHEN state IN "
            "(SELECT value FROM json_each(?)) THEN ? ELSE state END WHERE id = ?",
            (message, sources, state, write.id),
        )

    def current(self, write: Write) -> Write:
        """Read a write again, as it is stored now."""
        return self._select("id = ?", write.id)[0]

    def in_state(self, *states: State, agent: str | None = None) -> list[Write]:
        found = (write for state in states for write in self._select("state = ?", state))
        return [w for w in found if agent is None or same_name(w.agent, agent)]

    def being_released(self, agent: str | None = None) -> set[int]:
        """Collect the reservations' ids in releases that are under way and have marked none yet."""
        releases = (w for w in self.in_state("unknown", agent=agent) if w.operation == "release")
        return {id_ for write in releases for id_, *_ in write.detail["leases"]}

    def with_key(self, agent: str, key: str) -> Write | None:
        """Find the write that this key stands for; a failed or abandoned one has freed its key."""
        uses = self._select("agent = ? AND key = ?", agent, key)
        return next((w for w in uses if w.state not in ("failed", "abandoned")), None)

    def earlier_try(self, agent: str, key: str | None, content: object) -> Write | None:
        """Find the key's write, or one with this content whose caller never heard how it ended."""
        if key and (write := self.with_key(agent, key)):
            return write
        unreported = self.in_state("unknown", "landed", agent=agent)
        twins = (write for write in unreported if write.detail.get("content") == content)
        return next((write for write in twins if not (key and write.key)), None)

    def of_message(self, message: int) -> list[Write]:
        return self._select("message = ?", message)

    def sent_unmarked(self, agent: str, key: str, content: object) -> bool:
        """Tell whether this send was made without a key mark, and so is known only by content.

        In any mailbox and any state: a restore renames the one, and `abandon` changes the other.
        """
        query = "SELECT detail FROM writes WHERE operation = 'send' AND agent = ? AND key = ?"
        details = [json.loads(row[0]) for row in self._connection.execute(query, (agent, key))]
        return any(d.get("content") == content and not d.get("key_mark") for d in details)

    def _select(self, condition: str, *values: object) -> list[Write]:
        rows = self._connection.execute(
            f"SELECT {', '.join(Write._fields)} FROM writes WHERE mailbox = ? AND {condition}",
            (self._mailbox, *values),
        )
        return [Write._make((*row[:5], json.loads(row[5]), *row[6:])) for row in rows]
