"""What a storage root shows of a server's projects, where this host can see the root.

It is only ever a witness: it can show that a server's answer left something out.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any


def folder(root: str, *parts: str) -> str:
    return os.path.join(root, "projects", *parts)


def _subfolders(path: str) -> set[str] | None:
    try:
        return {entry.name for entry in os.scandir(path) if entry.is_dir()}
    except OSError:
        return None


def slugs(root: str) -> set[str]:
    return _subfolders(folder(root)) or set()


def has_no_other_agent(root: str, slug: str, names: Iterable[str]) -> bool:
    """Whether the root shows that the project never had an agent beside these."""
    archived = _subfolders(folder(root, slug, "agents"))
    return bool(archived) and archived == set(names)


def _record(path: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        record = json.load(file)
        return record if isinstance(record, dict) and type(record.get("id")) is int else None
    return None


def reservation(root: str, slug: str, pattern: str) -> dict[str, Any] | None:
    """The last one written with this pattern, by which the file is named."""
    name = hashlib.sha1(pattern.strip().encode(), usedforsecurity=False).hexdigest()
    return _record(folder(root, slug, "file_reservations", f"{name}.json"))


def reservations(root: str, slug: str, *, within: float | None = None) -> Iterator[dict[str, Any]]:
    """All records, or those written within so many seconds."""
    with suppress(OSError), os.scandir(folder(root, slug, "file_reservations")) as entries:
        for entry in entries:
            with suppress(OSError):
                is_wanted = within is None or entry.stat().st_mtime > time.time() - within
                if is_wanted and (record := _record(entry.path)):
                    yield record
