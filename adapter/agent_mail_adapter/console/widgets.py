"""Text and tables for a terminal. All text goes through `text`, so none of it is markup."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise, product, zip_longest
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text

from agent_mail_adapter.models.clock import with_local_times
from agent_mail_adapter.models.wording import printable

_GAP = "  "
_WORD = r"[^ \n]+"
_PART_OF_PATH = r"/*[^ \n/]+/*|/+"
_NARROWEST = 16
"""No column is wrapped to less."""


def console(stream: TextIO) -> Console:
    return Console(file=stream, highlight=False)


def text(value: object, style: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, datetime):
        value = value.astimezone().strftime("%b %d %H:%M:%S")
    elif isinstance(value, tuple):
        value = ", ".join(map(str, value))
    return Text(printable("" if value is None else str(value)).expandtabs(), style)


def sentence(words: str, style: str = "") -> Text:
    """Show the adapter's own words, with their times in the local zone."""
    return text(with_local_times(words), style)


def _widest(cells: Iterable[Text], piece: str) -> int:
    return max((cell_len(p) for cell in cells for p in re.findall(piece, cell.plain)), default=0)


def _wrapped(cell: Text, width: int) -> list[Text]:
    """Break a text at spaces, and a path that needs more than a line after a slash."""
    lines = []
    for line in cell.split(allow_blank=True):
        plain, starts = line.plain, [0]
        for word in re.finditer(_WORD, plain):
            unit = _WORD if cell_len(word[0]) <= width else _PART_OF_PATH
            for piece in re.compile(unit).finditer(plain, *word.span()):
                if piece.start() > starts[-1] and cell_len(plain[starts[-1] : piece.end()]) > width:
                    starts.append(piece.start())
        lines += [line[start:end] for start, end in pairwise([*starts, len(plain)])]
    for line in lines:
        line.rstrip()
    return lines


class Table:
    """A table that breaks no word. Columns that cannot fit become lines below each row."""

    def __init__(
        self,
        title: str,
        columns: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        ends_in_note: bool = False,
    ) -> None:
        """With `ends_in_note`, the last column goes below the rows before any cell is wrapped."""
        self._ends_in_note = ends_in_note
        self.title, self.columns = title, [text(column, "bold") for column in columns]
        self.rows = [list(map(text, row)) for row in rows]

    def _widths(self, room: int) -> list[int]:
        """Give the widths of as many columns as fit, narrowing the widest first."""
        columns = list(zip(self.columns, *self.rows, strict=True))
        whole = [_widest(column, r".+") for column in columns]
        if self._ends_in_note and sum(whole) + len(_GAP) * (len(whole) - 1) > room:
            columns.pop()
        words, parts = (
            [max(_widest(column, piece), _NARROWEST) for column in columns]
            for piece in (_WORD, _PART_OF_PATH)
        )
        for count, least in product(range(len(columns), 0, -1), (words, parts)):
            free = room - len(_GAP) * (count - 1)
            widths = [min(width, room) for width in whole[:count]]
            if sum(map(min, widths, least)) <= free:
                while sum(widths) > free:
                    spare = (at for at, width in enumerate(widths) if width > least[at])
                    widths[max(spare, key=widths.__getitem__)] -= 1
                return widths
        return [room]

    def __rich_console__(self, _: Console, options: ConsoleOptions) -> Iterator[Text]:
        widths = self._widths(room := options.max_width)
        count = len(widths)
        yield text(self.title, "bold")
        if any(self.columns):
            yield from _lines(self.columns[:count], widths)
            yield text("─" * (sum(widths) + len(_GAP) * (count - 1)), "dim")
        for row in self.rows:
            yield from _lines(row[:count], widths)
            for column, cell in zip(self.columns[count:], row[count:], strict=True):
                label = text(f"{column}: " if column else "", "dim")
                yield from _lines([Text(), label + cell], [0, room - len(_GAP)]) if cell else ()


def _lines(row: Sequence[Text], widths: Sequence[int]) -> Iterator[Text]:
    for parts in zip_longest(*map(_wrapped, row, widths), fillvalue=Text()):
        padded = (p + " " * (width - p.cell_len) for p, width in zip(parts, widths, strict=True))
        line = Text(_GAP).join(padded)
        line.rstrip()
        yield line
