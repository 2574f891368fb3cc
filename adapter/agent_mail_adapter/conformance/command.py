"""`ama conformance`: which guarantees hold on the user's own server or `am`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.conformance.run import ConformanceRequest
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute

_TARGET = "conformance.run:ConformanceRequest:conformance"
# Each of these could lead the checks into a real project or database.
_NOT_OFFERED = ("project", "agent", "database", "project_key", "prefix", "idle_seconds")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ConformanceRequest, omit=_NOT_OFFERED)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    fields = parser(command).fields(arguments)
    operation = Operation(command.name, _TARGET, "write", command.summary, command.example)
    with TemporaryDirectory(prefix="ama-conformance-", ignore_cleanup_errors=True) as folder:
        project = Path(folder, "project").resolve()
        project.mkdir()
        receipt = execute(operation, fields | {"project": project})
    return show(receipt, arguments)
