"""The journal's oldest entries, which `ama-admin prune` moved to files.

A file has the lines of an export. Its first line also has the hash of the entry before it.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import journal
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.journal import Chain, Row
from agent_mail_adapter.state.tables import HOST, Rows, Table

KIND = "prune"


class Stretch(NamedTuple):
    """Entries in a row, and the hashes by which they join their neighbours."""

    first: int
    last: int
    previous: str
    head: str

    def __str__(self) -> str:
        one = self.first == self.last
        return f"entry {self.first}" if one else f"entries {self.first} to {self.last}"


class Part(NamedTuple):
    stretch: Stretch
    file: str


class Moved(NamedTuple):
    parts: Sequence[Part] = ()
    origin: str | None = None
    """The hash of entry 1."""

    @property
    def last(self) -> int:
        """The journal begins after this entry, even if a killed prune left some of them in it."""
        return self.parts[-1].stretch.last if self.parts else 0

    @property
    def head(self) -> str:
        return self.parts[-1].stretch.head if self.parts else ""

    def seal(self) -> str:
        """Digest this record. The newest prune's entry has that, so the chain vouches for it."""
        return journal.digest(json.dumps(self))

    def told(self) -> str:
        files = listed([part.file for part in reversed(self.parts)])
        return f"{Stretch(1, self.last, '', '')} went to {files} in a prune"


class _Prune(NamedTuple):
    part: Part
    origin: str | None


_PRUNES = Table("prunes", _Prune)


def load(connection: sqlite3.Connection) -> Moved:
    prunes = sorted(Rows(connection, _PRUNES, HOST).all())
    return Moved([prune.part for prune in prunes], prunes[-1].origin if prunes else None)


def record(connection: sqlite3.Connection, part: Part, origin: str | None, call_id: str) -> None:
    """Record that a part is in its file. With this one step its entries leave the journal."""
    with transaction(connection, durable=True):
        now = Moved([*load(connection).parts, part], origin)
        detail = part.stretch._asdict() | {"file": part.file, "seal": now.seal()}
        journal.append(connection, KIND, call=call_id, operation="prune", detail=detail)
        Rows(connection, _PRUNES, HOST).put(_Prune(part, origin))


def is_sealed(connection: sqlite3.Connection, moved: Moved) -> bool:
    """Tell whether an entry says that these were moved. Otherwise they were just deleted."""
    start, seal = f'{{"kind":"{KIND}",', f'"seal":"{moved.seal()}"'
    kept = journal.rows(connection, first=moved.last + 1, newest_first=True)
    return any(row.entry.startswith(start) and seal in row.entry for row in kept)


def line(row: Row, previous: str | None = None) -> str:
    joint = "" if previous is None else f',"previous":"{previous}"'
    return f'{{"seq":{row.seq},"hash":"{row.hash}","entry":{row.entry}{joint}}}\n'


def _lines(path: str) -> Iterator[tuple[Row, Any]]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        for number, text in enumerate(file, 1):
            if not text.strip():
                continue
            try:
                given = json.loads(text)
                entry = json.dumps(given["entry"], separators=(",", ":"))
                row = Row(int(given["seq"]), entry, str(given["hash"]))
            except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
                raise ValueError(f"Line {number} is not a journal entry.") from None
            yield row, given.get("previous", "")


class Reading:
    """A file's rows, checked on the way. `stretch` and `fault` hold once all have been read."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.stretch = Stretch(0, 0, "", "")
        self.fault = "It has no entries."

    def __iter__(self) -> Iterator[Row]:
        chain = None
        try:
            for row, previous in _lines(self._path):
                if chain is None:
                    chain = Chain(0, after=row.seq - 1, head=str(previous))
                    self.stretch = Stretch(row.seq, 0, str(previous), "")
                chain.add(row)
                self.stretch = self.stretch._replace(last=row.seq, head=row.hash)
                yield row
        except OSError as error:
            self.fault = f"It cannot be read: {error.strerror}."
        except ValueError as error:
            self.fault = str(error)
        else:
            self.fault = " ".join(chain.faults().values()) if chain else self.fault


def fault_in(part: Part) -> str:
    """Why the file is not what the prune wrote, or nothing if it is."""
    reading = Reading(part.file)
    for _ in reading:
        pass
    return reading.fault or ("" if reading.stretch == part.stretch else "It has other entries.")


def _unreadable(part: Part, fault: str) -> Verdict:
    return degraded(
        "entries_moved",
        f"A prune moved {part.stretch} to {part.file}. {fault} Put that file back, or go on "
        f"after entry {part.stretch.last}.",
    )


def rows(connection: sqlite3.Connection, after: int, last: int) -> Iterator[Row | int]:
    """Every row in between, in order, wherever it is by then; for a gap, its first number."""
    while after < last:
        following = None
        for row in journal.rows(connection, first=after + 1, last=last):
            if row.seq != after + 1:
                following = row.seq
                break
            yield row
            after = row.seq
        if after == last:
            return
        parts = load(connection).parts
        if part := next((p for p in parts if p.stretch.first <= after + 1 <= p.stretch.last), None):
            if fault := fault_in(part):
                raise _unreadable(part, fault)
            reading = Reading(part.file)
            yield from (row for row in reading if after < row.seq <= last)
            if reading.fault or reading.stretch != part.stretch:
                raise _unreadable(part, "It changed while it was read.")
            after = part.stretch.last
        else:
            yield after + 1
            after = following - 1 if following else last


def hash_at(connection: sqlite3.Connection, seq: int) -> str | None:
    for part in load(connection).parts:
        if part.stretch.last == seq:  # Known without the file.
            return part.stretch.head
    return next((r.hash for r in rows(connection, seq - 1, seq) if isinstance(r, Row)), None)
