"""`ama hook settings`: what to paste into a client's settings to turn the hook on."""

import json
import math
import os
import shlex
import sys
from collections.abc import Sequence

from agent_mail_adapter.coding_clients import CLIENTS, launcher
from agent_mail_adapter.coding_clients.parts import hook_entry, shell_line, shell_of
from agent_mail_adapter.console.caller import with_environment
from agent_mail_adapter.console.command import Command
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import repository_at
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.hooks.command import HookRequest, parser
from agent_mail_adapter.hooks.firing import unchecked
from agent_mail_adapter.models.outcome import Verdict, ok

_CLIENT_PATIENCE_SECONDS = 10


def command_line(name: str, words: Sequence[str], home: str | None) -> str:
    """Quote the hook's command. Where the shell allows it, an `ama` that does not run denies."""
    client = CLIENTS[name]
    line = shell_line(client, words, home)
    last_resort = client.denial(unchecked("ama did not run."))
    return f"{line} || echo {shlex.quote(last_resort)}" if shell_of(client) == "sh" else line


def _hook_command(call: Call, request: HookRequest) -> str:
    """Spell out the whole command, as a client's PATH and variables need not be this shell's."""
    is_script = os.path.basename(sys.argv[0]) in ("ama", "ama.exe")
    module = [sys.executable, *launcher.AS_MODULE]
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
    hook = {**hook_entry(client, _hook_command(call, request), seconds), **client.failing_closed}
    entry = {"matcher": f"^({'|'.join(client.edit_tools)})$", "hooks": [hook]}
    print(json.dumps({"hooks": {client.event_name("before"): [entry]}}, indent=2), flush=True)
    approval = f", then {client.approval_step}" if client.approval_step else ""
    return ok(f"Merge these settings into {client.project_settings}{approval}.")


def main(command: Command, arguments: Sequence[str]) -> int:
    operation = Operation(command.name, HookRequest, print_settings)
    line = parser(command)
    try:
        given = line.fields(arguments)
        # Every agent that opens the project reads the settings, so a name is never inherited.
        receipt = execute(
            operation, with_environment(given) | {"agent": given.get("agent")}, names=line.names
        )
    except Verdict as usage_error:
        receipt = record(command.name, usage_error)
    return show(receipt, arguments, sys.stderr)


COMMAND = Command(
    "hook settings",
    "Print the settings that turn the edit hook on in a client.",
    "ama hook settings --client claude --require unclaimed",
    parser,
    main,
)
