"""The append-only record: each write's intent before it is sent, and every receipt after."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.database import transaction

_BATCH_BYTES = 1 << 18
# Telling a moved entry from an edited one tries it in every other broken place.
_BREAKS_EXPLAINED = 12


class Row(NamedTuple):
    seq: int
    entry: str
    """JSON text: the hash covers exactly these characters."""
    hash: str


def digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def link(previous_hash: str, seq: int, entry: str) -> str:
    return digest(f"{previous_hash}\n{seq}\n{entry}")


def append(connection: sqlite3.Connection, kind: str, **content: Any) -> None:
    """Add an entry. The caller has put digests in place of any private text."""
    present = {name: value for name, value in content.items() if value is not None}
    with transaction(connection):
        entry = {"kind": kind, "at": moment(time.time()).isoformat(), **present}
        text = json.dumps(entry, separators=(",", ":"))
        last = connection.execute("SELECT hash FROM entries ORDER BY seq DESC LIMIT 1").fetchone()
        seq = issued(connection) + 1
        row = Row(seq, text, link(last[0] if last else "", seq, text))
        connection.execute("INSERT INTO entries VALUES (?, ?, ?)", row)


def issued(connection: sqlite3.Connection) -> int:
    """Return the highest sequence number ever given out, even if that entry was deleted."""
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
    """Yield entries. It reads in batches, as an open query would keep others from journaling."""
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


class _Break(NamedTuple):
    row: Row
    previous: str
    expected: str


class Chain:
    """Checks the hashes of rows that are added in order. Read `issued` before the first row."""

    def __init__(self, issued: int, *, after: int = 0, head: str = "") -> None:
        """Begin at entry 1, or after the entry with the number `after` and the hash `head`."""
        self.count = 0
        self.head = head
        self._issued = issued
        self._seq = after
        self._gaps: list[str] = []
        self._breaks: list[_Break] = []
        self._further_breaks: list[int] = []

    def add(self, row: Row) -> None:
        if row.seq > self._seq + 1:
            self._gaps.append(_span(self._seq + 1, row.seq - 1))
        elif (expected := link(self.head, row.seq, row.entry)) != row.hash:
            if len(self._breaks) < _BREAKS_EXPLAINED:
                self._breaks.append(_Break(row, self.head, expected))
            else:
                self._further_breaks.append(row.seq)
        self.count, self.head, self._seq = self.count + 1, row.hash, row.seq

    def faults(self) -> dict[str, str]:
        """Describe each kind of damage that was found."""
        places = {broken.row.seq: self._true_place(broken.row) for broken in self._breaks}
        edited = [seq for seq, place in places.items() if place is None] + self._further_breaks
        moved = [f"{seq} (was {was})" for seq, was in places.items() if was not in (None, seq)]
        if places and not edited and not moved:
            edited = list(places)
        faults = {}
        if edited:
            faults["edited"] = (
                f"Entry {listed(edited)} does not match its hash: it or the one before was edited."
            )
        if self._gaps:
            faults["missing"] = (
                f"Entry {listed(self._gaps)} is gone, so the one after a gap cannot be checked."
            )
        if moved:
            faults["reordered"] = f"Entry {listed(moved)} is out of place."
        if self._issued > self._seq:
            faults["truncated"] = (
                f"Entry {_span(self._seq + 1, self._issued)} is gone from the end."
            )
        return faults

    def _true_place(self, row: Row) -> int | None:
        """Find where this text was written, if some hash still vouches for it."""
        stored = {broken.row.hash for broken in self._breaks}
        before = stored.union(*((broken.previous, broken.expected) for broken in self._breaks))
        for seq in (broken.row.seq for broken in self._breaks):
            if any(link(previous, seq, row.entry) in stored for previous in before):
                return seq
        return None


def _span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first} to {last}"


class Exported(NamedTuple):
    """One line of `ama audit export`. To go on later, give the last `seq` as `after`."""

    seq: int
    hash: str
    entry: dict[str, Any]
