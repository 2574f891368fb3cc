"""The append-only record: each write's intent before it is sent, and every receipt after."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from agent_mail_adapter.model.clock import moment
from agent_mail_adapter.state.database import transaction

_DIGESTED = frozenset({"body", "grant"})


class Row(NamedTuple):
    seq: int
    entry: str
    """JSON text: the hash covers exactly these characters."""
    hash: str


def digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def link(previous_hash: str, seq: int, entry: str) -> str:
    return digest(f"{previous_hash}\n{seq}\n{entry}")


def redacted(value: Any) -> Any:
    """The value with a digest in place of each message body and grant."""
    if isinstance(value, dict):
        return {
            name: digest(item) if name in _DIGESTED and isinstance(item, str) else redacted(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    return value


def append(connection: sqlite3.Connection, kind: str, **content: Any) -> None:
    present = {name: value for name, value in redacted(content).items() if value is not None}
    with transaction(connection):
        entry = {"kind": kind, "at": moment(time.time()).isoformat(), **present}
        text = json.dumps(entry, separators=(",", ":"))
        last = connection.execute("SELECT hash FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
        seq = issued(connection) + 1
        row = Row(seq, text, link(last[0] if last else "", seq, text))
        connection.execute("INSERT INTO entries VALUES (?, ?, ?)", row)


def issued(connection: sqlite3.Connection) -> int:
    """The highest sequence number ever given out, even if that entry was deleted."""
    row = connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'entries'").fetchone()
    return int(row[0]) if row else 0


def rows(connection: sqlite3.Connection, *, newest_first: bool = False) -> Iterator[Row]:
    order = "DESC" if newest_first else "ASC"
    query = f"SELECT seq, entry, hash FROM entries ORDER BY seq {order}"
    return map(Row._make, connection.execute(query))
