"""Reads what a storage root shows of a server's projects, where this host can see the root.

It supplies no fact, but it can show that a server's answer left something out.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.backends.protocol import Project, Projects, Reservation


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
    """Tell whether the root shows that the project never had an agent beside these."""
    archived = _subfolders(folder(root, slug, "agents"))
    return bool(archived) and archived == set(names)


def inbox_stamp(root: str, slug: str, agent: str) -> tuple[str, int] | None:
    """Return a value that changes when the agent gets mail, which is filed by year and month."""
    path = folder(root, slug, "agents", agent, "inbox")
    with suppress(OSError, ValueError):
        for _ in ("year", "month"):
            path = os.path.join(path, max(_subfolders(path) or ()))
        return path, os.stat(path).st_mtime_ns
    return None


def _record(path: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError), open(path, "rb") as file:
        record = json.load(file)
        return record if isinstance(record, dict) and type(record.get("id")) is int else None
    return None


def _file(root: str, slug: str, reservation: Reservation) -> str:
    """Name the file of a pattern, which holds the last reservation written with it."""
    name = hashlib.sha1(reservation.stored.strip().encode(), usedforsecurity=False).hexdigest()
    return folder(root, slug, "file_reservations", f"{name}.json")


def is_of(root: str, slug: str, reservations: Sequence[Reservation]) -> bool:
    """Tell whether the root has the newest row of a listing, and so is this server's.

    Another server's root, or an old copy at the same path, has a log that would never show a
    change.
    """
    if not reservations:
        return os.path.isdir(folder(root, slug))
    newest = max(reservations, key=lambda reservation: reservation.id)
    record = _record(_file(root, slug, newest))
    return record is not None and bool(record["id"] >= newest.id)


def shows_an_end(
    root: str, slug: str, reservations: Iterable[Reservation], *, within: float
) -> bool:
    """Tell whether a record shows a recent release, as a sweep that git broke off leaves."""
    for reservation in reservations:
        with suppress(OSError):
            path = _file(root, slug, reservation)
            record = _record(path) if os.stat(path).st_mtime > time.time() - within else None
            if record and record["id"] == reservation.id and record.get("released_ts"):
                return True
    return False


def reservations(root: str, slug: str, *, within: float | None = None) -> Iterator[dict[str, Any]]:
    """Yield all records, or those written within so many seconds."""
    with suppress(OSError), os.scandir(folder(root, slug, "file_reservations")) as entries:
        for entry in entries:
            with suppress(OSError):
                is_wanted = within is None or entry.stat().st_mtime > time.time() - within
                if is_wanted and (record := _record(entry.path)):
                    yield record


def unlisted(backend: Projects, names: Mapping[str, str], known: set[str]) -> dict[str, Project]:
    """Ask for each project that is not known, as the server's list leaves some out."""
    asked = {slug: backend.project(names[slug]) for slug in sorted(names.keys() - known)}
    return {slug: project for slug, project in asked.items() if project}
