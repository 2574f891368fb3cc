"""Reads git's conflict markers, and finds their lines in each side's version."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.models.wording import printable

_LONGEST_EXCERPT = 200


class Span(NamedTuple):
    """Some lines of a file, counted from 1. Where they were deleted, it is the line before."""

    first: int
    last: int
    text: bytes

    def meets(self, other: "Span") -> bool:
        return self.first <= other.last and other.first <= self.last


class Hunk(NamedTuple):
    ours: Span
    theirs: Span


def excerpt(spans: Iterable[Span]) -> str:
    """Give the start of one side's conflicting lines."""
    joined = b"\n...\n".join(span.text for span in spans if span.text)
    text = printable(joined.decode(errors="replace"))
    return text[:_LONGEST_EXCERPT] + ("..." if text[_LONGEST_EXCERPT:] else "")


class _Version:
    """One side's lines, and the merged lines so far with that side's taken in each conflict."""

    def __init__(self, text: bytes) -> None:
        self._lines, self.merged = _split(text), list[bytes]()
        self._shift = 0
        """How far the other side's clean changes have moved the lines."""
        self._places: dict[bytes, list[int]] = {}
        for number, line in enumerate(self._lines):
            self._places.setdefault(line, []).append(number)

    def starts(self, block: Sequence[bytes]) -> list[int]:
        places = self._places.get(block[0], ()) if block else range(len(self._lines) + 1)
        return [at for at in places if self._lines[at : at + len(block)] == block]

    def take(self, block: Sequence[bytes]) -> Span:
        """Find where a conflict's lines are: after the same line, and as near as can be."""
        expected = len(self.merged) + self._shift

        def doubt(at: int) -> tuple[bool, int]:
            return self._lines[at - 1 : at] != self.merged[-1:], abs(at - expected)

        start = min(self.starts(block), key=doubt, default=expected)
        self._shift = start - len(self.merged)
        self.merged += block
        first = start + 1 if block else max(start, 1)
        return Span(first, max(first, start + len(block)), b"\n".join(block))


def _split(text: bytes) -> list[bytes]:
    """Split lines as git does, for which a lone carriage return ends none."""
    return re.split(rb"\r?\n", text.removesuffix(b"\n").removesuffix(b"\r")) if text else []


def hunks_of(marked: bytes, ours: bytes, theirs: bytes, label: str) -> list[Hunk]:
    """Find the conflicts whose first marker has our label."""
    sides, hunks, rest = (_Version(ours), _Version(theirs)), [], iter(_split(marked))
    for line in rest:
        if not (opening := re.match(b"(<+) " + label.encode(), line)):
            for side in sides:
                side.merged.append(line)
            continue
        size, body = len(opening[1]), []
        while not (line := next(rest, b">" * size + b" ")).startswith(b">" * size + b" "):
            body.append(line)
        # A heading's underline looks like the middle marker.
        halves = [(body[:at], body[at + 1 :]) for at, e in enumerate(body) if e == b"=" * size]
        fitting = (each for each in halves if all(map(_Version.starts, sides, each)))
        hunks.append(Hunk(*map(_Version.take, sides, next(fitting, (body, [])))))
    return hunks
