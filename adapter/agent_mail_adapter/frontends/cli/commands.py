"""The commands of `ama`: every operation, and those whose output is not one receipt."""

from typing import NamedTuple

from agent_mail_adapter.operations.table import OPERATIONS, Operation


class Command(NamedTuple):
    name: str
    module: str
    """Under `agent_mail_adapter`, with `parser(command)` and `main(command, arguments)`."""
    summary: str
    example: str


_OPERATION = "frontends.cli.operation"

_OWN_OUTPUT = (
    Command(
        "demo",
        "sandbox.demo",
        "Play two agents through a conflict and an acknowledgement on a throwaway real server.",
        "ama demo",
    ),
    Command(
        "sandbox",
        "sandbox.foreground",
        "Keep a throwaway real server in the foreground, for trying things by hand.",
        "ama sandbox",
    ),
)


def _command(operation: Operation) -> Command:
    return Command(operation.name, _OPERATION, operation.summary, operation.example)


COMMANDS = {name: _command(row) for name, row in OPERATIONS.items()}
COMMANDS |= {command.name: command for command in _OWN_OUTPUT}
