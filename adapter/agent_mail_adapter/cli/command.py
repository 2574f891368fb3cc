"""One command of a program."""

from typing import NamedTuple


class Command(NamedTuple):
    name: str
    module: str
    """Under `agent_mail_adapter`, with `parser(command)` and `main(command, arguments)`."""
    summary: str
    example: str
