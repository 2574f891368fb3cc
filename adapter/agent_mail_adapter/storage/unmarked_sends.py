"""Keyed sends whose message bears no key mark, and so is known only by its content."""

import json
import sqlite3


def was_made(connection: sqlite3.Connection, agent: str, key: str, content: dict[str, str]) -> bool:
    """In any mailbox and any state: a restore renames the one, and `abandon` changes the other."""
    query = "SELECT detail FROM writes WHERE operation = 'send' AND agent = ? AND key = ?"
    details = (json.loads(row[0]) for row in connection.execute(query, (agent, key)).fetchall())
    return any(d.get("content") == content and not d.get("key_mark") for d in details)
