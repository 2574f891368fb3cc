"""The command line of `ama serve`. Standard output is the protocol's, so receipts go elsewhere."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.console.caller import with_environment
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import record, validated
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.serve.idle import serve_if_idle, set_up_worktree
from agent_mail_adapter.serve.offer import (
    ServerOptions,
    default_tools,
    email_tools,
    offered,
    optional_tools,
)


def parser(command: Command) -> Parser:
    summary = (
        f"{command.summary}\nWith no project it serves the set-up worktree that it starts in, and "
        "elsewhere offers no tools.\nWith an agent, it acts only under that name. --timeout limits "
        f"each call.\n\ndefault tools:\n  {' '.join(default_tools())}"
    )
    built = Parser(f"ama {command.name}", summary, command.example)
    for flag, names, text in (
        ("--tools", optional_tools(), "Tools to offer besides the default ones"),
        ("--email-tools", email_tools(), "Hosted email tools to offer"),
    ):
        text = f"{text}: {', '.join(names) or 'none'}."
        built.add_argument(flag, nargs="+", action="extend", metavar="NAME", help=text)
    built.add_model(Request)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    try:
        fields = line.fields(arguments)
        operations = offered(fields.pop("tools", ()), fields.pop("email_tools", ()))
        if "project" not in fields and serve_if_idle():
            return 0
        verdict = _serve(operations, fields)
    except Verdict as usage_error:
        verdict = usage_error
    return show(record(command.name, verdict, names=line.names), arguments, sys.stderr)


def _serve(operations: Sequence[Operation[Any]], fields: Mapping[str, Any]) -> Verdict:
    filled = with_environment(fields)
    has_project = "project" in filled
    if not has_project and (worktree := set_up_worktree()):
        filled["project"] = worktree
    request = validated(Request, filled)
    fixed = request.model_dump(exclude_unset=True)
    by_session = "agent" not in fields and set_up_worktree(request.project) is not None
    if by_session:
        fixed.pop("agent", None)  # The client's AGENT_NAME is not that of its sub-agents.

    from agent_mail_adapter.serve.server import ToolServer  # The SDK is slow to load.

    if sys.stdin.isatty():
        print("Waiting for an MCP client on standard input; Ctrl-C ends it.", file=sys.stderr)
    with suppress(KeyboardInterrupt):
        ToolServer(operations, ServerOptions(fixed, by_session, is_brief=not has_project)).serve()
    return ok(
        "The MCP server ended. Its reservations stay until they are released or expire.",
        project=request.project,
        agent=request.agent,
    )


COMMAND = Command(
    "serve",
    "Serve the coordination tools over MCP on standard input and output.",
    "ama serve --project /srv/shop --agent BlueLake",
    parser,
    main,
)
