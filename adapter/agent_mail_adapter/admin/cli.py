"""Runs one admin operation from the command line."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any, cast

from agent_mail_adapter.admin.grants import TOKEN_PREFIX
from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.caller import with_caller
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show, wants_json
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Verdict, invalid, refused
from agent_mail_adapter.state.repository import Repository


def parser(command: Command) -> Parser:
    built = Parser(f"ama-admin {command.name}", command.summary, command.example)
    built.add_model(OPERATIONS[command.name].request)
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
    if "grant" in operation.request.model_fields and "grant" not in fields:
        fields["grant"], line.names["grant"] = os.environ.get("AMA_GRANT"), "$AMA_GRANT"
    if command.name.endswith("setup") and "project" not in fields:
        fields["project"] = _repository_here()
    receipt = execute(operation, fields)
    if command.name != "setup" or wants_json(arguments, sys.stdout):
        return show(receipt, arguments)

    from agent_mail_adapter.admin.setup.display import display

    display(receipt, sys.stdout)
    return receipt.outcome.exit_status


def _repository_here() -> str:
    repository = Repository(os.getcwd())
    if repository.common_dir is None:
        raise refused(
            "not_a_repository",
            f"{repository.top} is in no git repository; run this in one, or give --project.",
        )
    return repository.top
