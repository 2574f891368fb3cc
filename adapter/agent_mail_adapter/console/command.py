"""The declaration of one command of a program."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from agent_mail_adapter.console.arguments import Parser


class Command(NamedTuple):
    name: str
    summary: str
    example: str
    parser: Callable[["Command"], Parser]
    main: Callable[["Command", Sequence[str]], int]
    """Runs the words after the name, and returns the exit status."""
    reads_journal: bool = False
    """As in `Operation`: even a usage error begins no journal."""
