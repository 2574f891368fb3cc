"""Compares versions of a file by their words, so that formatting does not count."""

import re
import zlib
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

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


def is_rewrapped_in(text: bytes, other: bytes) -> bool:
    """Tell whether a text has each line of another, on lines that have no further words."""
    words = _words(other)
    fitting = _words(b"\n".join(line for line in text.splitlines() if _words(line) in words))
    return bool(lines := _lines(other)) and all(line in fitting for line in lines)


def added(old: bytes, new: bytes) -> set[int]:
    """Give a checksum for each line that a version has gained."""
    return set(map(zlib.crc32, _lines(new) - _lines(old)))


class Diff(NamedTuple):
    """An author's change to a file."""

    before: bytes
    after: bytes
    not_own: Collection[int] = ()
    """The lines that others `added` between the author's edits."""

    def _gained(self) -> list[bytes]:
        gained = _lines(self.after) - _lines(self.before)
        return [line for line in gained if zlib.crc32(line) not in self.not_own]

    def is_kept_in(self, now: bytes) -> bool:
        """Tell whether all of the change is still there."""
        before, own = self.before, self.after
        if b"\0" in own or now.splitlines() == before.splitlines():
            return now.splitlines() == own.splitlines()
        old, mine, new = _lines(before), _lines(own), _lines(now)
        if old == mine:  # It changed only signs or the order of lines.
            replaced = set(before.splitlines()) - set(own.splitlines())
            is_undone = bool(replaced) and replaced <= set(now.splitlines())
            return not is_undone and (is_reformatted(own, now) or not is_reformatted(before, now))
        if not (gained := self._gained()):
            return not any(new[line] >= old[line] for line in old - mine)
        return not self._missing(gained, now)

    def _missing(self, gained: list[bytes], now: bytes) -> int:
        """Count the gained lines that are gone. Of very many, a sample stands for the rest."""
        old, new = _lines(self.before), _lines(now)
        # A formatter may have wrapped these anew.
        changed = [line for line in gained if new[line] <= old[line]]
        old_words, new_words = _words(self.before), _words(now)
        sample = changed[:: len(changed) // _MOST_SEARCHES + 1]
        gone = sum(new_words.count(line) <= old_words.count(line) for line in sample)
        return gone and gone * len(changed) // len(sample)

    def extent_of_loss(self, now: bytes) -> str:
        """Say how much is gone, unless the file is binary."""
        gained = self._gained()
        return "" if b"\0" in self.after else f"{self._missing(gained, now)} of {len(gained)} lines"

    def lines_left_in(self, now: bytes) -> int:
        gained = self._gained()
        return len(gained) - self._missing(gained, now)

    def is_shown_by(self, other: bytes) -> bool:
        """Tell whether a version that need not stem from the author's has the change."""
        is_same = other.splitlines() == self.after.splitlines()
        return is_same or (bool(self._gained()) and self.is_kept_in(other))
