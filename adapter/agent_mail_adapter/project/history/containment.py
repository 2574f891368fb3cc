"""Whether a file has a change, when it may have other changes too.

A trial merge would not do: it conflicts for ever where a conflict was once resolved.
"""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import pairwise

from agent_mail_adapter.project.history.git_history import ABSENT, Change, History, Version

_MOST_LINES_TO_DIFF = 20_000


def _pairs(lines: Sequence[bytes]) -> set[tuple[bytes | None, bytes | None]]:
    return set(pairwise([None, *lines, None]))


def has_edit(old: bytes, new: bytes, text: bytes) -> bool:
    """Whether `text` has the edit from `old` to `new`."""
    before, after, found = old.splitlines(), new.splitlines(), text.splitlines()
    if before == after or any(b"\0" in each for each in (old, new, text)):
        return new in (old, text)
    if found in (before, after):
        return found == after
    if not set(after) - set(before) <= set(found):
        return False
    return _has_lines(before, after, found) or _has_hunks(before, after, found)


def _has_lines(before: list[bytes], after: list[bytes], found: list[bytes]) -> bool:
    """For a text with the new lines, whatever stands beside them: is all gone that should be?

    Pairs of neighbouring lines show where the edit was, and show lines that only moved.
    """
    taken, parted = set(before) - set(after), _pairs(before) - _pairs(after)
    is_telling = set(before) != set(after)
    return is_telling and taken.isdisjoint(found) and parted.isdisjoint(_pairs(found))


def _has_hunks(before: list[bytes], after: list[bytes], found: list[bytes]) -> bool:
    """For lines that occur all over a file, such as blank ones, only their context tells."""
    if max(len(before), len(after)) > _MOST_LINES_TO_DIFF:
        return False
    old, new, text = map(_between_ends, (before, after, found))
    whole_new, whole_text = _joined(new), _joined(text)
    for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes():
        was, now = _joined(old[hunk[0][1] : hunk[-1][2]]), _joined(new[hunk[0][3] : hunk[-1][4]])
        is_there = whole_text.count(now) >= whole_new.count(now)
        if not is_there or whole_text.count(was) > whole_new.count(was):
            return False
    return True


def _between_ends(lines: list[bytes]) -> list[bytes]:
    return [b"\0", *lines, b"\0"]


def _joined(lines: list[bytes]) -> bytes:
    return b"".join(b"\r" + line + b"\n" for line in lines)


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
