"""Comparing versions of a file by their words, so that formatting does not count."""

import re
from collections import Counter

# Formatters add and drop quotes, commas, semicolons, round brackets and line continuations.
_WORD = re.compile(rb"\w+|[^\w\s'\",;()\\]")
_MOST_SEARCHES = 100
"""Each reads the whole file."""


def _words(text: bytes) -> bytes:
    return b" %s " % b" ".join(_WORD.findall(text))


def _lines(text: bytes) -> Counter[bytes]:
    return Counter(_words(line) for line in text.splitlines() if re.search(rb"[\w\x80-\xff]", line))


def is_reformatted(old: bytes, new: bytes) -> bool:
    return b"\0" not in old and _words(old) == _words(new)


def are_kept(before: bytes, own: bytes, now: bytes) -> bool:
    """Tell whether an author's change from `before` to `own` is still in the file."""
    if b"\0" in own or now.splitlines() == before.splitlines():
        return now.splitlines() == own.splitlines()
    old, mine, new = _lines(before), _lines(own), _lines(now)
    if old == mine:  # It changed only signs or the order of lines.
        replaced = set(before.splitlines()) - set(own.splitlines())
        is_undone = bool(replaced) and replaced <= set(now.splitlines())
        return not is_undone and (is_reformatted(own, now) or not is_reformatted(before, now))
    if not mine - old:
        return not any(new[line] >= old[line] for line in old - mine)
    # A formatter may have wrapped these anew.
    missing = [line for line in mine - old if new[line] <= old[line]]
    old_words, new_words = _words(before), _words(now)
    sample = missing[:: len(missing) // _MOST_SEARCHES + 1]
    return all(new_words.count(line) > old_words.count(line) for line in sample)


def any_is_kept(before: bytes, own: bytes, now: bytes) -> bool:
    """Tell whether the file still has one of the lines that an author added."""
    old = _lines(before)
    return bool((_lines(own) - old) & (_lines(now) - old))
