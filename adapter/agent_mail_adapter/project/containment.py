"""Whether a file has a change, when it may have other changes too.

A trial merge would not do: it conflicts for ever where a conflict was once resolved.
"""

from collections.abc import Sequence
from itertools import pairwise

from agent_mail_adapter.project.git_history import ABSENT, Change, History, Version


def _pairs(lines: Sequence[bytes]) -> set[tuple[bytes | None, bytes | None]]:
    return set(pairwise([None, *lines, None]))


def has_edit(old: bytes, new: bytes, text: bytes) -> bool:
    """Whether `text` has the lines that the edit brought, and not those that it took away.

    Pairs of neighbouring lines show where that happened, and show lines that only moved.
    """
    if any(b"\0" in each for each in (old, new, text)):
        return new in (old, text)
    before, after, found = old.splitlines(), new.splitlines(), text.splitlines()
    if before == after:
        return new in (old, text)
    brought, taken = set(after) - set(before), set(before) - set(after)
    if not brought.issubset(found) or not taken.isdisjoint(found):
        return found == after
    joined, parted = _pairs(after) - _pairs(before), _pairs(before) - _pairs(after)
    if brought or taken:
        return parted.isdisjoint(_pairs(found))
    if joined or parted:
        return joined <= _pairs(found) and parted.isdisjoint(_pairs(found))
    return found == after


def is_in(history: History, change: Change, versions: Sequence[Version]) -> bool:
    """Whether one of the versions has all that leads from each old version to the new one."""
    if change.new in versions:
        return True
    return any(_has(history, change, each) for each in versions if each not in change.old)


def brings(history: History, edit: Change, change: Change) -> bool:
    """Whether it was this edit that put the change into the file."""
    if edit.new == change.new:
        return True
    had = (is_in(history, change, [old]) for old in edit.old)
    return is_in(history, change, [edit.new]) and not all(had)


def was_brought(
    history: History, change: Change, drafts: Sequence[Change], edits: Sequence[Change]
) -> bool:
    """Whether one of the edits, newest first, brought the change, and no later one a draft of
    it."""
    for edit in edits:
        if brings(history, edit, change):
            return True
        if any(brings(history, edit, draft) for draft in drafts):
            return False
    return False


def _has(history: History, change: Change, version: Version) -> bool:
    changes_mode = any(old != ABSENT and old.mode != change.new.mode for old in change.old)
    if changes_mode and version.mode != change.new.mode:
        return False
    new, text = history.content(change.new), history.content(version)
    if new is None or text is None:
        return new == text
    return all(
        has_edit(old, new, text)
        if (old := history.content(each)) is not None
        else new == text or set(new.splitlines()) <= set(text.splitlines())
        for each in change.old
    )
