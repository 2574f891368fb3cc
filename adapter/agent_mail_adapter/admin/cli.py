"""Runs one admin operation from the command line."""

import os
import re
from collections.abc import Sequence
from typing import Any, cast

from agent_mail_adapter.admin.grants import TOKEN_PREFIX
from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.caller import with_caller
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Verdict, invalid


def parser(command: Command) -> Parser:
    built = Parser(f"ama-admin {command.name}", command.summary, command.example)
    built.add_model(OPERATIONS[command.name].load()[0])
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    operation, line = OPERATIONS[command.name], parser(command)
    try:
        fields = with_caller(line.fields(arguments))
    except Verdict as usage:  # It quotes the words, and a misplaced grant must not be journaled.
        cause = re.sub(
            rf"{TOKEN_PREFIX}\w+", "[grant]", cast(Any, usage.fields["errors"])[0]["cause"]
        )
        raise invalid("arguments", cause) from None
    if "grant" in operation.load()[0].model_fields and "grant" not in fields:
        fields["grant"], line.names["grant"] = os.environ.get("AMA_GRANT"), "$AMA_GRANT"
    return show(execute(operation, fields), arguments)
