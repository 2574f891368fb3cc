"""The record that a restore, reset or repair keeps in the storage root until it has ended."""

import os
from typing import Any, NamedTuple

from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.state import documents

FORMAT = 1
FILE = ".ama-unfinished.json"
WORK_PREFIXES = (".ama-restore-", ".ama-reset-", ".ama-repair-")


class Work(NamedTuple):
    """An operation that is replacing a mailbox. Paths in the root are relative to it."""

    operation: str
    id: str
    database: str
    made: list[str]
    """The folders that were not there before."""
    taken: list[str]
    """What the mailbox was made of. Each part is in the work folder, or still in its place."""
    brought: list[str]
    is_done: bool = False
    """The new mailbox is verified, and the old one may be partly deleted."""


def load(root: str) -> Work | None:
    def parse(stored: Any) -> Work:
        return documents.record(Work, stored["work"])

    # A server's root may be closed to this user.
    is_there = os.path.isfile(os.path.join(root, FILE))
    otherwise = "run `ama-admin restore` with a backup"
    return documents.read(root, FILE, FORMAT, parse, otherwise) if is_there else None


def remedy(work: Work) -> str:
    does = "finish it" if work.is_done else "undo it"
    again = "" if work.is_done or work.operation == "repair" else ", or runs it again to finish it"
    return f"stops any server on the root, and runs `ama-admin recover` to {does}{again}"


def require_none(root: str) -> None:
    """Refuse a root with unfinished work: it has half a mailbox, or ids that no longer count."""
    if work := load(root):
        raise degraded(
            "mailbox_unfinished",
            f"A {work.operation} of {root} has not finished. If it is no longer running, an "
            f"operator {remedy(work)}.",
        )


def abandoned(root: str, database: str | None) -> list[str]:
    """List work folders with old files and no record, as 0.1.0 left them when it was killed."""
    bases = {root, os.path.dirname(database or "")}
    return sorted(
        os.path.join(base, name)
        for base in bases
        if os.access(base, os.R_OK)
        for name in os.listdir(base)
        if name.startswith(WORK_PREFIXES) and os.path.isdir(os.path.join(base, name, "old"))
    )
