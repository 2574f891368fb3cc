"""Reading a mailbox's database and files without changing them."""

import hashlib
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from agent_mail_adapter.models.clock import Deadline

SIDECARS = ("-wal", "-shm", "-journal")
FOLDER = "folder"
Tables = dict[str, tuple[int, str]]
"""The number of rows in each table, and their digest."""


def database_files(database: Path) -> list[Path]:
    paths = (Path(f"{database}{suffix}") for suffix in ("", *SIDECARS))
    return [path for path in paths if os.path.lexists(path)]


def copy_database(database: Path, target: Path) -> None:
    """Copy a database with its log, which after a crash holds the latest rows."""
    for path in database_files(database):
        if (suffix := path.name.removeprefix(database.name)) != "-shm":
            shutil.copyfile(path, f"{target}{suffix}")


@contextmanager
def reading(database: Path) -> Iterator[sqlite3.Connection]:
    """Open a database, or a copy if it has a log: SQLite writes even to read that."""
    with ExitStack() as opened:
        uri = f"{database.as_uri()}?mode=ro&immutable=1"
        if len(database_files(database)) > 1:
            copy = Path(opened.enter_context(tempfile.TemporaryDirectory()), "copy")
            copy_database(database, copy)
            uri = f"{copy.as_uri()}?mode=rw"
        yield opened.enter_context(closing(sqlite3.connect(uri, uri=True)))


def fold_log(database: Path) -> None:
    """Make the database one file: parted from its log by a kill, it would lose its latest rows."""
    if database.is_file() and len(database_files(database)) > 1:
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(database)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def damage(connection: sqlite3.Connection) -> str | None:
    verdict = connection.execute("PRAGMA integrity_check(1)").fetchone()[0]
    return None if verdict == "ok" else str(verdict)


def table_names(connection: sqlite3.Connection) -> list[str]:
    """List the tables that have pages. A search index keeps its rows in plain tables."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0 ORDER BY name"
    return [name for (name,) in connection.execute(query)]


def tables(connection: sqlite3.Connection) -> Tables:
    found, names = {}, table_names(connection)
    connection.text_factory = bytes  # Text that is not UTF-8 is a row like any other.
    for name in names:
        digest, count, quoted = hashlib.sha256(), 0, name.replace('"', '""')
        for row in connection.execute(f'SELECT * FROM "{quoted}"'):
            digest.update(repr(row).encode())
            count += 1
        found[name] = (count, digest.hexdigest())
    connection.text_factory = str
    return found


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _walk(base: Path, entries: Iterable[str], deadline: Deadline) -> Iterator[tuple[str, Path]]:
    """Yield each path under these entries, parents first. Links are not followed."""
    pending = list(entries)
    while pending:
        if not deadline.remaining():
            raise TimeoutError("raise --timeout for a mailbox of this size")
        name = pending.pop()
        yield name, (path := base / name)
        if path.is_dir() and not path.is_symlink():
            pending += (f"{name}/{child}" for child in os.listdir(path))


def survey(base: Path, entries: Iterable[str], deadline: Deadline) -> dict[str, str]:
    """Describe what is at each path under these entries. Sockets and pipes hold no data."""
    found = {}
    for name, path in _walk(base, entries, deadline):
        if path.is_symlink():
            found[name] = f"link:{os.readlink(path)}"
        elif path.is_dir():
            found[name] = FOLDER
        elif path.is_file():
            found[name] = file_digest(path)
    return found


def links_out(base: Path, entries: list[str], deadline: Deadline) -> list[Path]:
    """List the links under these entries whose data lies in none of them."""
    places = [(base / name).parent.resolve() / Path(name).name for name in entries]
    links = (path for _, path in _walk(base, entries, deadline) if path.is_symlink())
    return [p for p in links if not any(map(Path(os.path.realpath(p)).is_relative_to, places))]


def copy_entries(base: Path, entries: Iterable[str], target: Path, deadline: Deadline) -> None:
    for name, path in _walk(base, entries, deadline):
        (copy := target / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink() or path.is_file():
            shutil.copy2(path, copy, follow_symlinks=False)
        elif path.is_dir():
            copy.mkdir(mode=path.stat().st_mode & 0o777 | 0o700)


def sync(path: Path) -> None:
    if os.name != "posix":  # Windows cannot sync through a descriptor opened for reading.
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush(*places: Path) -> None:
    """Have these files and folders on the disk, before anything relies on the copy."""
    for place in places:
        for path in (place, *place.rglob("*")):
            if path.exists() and not path.is_symlink():
                sync(path)
