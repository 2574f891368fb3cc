"""`ama-admin completion`."""

from collections.abc import Sequence

from agent_mail_adapter.admin.command import COMMANDS
from agent_mail_adapter.frontends.cli import completion
from agent_mail_adapter.frontends.cli.arguments import Parser
from agent_mail_adapter.frontends.cli.commands import Command


def parser(command: Command) -> Parser:
    return completion.parser(command, "ama-admin")


def main(command: Command, arguments: Sequence[str]) -> int:
    return completion.main(command, arguments, "ama-admin", COMMANDS)
