"""Comparing versions of a file by their words, so that formatting does not count."""

import re
from collections import Counter

# Formatters add and drop quotes, commas, semicolons, round brackets and line continuations.
_WORD = re.compile(rb"\w+|[^\w\s'\",;()\\]")


def _words(text: bytes) -> bytes:
    return b" %s " % b" ".join(_WORD.findall(text))


def _lines(text: bytes) -> Counter[bytes]:
    return Counter(_words(line) for line in text.splitlines() if re.search(rb"[\w\x80-\xff]", line))


def is_reformatted(old: bytes, new: bytes) -> bool:
    return b"\0" not in old and _words(old) == _words(new)


def are_kept(before: bytes, own: bytes, now: bytes) -> bool:
    """Tell whether an author's change from `before` to `own` is still in the file."""
    if now == before or b"\0" in own:
        return now == own
    old, mine, new = _lines(before), _lines(own), _lines(now)
    if old == mine:  # It changed only signs or the order of lines.
        return is_reformatted(own, now) or not is_reformatted(before, now)
    old_words, new_words = _words(before), _words(now)

    def is_there(line: bytes) -> bool:
        """A formatter may have wrapped it anew."""
        return new[line] > old[line] or new_words.count(line) > old_words.count(line)

    came_back = (line for line in old - mine if new[line] >= old[line])
    return all(map(is_there, mine - old)) and (bool(mine - old) or not any(came_back))
