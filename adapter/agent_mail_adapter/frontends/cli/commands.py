"""The commands of `ama`: every operation, and those whose output is not one receipt."""

from typing import NamedTuple

from agent_mail_adapter.operations.table import OPERATIONS, Operation


class Command(NamedTuple):
    name: str
    module: str
    """Under `agent_mail_adapter`, with `parser(command)` and `main(command, arguments)`."""
    summary: str
    example: str


_OPERATION = "frontends.cli.operation"

_OWN_OUTPUT = (
    Command(
        "run",
        "frontends.running.command",
        "Reserve paths, run a command while the lease lasts, and release what was reserved.",
        "ama run --path 'src/**' --ttl 10m --exclusive --reason bd-42 -- make format",
    ),
    Command(
        "hook",
        "frontends.hooks.command",
        "Block an agent's edit of a reserved file, as a client's hook; fails closed.",
        "ama hook --client claude --require unclaimed < event.json",
    ),
    Command(
        "hook settings",
        "frontends.hooks.settings",
        "Print the settings that turn the edit hook on in a client.",
        "ama hook settings --client claude --require unclaimed",
    ),
    Command(
        "audit export",
        "frontends.cli.export",
        "Write journal entries as JSON Lines.",
        "ama audit export --since 24h > night.jsonl",
    ),
    Command(
        "audit report",
        "frontends.report.command",
        "Write one self-contained HTML timeline of the journal.",
        "ama audit report --since 24h --output night.html",
    ),
    Command(
        "serve",
        "frontends.mcp_server.command",
        "Serve the coordination tools over MCP on standard input and output.",
        "ama serve --project /srv/shop --agent BlueLake",
    ),
    Command(
        "completion",
        "frontends.cli.completion",
        "Print a completion script for bash, zsh or fish.",
        "ama completion bash",
    ),
    Command(
        "guard",
        "guard.command",
        "Check a commit or a push from a git hook; fails closed.",
        "ama guard commit --project /srv/shop",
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
    module = "frontends.cli.wait" if operation.name.startswith("wait ") else _OPERATION
    return Command(operation.name, module, operation.summary, operation.example)


COMMANDS = {name: _command(row) for name, row in OPERATIONS.items()}
COMMANDS |= {command.name: command for command in _OWN_OUTPUT}
