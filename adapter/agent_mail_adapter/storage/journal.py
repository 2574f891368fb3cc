"""The append-only record: each write's intent before it is sent, and every receipt after."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.receipt import PRIVATE, Receipt, Value, rewritten
from agent_mail_adapter.storage.database import transaction

_BATCH_BYTES = 1 << 18


class Row(NamedTuple):
    seq: int
    entry: str
    """JSON text: the hash covers exactly these characters."""
    hash: str


def digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def link(previous_hash: str, seq: int, entry: str) -> str:
    return digest(f"{previous_hash}\n{seq}\n{entry}")


def redacted(model: type[Value], content: dict[str, Any]) -> dict[str, Any]:
    """A model's dumped content, with a digest in place of each private text."""
    kept: dict[str, Any] = rewritten(
        model, content, lambda text, marks, _: digest(text) if PRIVATE in marks else text
    )
    return kept


def append(connection: sqlite3.Connection, kind: str, **content: Any) -> None:
    """A `receipt` is redacted here. Whoever passes other private text redacts it first."""
    if "receipt" in content:
        content["receipt"] = redacted(Receipt, content["receipt"])
    present = {name: value for name, value in content.items() if value is not None}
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


def last_seq(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(seq), 0) FROM entries").fetchone()[0])


def rows(
    connection: sqlite3.Connection,
    *,
    newest_first: bool = False,
    first: int | None = None,
    last: int | None = None,
) -> Iterator[Row]:
    """Read in batches: a query left open would keep this connection from journaling."""
    low, high = -(2**63) if first is None else first, last_seq(connection) if last is None else last
    query = (
        "SELECT seq, CAST(entry AS BLOB), CAST(hash AS BLOB) FROM entries "
        f"WHERE seq BETWEEN ? AND ? ORDER BY seq {'DESC' if newest_first else 'ASC'}"
    )
    while True:
        batch, size = [], 0
        with closing(connection.execute(query, (low, high))) as found:
            for seq, entry, hash_ in found:
                # Damaged bytes must show as a broken entry, not end the reading.
                batch.append(
                    Row(seq, entry.decode(errors="replace"), hash_.decode(errors="replace"))
                )
                if (size := size + len(entry)) > _BATCH_BYTES:
                    break
        if not batch:
            return
        yield from batch
        low, high = (low, batch[-1].seq - 1) if newest_first else (batch[-1].seq + 1, high)
