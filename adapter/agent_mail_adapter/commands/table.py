"""The commands of `ama`: every operation, and those whose output is not one receipt."""

from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.hooks import table as hooks
from agent_mail_adapter.table import OPERATIONS

_OPERATION = "cli.operation"

_OWN_OUTPUT = (
    Command(
        "run",
        "cli.run",
        "Reserve paths, run a command while the reservation lasts, and release what was reserved.",
        "ama run --path 'src/**' --ttl 10m --exclusive --reason bd-42 -- make format",
    ),
    *hooks.ROWS,
    Command(
        "audit export",
        "cli.export",
        "Write journal entries as JSON Lines.",
        "ama audit export --since 24h > night.jsonl",
    ),
    Command(
        "audit report",
        "cli.report",
        "Write one self-contained HTML timeline of the journal.",
        "ama audit report --since 24h --output night.html",
    ),
    Command(
        "serve",
        "serve.command",
        "Serve the coordination tools over MCP on standard input and output.",
        "ama serve --project /srv/shop --agent BlueLake",
    ),
    Command(
        "resident start",
        "commands.resident",
        "Start a warm process that makes commands and hooks start at once.",
        "ama resident start --always",
    ),
    Command(
        "resident stop", "commands.resident", "Stop that process for good.", "ama resident stop"
    ),
    Command("resident status", "commands.resident", "Show whether it runs.", "ama resident status"),
    Command(
        "completion",
        "commands.completion",
        "Print a completion script for bash, zsh or fish.",
        "ama completion bash",
    ),
    Command(
        "conformance",
        "conformance.command",
        "Check which guarantees hold on your own server or `am`, in a scratch project.",
        "ama conformance --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
    ),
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
