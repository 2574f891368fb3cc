"""`ama hook settings`: what to paste into a client's settings to turn the hook on."""

import json
import math
import os
import sys
from collections.abc import Sequence

from agent_mail_adapter.cli.arguments import with_environment
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.engine.site import repository_at
from agent_mail_adapter.hooks.clients import CLIENTS
from agent_mail_adapter.hooks.command import parser
from agent_mail_adapter.hooks.judge import HookRequest
from agent_mail_adapter.hooks.shells import command_line
from agent_mail_adapter.models.outcome import Verdict, ok

_TARGET = "hooks.settings:HookRequest:print_settings"
_CLIENT_PATIENCE_SECONDS = 10


def _command_line(call: Call, request: HookRequest) -> str:
    """Absolute throughout, because a client's PATH and variables need not be this shell's."""
    is_script = os.path.basename(sys.argv[0]) in ("ama", "ama.exe")
    module = [sys.executable, "-P", "-m", "agent_mail_adapter"]
    words = [os.path.abspath(sys.argv[0])] if is_script else module
    words += ["hook", "--client", request.client, "--require", request.require]
    words += ["--project", repository_at(request.project).main]
    words += ["--agent", request.agent] if request.agent else []
    if "timeout_seconds" in request.model_fields_set:
        words += ["--timeout", f"{request.timeout_seconds:g}"]
    return command_line(request.client, words, call.home if os.environ.get("AMA_HOME") else None)


def print_settings(call: Call, request: HookRequest) -> Verdict:
    client = CLIENTS[request.client]
    seconds = math.ceil(request.timeout_seconds) + _CLIENT_PATIENCE_SECONDS
    hook = {
        "type": "command",
        "command": _command_line(call, request),
        "timeout": seconds * client.timeout_units_per_second,
        **dict(client.more_settings),
    }
    entry = {"matcher": f"^({'|'.join(client.tools)})$", "hooks": [hook]}
    print(json.dumps({"hooks": {client.event: [entry]}}, indent=2), flush=True)
    approval = f", then {client.last_step}" if client.last_step else ""
    return ok(f"Merge these settings into {client.settings_file}{approval}.")


def main(command: Command, arguments: Sequence[str]) -> int:
    operation = Operation(command.name, _TARGET, "read", command.summary, command.example)
    try:
        given = parser(command).fields(arguments)
        # Every agent that opens the project reads the settings, so a name is never inherited.
        receipt = execute(operation, with_environment(given) | {"agent": given.get("agent")})
    except Verdict as usage_error:
        receipt = record(command.name, usage_error)
    return show(receipt, arguments, sys.stderr)
