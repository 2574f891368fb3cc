"""The command line of `ama-admin`."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn, cast

from agent_mail_adapter.admin import PAGE
from agent_mail_adapter.admin.grants import TOKEN_PREFIX
from agent_mail_adapter.admin.plan import SET_OUT
from agent_mail_adapter.admin.setup.report import display
from agent_mail_adapter.admin.table import GRANT_SETUP, OPERATIONS, SETUP
from agent_mail_adapter.cli import completion
from agent_mail_adapter.cli.main import run_process
from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show, wants_json
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Verdict, invalid, refused
from agent_mail_adapter.state.repository import Repository


def _parser(command: Command) -> Parser:
    built = Parser(f"ama-admin {command.name}", command.summary, command.example)
    built.add_model(OPERATIONS[command.name].request)
    return built


def _run(command: Command, arguments: Sequence[str]) -> int:
    operation, line = OPERATIONS[command.name], _parser(command)
    try:
        fields = with_caller(line.fields(arguments))
    except Verdict as usage:  # It quotes the words, and a misplaced grant must not be journaled.
        cause = re.sub(
            rf"{TOKEN_PREFIX}\w+", "[grant]", cast(Any, usage.fields["errors"])[0]["cause"]
        )
        raise invalid("arguments", cause) from None
    if "grant" in operation.request.model_fields and "grant" not in fields:
        fields["grant"], line.names["grant"] = os.environ.get("AMA_GRANT") or None, "$AMA_GRANT"
    if operation in (SETUP, GRANT_SETUP) and "project" not in fields:
        fields["project"] = Repository(os.getcwd()).top if fields.get("all") else _repository_here()
    receipt = execute(operation, fields, names=line.names)
    as_json = wants_json(arguments, sys.stdout)
    if not (as_json or fields.get("yes") or fields.get("grant")):  # They have just read the plan.
        rest = tuple(note for note in receipt.observed if not note.startswith(SET_OUT))
        receipt = receipt.model_copy(update={"observed": rest})
    if operation is not SETUP or as_json:
        return show(receipt, arguments)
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


COMMANDS = {
    name: Command(name, row.summary, row.example, _parser, _run) for name, row in OPERATIONS.items()
}
COMMANDS["completion"] = completion.command_for("ama-admin", COMMANDS)


def main() -> NoReturn:
    run_process("ama-admin", PAGE, COMMANDS)


if __name__ == "__main__":
    main()
