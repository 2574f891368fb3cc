"""`ama-admin completion`."""

from collections.abc import Sequence

from agent_mail_adapter.admin.command import COMMANDS
from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.commands import completion


def parser(command: Command) -> Parser:
    return completion.parser(command, "ama-admin")


def main(command: Command, arguments: Sequence[str]) -> int:
    return completion.main(command, arguments, "ama-admin", COMMANDS)
