"""Typed access to the tables of `schema.sql`, and to the cache.

The module that owns a table declares it with its record, a `NamedTuple` with a field for each
column. A record within a record has a column for each of its own fields, and a list or a mapping
is one column of JSON.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Generic, TypeVar, get_origin, get_type_hints

from agent_mail_adapter.state.cache import Cache, Cached
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.records import Reader, as_cell, is_record, reader, required

HOST = ""
"""The scope of what is about no one mailbox."""

Record = TypeVar("Record", bound=tuple[Any, ...])
_Value = TypeVar("_Value")


def _cell_reader(hint: Any) -> Reader:
    hint = required(hint)
    if get_origin(hint) in (list, tuple, dict):
        read = reader(hint)
        return lambda cell: read(json.loads(cell))
    if hint is bool:
        return bool
    return lambda cell: cell.decode(errors="surrogatepass") if isinstance(cell, bytes) else cell


class _Layout:
    """How one type of record lies in a row."""

    def __init__(self, record: Any) -> None:
        self._record = record
        self._fields = {
            name: _Layout(hint) if is_record(hint) else _cell_reader(hint)
            for name, hint in get_type_hints(record).items()
        }

    def columns(self) -> Iterator[str]:
        for name, field in self._fields.items():
            yield from field.columns() if isinstance(field, _Layout) else [name]

    def cells(self, record: tuple[Any, ...]) -> Iterator[object]:
        for value, field in zip(record, self._fields.values(), strict=True):
            yield from field.cells(value) if isinstance(field, _Layout) else [as_cell(value)]

    def record(self, cells: Iterator[Any]) -> Any:
        def value(field: "_Layout | Reader") -> Any:
            if isinstance(field, _Layout):
                return field.record(cells)
            return None if (cell := next(cells)) is None else field(cell)

        return self._record._make(map(value, self._fields.values()))


class Table(Generic[Record]):
    def __init__(self, name: str, record: type[Record]) -> None:
        self.name, self.record = name, record

    @cached_property
    def layout(self) -> _Layout:
        return _Layout(self.record)

    @cached_property
    def columns(self) -> list[str]:
        return [f"[{name}]" for name in self.layout.columns()]


class Rows(Generic[Record]):
    """One scope's rows of a table. Keyword arguments choose rows by the values of columns."""

    def __init__(self, connection: sqlite3.Connection, table: Table[Record], scope: str) -> None:
        self._connection, self._table, self._scope = connection, table, scope

    def _run(self, statement: str, where: dict[str, object]) -> sqlite3.Cursor:
        where = {"scope": self._scope} | where
        conditions = " AND ".join(f"[{column}] IS ?" for column in where)
        query = f"{statement} FROM {self._table.name} WHERE {conditions}"
        return self._connection.execute(query, list(map(as_cell, where.values())))

    def all(self, **where: object) -> list[Record]:
        rows = self._run(f"SELECT {', '.join(self._table.columns)}", where).fetchall()
        return [self._table.layout.record(iter(row)) for row in rows]

    def get(self, **where: object) -> Record | None:
        return next(iter(self.all(**where)), None)

    def put(self, record: Record) -> None:
        """Store the record, in place of the one with the same key."""
        self.put_all([record])

    def put_all(self, records: Iterable[Record]) -> None:
        table, start = self._table, (as_cell(self._scope), time.time())
        if rows := [(*start, *table.layout.cells(record)) for record in records]:
            names, marks = ", ".join(table.columns), ", ".join("?" * len(rows[0]))
            query = f"REPLACE INTO {table.name} (scope, written, {names}) VALUES ({marks})"
            with transaction(self._connection):
                self._connection.executemany(query, rows)

    def delete(self, **where: object) -> None:
        with transaction(self._connection):
            self._run("DELETE", where)


class State:
    """What this host keeps about one scope, which is usually a mailbox."""

    def __init__(self, connection: sqlite3.Connection, cache: Cache, scope: str) -> None:
        self.connection, self._cache, self.scope = connection, cache, scope
        self.home = cache.home

    def of(self, scope: str) -> "State":
        return State(self.connection, self._cache, scope)

    def __getitem__(self, table: Table[Record]) -> Rows[Record]:
        return Rows(self.connection, table, self.scope)

    def cached(self, kind: Cached[_Value], name: str | int = "") -> _Value | None:
        return self._cache.get(kind, self.scope, str(name))

    def cache(self, kind: Cached[_Value], value: _Value | None, name: str | int = "") -> None:
        """Put the value into the cache, or take it out if it is None."""
        self._cache.set(kind, self.scope, str(name), value)
