"""What this host has learned about one mailbox, by kind and name. Names ignore letter case."""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

from agent_mail_adapter.state.database import transaction


class Memory:
    def __init__(self, connection: sqlite3.Connection, mailbox: str) -> None:
        self._connection = connection
        self._mailbox = mailbox

    def of(self, scope: str) -> "Memory":
        """What is learned about something other than this mailbox."""
        return Memory(self._connection, scope)

    def get(self, kind: str, name: str | int = "") -> Any:
        row = self._connection.execute(
            "SELECT value FROM memory WHERE mailbox = ? AND kind = ? AND name = ?",
            (self._mailbox, kind, str(name)),
        ).fetchone()
        return json.loads(row[0]) if row else None

    def all(self, kind: str, *, unless: str | None = None) -> dict[str, Any]:
        """`unless` is the JSON path of a flag that leaves a value out."""
        rows = self._connection.execute(
            "SELECT name, value FROM memory WHERE mailbox = ? AND kind = ? "
            "AND json_extract(value, ?) IS NOT 1",
            (self._mailbox, kind, unless),
        )
        return {name: json.loads(value) for name, value in rows}

    def kinds(self, start: str) -> list[str]:
        query = "SELECT DISTINCT kind FROM memory WHERE mailbox = ? AND kind >= ? AND kind < ?"
        bounds = (self._mailbox, start, f"{start}\U0010ffff")
        return [kind for (kind,) in self._connection.execute(query, bounds)]

    def names(self, kind: str) -> frozenset[str]:
        query = "SELECT name FROM memory WHERE mailbox = ? AND kind = ?"
        return frozenset(name for (name,) in self._connection.execute(query, (self._mailbox, kind)))

    def set(self, kind: str, value: Any, name: str | int = "") -> None:
        self.update(kind, {name: value})

    def update(self, kind: str, values: Mapping[Any, Any]) -> None:
        """Store each value under its name; `None` forgets the name."""
        if not values:
            return
        with transaction(self._connection):
            for name, value in values.items():
                where = (self._mailbox, kind, str(name))
                if value is None:
                    forget = "DELETE FROM memory WHERE mailbox = ? AND kind = ? AND name = ?"
                    self._connection.execute(forget, where)
                else:
                    store = "REPLACE INTO memory VALUES (?, ?, ?, ?)"
                    self._connection.execute(store, (*where, json.dumps(value)))
