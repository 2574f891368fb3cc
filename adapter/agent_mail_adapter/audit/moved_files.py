"""Checking the files that prunes wrote, and that each joins the journal's chain."""

import os
from collections.abc import Callable, Iterator, Sequence

from agent_mail_adapter.models.receipt import Check
from agent_mail_adapter.state.journal import Row
from agent_mail_adapter.state.moved import Moved, Reading

_RESTORE = "Put back the file that the prune wrote, from a backup."


def file_checks(
    moved: Moved, files: Sequence[str], *, read_all: bool, see: Callable[[Row], None]
) -> Iterator[Check]:
    """A check for each file that is read, and one for all that are not. `see` gets every row."""
    places = {part.stretch: part.file for part in moved.parts}
    unread = dict(places)

    def checked(path: str) -> Check:
        reading = Reading(path)
        for row in reading:
            see(row)
        fault = reading.fault
        if not fault and reading.stretch not in places:
            fault = f"It has {reading.stretch}, which is not what a prune moved from this journal."
        if fault:
            return Check(name="file", result="failed", detail=f"{path}: {fault}", remedy=_RESTORE)
        unread.pop(reading.stretch, None)
        detail = f"{path} has {reading.stretch}, intact, and joins the journal's chain."
        return Check(name="file", result="passed", detail=detail)

    yield from map(checked, files)
    if read_all:
        left = [path for path in unread.values() if path not in files and os.path.exists(path)]
        yield from map(checked, left)
    if unread:
        where = "; ".join(f"{stretch} in {path}" for stretch, path in unread.items())
        yield Check(
            name="file",
            result="unknown",
            detail=f"Not checked: {where}.",
            remedy="Give each file as --file, wherever it is now.",
        )
