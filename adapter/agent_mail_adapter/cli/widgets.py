"""Text and tables for a terminal. All text goes through `text`, so none of it is markup."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from agent_mail_adapter.models.wording import printable


def console(stream: TextIO) -> Console:
    return Console(file=stream, highlight=False)


def text(value: object, style: str = "") -> Text:
    if isinstance(value, datetime):
        value = value.astimezone().strftime("%b %d %H:%M:%S")
    elif isinstance(value, tuple):
        value = ", ".join(map(str, value))
    return Text(printable("" if value is None else str(value)), style)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    built = Table(
        title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, show_edge=False
    )
    for column in columns:
        built.add_column(column, overflow="fold")
    for row in rows:
        built.add_row(*map(text, row))
    return built
