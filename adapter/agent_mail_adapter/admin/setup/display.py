"""Set-up's receipt as a person reads it: what was done, what was seen, and what remains."""

from collections.abc import Iterable
from typing import TextIO

from rich.text import Text

from agent_mail_adapter.admin.terminal import shortened, wrapped
from agent_mail_adapter.console.render import headline
from agent_mail_adapter.console.widgets import Table, console, text
from agent_mail_adapter.models.receipt import Receipt

_STYLES = {"passed": "green", "failed": "bold red", "unknown": "yellow"}
_STEPS = ("trust", "restart", "guard")
"""Checks that are only there for their remedy."""


def display(receipt: Receipt, stream: TextIO, *, was_asked: bool) -> None:
    """Show the receipt. A person who `was_asked` has just read the plan."""
    screen = console(stream)
    screen.print(headline(receipt.model_copy(update={"summary": shortened(receipt.summary)})))

    def section(title: str, rows: Iterable[tuple[Text, str]]) -> None:
        if listed := list(rows):
            screen.line()
            screen.print(Table(title, ("", ""), ((a, shortened(b)) for a, b in listed)))

    notes = list(receipt.observed)
    for opening, title in (("It would ", "It would"), ("It set out to ", "It set out to")):
        own = [note for note in notes if note.startswith(opening)]
        if not (was_asked and title == "It set out to"):
            section(title, ((text("-"), note.removeprefix(opening)) for note in own))
        notes = [note for note in notes if note not in own]
    notes += [f"Not observed: {note}" for note in receipt.not_observed]
    section("Notes", ((text("-"), note) for note in notes))
    checks = (check for check in receipt.checks if check.name not in _STEPS)
    section("Checks", ((text(c.name, _STYLES[c.result]), c.detail) for c in checks))
    if remedies := dict.fromkeys(check.remedy for check in receipt.checks if check.remedy):
        screen.print(text("\nWhat remains for you", "bold"))
    for number, remedy in enumerate(remedies, 1):
        screen.print(text(wrapped(f"  {number}. {remedy}", screen.width)), soft_wrap=True)
