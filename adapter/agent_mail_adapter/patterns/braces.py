"""Expanding `{a,b}`. As in a shell, braces without a partner or a comma are plain text."""

import re

from .errors import PatternError

_MARKS = re.compile(r"\\.|[{},]")


def expand_braces(text: str, limit: int) -> list[str]:
    """Every alternative in order. No list longer than `limit` is ever built."""
    finished: list[str] = []  # the innermost open group's alternatives before its last comma
    current = [""]
    enclosing: list[tuple[list[str], list[str]]] = []
    start = 0
    for position in _group_marks(text):
        current = [stem + text[start:position] for stem in current]
        start = position + 1
        if text[position] == "{":
            enclosing.append((finished, current))
            finished, current = [], [""]
            continue
        finished += current
        if len(finished) * len(enclosing[-1][1]) > limit:
            raise PatternError(f"its braces expand to more than {limit} patterns")
        if text[position] == ",":
            current = [""]
        else:
            alternatives = finished
            finished, stems = enclosing.pop()
            current = [stem + ending for stem in stems for ending in alternatives]
    return [stem + text[start:] for stem in current]


def _group_marks(text: str) -> list[int]:
    """The positions of the braces and commas that form groups."""
    marks: list[int] = []
    unclosed: list[list[int]] = []
    for mark in _MARKS.finditer(text):
        if mark[0] == "{":
            unclosed.append([mark.start()])
        elif unclosed and mark[0] == ",":
            unclosed[-1].append(mark.start())
        elif unclosed and mark[0] == "}":
            group = unclosed.pop()
            if len(group) > 1:
                marks += [*group, mark.start()]
    return sorted(marks)
