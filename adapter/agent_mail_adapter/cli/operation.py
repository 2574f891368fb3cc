"""Runs one row of the operation table from the command line."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from agent_mail_adapter.cli.arguments import Parser, read_request
from agent_mail_adapter.cli.caller import with_caller
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.state.repository import same_folder


def command_for(operation: Operation[Any]) -> Command:
    return Command(
        operation.name,
        operation.summary,
        operation.example,
        partial(_parser, operation),
        partial(_main, operation),
        operation.reads_journal,
    )


def _parser(operation: Operation[Any], command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    if operation.is_given_as_file:
        built.add_argument(
            "--file", metavar="F", required=True, help="The JSON request, or - for standard input."
        )
        built.add_model(Request)
    else:
        built.add_model(operation.request)
    if operation.is_watchable:
        built.add_argument("--watch", action="store_true", help="Keep a live board until Ctrl-C.")
    return built


def _main(operation: Operation[Any], command: Command, arguments: Sequence[str]) -> int:
    line = _parser(operation, command)
    fields = line.fields(arguments)
    if operation.is_given_as_file:
        request = read_request(fields.pop("file"))
        for name in request.keys() - fields.keys():  # The file has the schema's names.
            line.names.pop(name, None)
        fields = _merged(request, fields)
    fields = with_caller(fields, operation.request)
    if fields.pop("watch", False):
        from agent_mail_adapter.cli.board import watch

        return watch(fields, arguments)
    if fields.keys() & {"for_seconds", "wait_seconds"}:
        from agent_mail_adapter.cli import progress

        progress.show_on_a_terminal()
    return show(execute(operation, fields), arguments)


def _merged(request: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    project, agent = (str(request.get(name, options.get(name))) for name in ("project", "agent"))
    if not same_folder(project, options.get("project", project)):
        raise invalid("project", "differs from the project in the file")
    if agent.lower() != options.get("agent", agent).lower():
        raise invalid("agent", "differs from the agent in the file")
    return request | options
