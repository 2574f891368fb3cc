"""Telling that no reservation changed, without the sweep that a listing costs.

Two witnesses must agree. The proven servers commit each reservation change to the archive before
they reply, which appends a line to git's log of HEAD. They also count each tool's calls and errors,
which shows a call that failed halfway, and a restart. Neither witness supplies a fact: they can
only make a remembered listing invalid.
"""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Sequence

from agent_mail_adapter.model.clock import instant
from agent_mail_adapter.surfaces.mcp.tools import Tools
from agent_mail_adapter.surfaces.protocol import Lease, Mark, Rejected

TOOL_NAMES = {
    "reserve": "file_reservation_paths",
    "renew": "renew_file_reservations",
    "release": "release_file_reservations",
}
_SUBJECT = b"\tfile_reservation: "
_ANCHOR_BYTES = 256
_LONGEST_TAIL = 1 << 20


def _counts(tools: Tools) -> dict[str, list[int]] | None:
    try:
        metrics = tools.read("tooling/metrics")["tools"]
    except Rejected:
        return None
    return {t["name"]: [t["calls"], t["errors"]] for t in metrics if "reservation" in t["name"]}


def _read_log(root: str, start: int | None) -> tuple[int, bytes]:
    """The log's size and its bytes from `start`, or its last few."""
    try:
        with open(os.path.join(root, ".git", "logs", "HEAD"), "rb") as log:
            if start is None:
                start = max(0, log.seek(0, os.SEEK_END) - _ANCHOR_BYTES)
            log.seek(start)
            tail = log.read(_LONGEST_TAIL)
    except OSError:
        return 0, b""
    return start + len(tail), tail


def _mark(size: int, tail: bytes, counts: dict[str, list[int]] | None) -> Mark | None:
    if counts is None or not tail.endswith(b"\n") or len(tail) == _LONGEST_TAIL:
        return None
    # Counts start again at a restart, and a crash can leave a row that the log lacks. With a
    # successful reserve among them, they cannot return to these values without a line in the log.
    calls, errors = counts.get(TOOL_NAMES["reserve"], (0, 0))
    if calls <= errors:
        return None
    return {"size": size, "anchor": tail[-_ANCHOR_BYTES:].hex(), "counts": counts}


def is_archive_of(root: str, slug: str, leases: Sequence[Lease]) -> bool:
    """Whether the root has the newest row of a listing. Another server's root, or an old copy at
    the same path, has a log that would never show a change."""
    folder = os.path.join(root, "projects", slug)
    if not leases:
        return os.path.isdir(folder)
    newest = max(leases, key=lambda lease: lease.id)
    name = hashlib.sha1(newest.path.strip().encode(), usedforsecurity=False).hexdigest()
    try:
        with open(os.path.join(folder, "file_reservations", f"{name}.json"), "rb") as record:
            return bool(json.load(record)["id"] >= newest.id)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def mark(tools: Tools, root: str) -> Mark | None:
    size, tail = _read_log(root, None)
    counted = instant()
    found = _mark(size, tail, _counts(tools) if tail else None)
    return found and found | {"counted": counted}


def advance(root: str, old: Mark, write: str = "", own: Sequence[Lease] = ()) -> Mark | None:
    """The first witness: the log has only the caller's own rows. The counts are a forecast."""
    anchor = bytes.fromhex(old["anchor"])
    size, tail = _read_log(root, old["size"] - len(anchor))
    if not tail.startswith(anchor):
        return None
    lines = tail[len(anchor) :].split(b"\n")
    changes = Counter(line.partition(_SUBJECT)[2] for line in lines if _SUBJECT in line)
    if changes != Counter(f"{lease.agent} {lease.path}".encode() for lease in own):
        return None
    expected = dict(old["counts"])
    if write:
        calls, errors = expected.get(TOOL_NAMES[write], (0, 0))
        expected[TOOL_NAMES[write]] = [calls + 1, errors]
    found = _mark(size, tail, expected)
    return found and old | found


def confirmed(tools: Tools, forecast: Mark) -> Mark | None:
    """The second witness: the server's counts are those of the mark."""
    counted = instant()
    return forecast | {"counted": counted} if _counts(tools) == forecast["counts"] else None
