"""The command of an operation: its options, and running it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from agent_mail_adapter.console.caller import keeping_name, with_caller
from agent_mail_adapter.console.command import Command, Parser, read_request
from agent_mail_adapter.console.output import show, show_progress
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, invalid
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.state.repository import same_folder


def command_for(operation: Operation[Any]) -> Command:
    """Build the command that runs an operation."""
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
        built.add_model(operation.request, agent=operation.agent_role)
    if operation.is_watchable:
        built.add_argument("--watch", action="store_true", help="Keep a live board until Ctrl-C.")
        built.add_argument("--line", action="store_true", help="Print one line for a status line.")
    return built


def _main(operation: Operation[Any], command: Command, arguments: Sequence[str]) -> int:
    line = _parser(operation, command)
    try:
        fields = _fields(operation, line, arguments)
    except Verdict as objection:
        receipt = record(
            operation.name, objection, names=line.names, reads_journal=operation.reads_journal
        )
        return show(receipt, arguments)
    if fields.pop("line", False):
        from agent_mail_adapter.cli.status_line import show_line

        return show_line(fields.get("project"), fields.get("agent"))
    call = partial(execute, operation, fields, names=line.names)
    if fields.pop("watch", False):
        from agent_mail_adapter.cli.board import watch

        return watch(lambda is_news: call(is_news=is_news), arguments)
    if fields.keys() & {"for_seconds", "wait_seconds"}:
        show_progress()
    may_rename = operation.name in ("register", "reserve", "coordinate")
    return show(keeping_name(fields, call) if may_rename else call(), arguments)


def _fields(operation: Operation[Any], line: Parser, arguments: Sequence[str]) -> dict[str, Any]:
    fields = line.fields(arguments)
    if fields.get("line") and (others := fields.keys() - {"line", "project", "agent"}):
        raise invalid("line", f"does not go with {line.names.get(min(others), min(others))}")
    if operation.is_given_as_file:
        request = read_request(fields.pop("file"))
        for name in request.keys() - fields.keys():  # The file has the schema's names.
            line.names.pop(name, None)
        fields = _merged(request, fields)
    return with_caller(fields, operation.agent_role)


def _merged(request: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Join a file's request and the options, which must agree on the project and the agent."""
    project, agent = (str(request.get(name, options.get(name))) for name in ("project", "agent"))
    if not same_folder(project, options.get("project", project)):
        raise invalid("project", "differs from the project in the file")
    if not same_name(agent, options.get("agent", agent)):
        raise invalid("agent", "differs from the agent in the file")
    return request | options
