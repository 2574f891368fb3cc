"""`ama conformance`: which guarantees hold on the user's own server or `am`."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_mail_adapter.conformance.run import ConformanceRequest, conformance
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute

# Each of these could lead the checks into a real project or database.
_NOT_OFFERED = ("project", "agent", "database", "project_key", "prefix", "idle_seconds")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ConformanceRequest, omit=_NOT_OFFERED)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    fields = line.fields(arguments)
    operation = Operation(command.name, ConformanceRequest, conformance)
    with TemporaryDirectory(prefix="ama-conformance-", ignore_cleanup_errors=True) as folder:
        project = Path(folder, "project").resolve()
        project.mkdir()
        receipt = execute(operation, fields | {"project": project}, names=line.names)
    return show(receipt, arguments)


COMMAND = Command(
    "conformance",
    "Check which guarantees hold on your own server or `am`, in a scratch project.",
    "ama conformance --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
    parser,
    main,
)
