"""`cache.sqlite3`: what only saves time. It may be deleted at any moment, even during a call.

So nothing here waits for the disk, and a file that fails in any way is thrown away.
"""

import json
import os
import sqlite3
import time
import zlib
from contextlib import suppress
from typing import Any, Generic, TypeVar

from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.records import reader

FORMAT = 1
FILE = "cache.sqlite3"
_BUSY_SECONDS = 1.0
_TABLE = f"cache_{FORMAT}"
_SET_UP = f"""
PRAGMA journal_mode = MEMORY;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS {_TABLE} (
    scope BLOB, kind TEXT, name BLOB, value TEXT, checksum INTEGER, written REAL,
    PRIMARY KEY (scope, kind, name));
"""
_ONE = f"FROM {_TABLE} WHERE scope = ? AND kind = ? AND name = ?"

_Value = TypeVar("_Value")


class Cached(Generic[_Value]):
    """One kind of cached value."""

    def __init__(self, name: str, value: type[_Value]) -> None:
        self.name, self.value = name, value


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class Cache:
    def __init__(self, home: str) -> None:
        self.home, self._path = home, os.path.join(home, FILE)
        self._connection: sqlite3.Connection | None = None
        self._inode = 0

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connected(self) -> sqlite3.Connection:
        """Connect to the file that others see now, or what this call forgets would live on."""
        inode = os.stat(private_file(self.home, FILE)).st_ino
        if self._connection is None or inode != self._inode:
            self.close()
            self._connection = sqlite3.connect(
                self._path,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            self._inode = inode
            self._connection.executescript(_SET_UP)
        return self._connection

    def _run(self, query: str, *values: object) -> list[Any]:
        try:
            return self._connected().execute(query, values).fetchall()
        except (sqlite3.Error, OSError):
            self.close()
            with suppress(OSError):
                os.remove(self._path)
            return []

    def get(self, kind: Cached[_Value], scope: str, name: str) -> _Value | None:
        where = (_bytes(scope), kind.name, _bytes(name))
        for text, checksum in self._run(f"SELECT value, checksum {_ONE}", *where):
            # A process that is killed while it writes can leave half of a value.
            if zlib.crc32(_bytes(str(text))) == checksum:
                with suppress(TypeError, ValueError):
                    value: _Value = reader(kind.value)(json.loads(text))  # type: ignore[arg-type]
                    return value
        return None

    def set(self, kind: Cached[_Value], scope: str, name: str, value: _Value | None) -> None:
        where = (_bytes(scope), kind.name, _bytes(name))
        if value is None:
            self._run(f"DELETE {_ONE}", *where)
        else:
            text = json.dumps(value)
            row = (*where, text, zlib.crc32(_bytes(text)), time.time())
            self._run(f"REPLACE INTO {_TABLE} VALUES (?, ?, ?, ?, ?, ?)", *row)

    def forget_scope(self, scope: str) -> None:
        self._run(f"DELETE FROM {_TABLE} WHERE scope = ?", _bytes(scope))

    def forget_before(self, moment: float) -> None:
        self._run(f"DELETE FROM {_TABLE} WHERE written < ?", moment)
