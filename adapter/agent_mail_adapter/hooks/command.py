"""One firing of the hook, from its command line and its event to a journaled receipt."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.caller import with_environment
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.engine.site import repository_at, site_of
from agent_mail_adapter.hooks.events import edits_in
from agent_mail_adapter.hooks.judge import HookRequest, JournaledEdit, files_of, judge
from agent_mail_adapter.hooks.reasons import reason_for
from agent_mail_adapter.hooks.standard_input import read_event
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project.clients.records import CLIENTS


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    if command is EVENT:
        built.add_argument("--client", metavar="|".join(CLIENTS), help="Whose event this reads.")
    else:
        built.add_model(HookRequest)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    """Only a request for help comes this way; `ama` gives every firing to the supervisor."""
    parser(command).parse_args(["--help"])
    return 0


def decide(arguments: Sequence[str], report: Callable[..., None]) -> str | None:
    """The reason to deny the edit, if there is one."""
    checkout, patterns, was_read = "", list[str](), False

    def event() -> dict[str, Any]:
        nonlocal was_read
        report(reading=True)
        was_read = True
        found = read_event()
        report(reading=False)
        # The denial must suit the client that is asking, even where --client is wrong.
        asking = (
            n for n, c in CLIENTS.items() if c.event("before") == found.get("hook_event_name")
        )
        if client := next(asking, None):
            report(client=client)
        return found

    def handle(call: Call, request: HookRequest) -> Verdict:
        nonlocal checkout, patterns
        report(seconds=request.timeout_seconds)
        given = event()
        edits = edits_in(given, request.client)
        site = edits and site_of(call, repository_at(request.project))
        files = files_of(site, edits, request.require) if site else {}
        call.request = JournaledEdit.of(request, files)
        verdict, checkout, patterns = judge(call, request, files, given.get("cwd"))
        return verdict

    try:
        line = parser(HOOK)
        fields = with_environment(line.fields(arguments))
        receipt = execute(Operation(HOOK.name, HookRequest, handle), fields, names=line.names)
    except Verdict as usage_error:
        receipt = record("hook", usage_error)
    reason = reason_for(receipt, patterns, checkout=checkout)
    if not was_read:
        report(reason=reason)
        with suppress(Verdict, OSError):
            event()
    return reason


HOOK = Command(
    "hook",
    "Block an agent's edit of a reserved file, as a client's hook; fails closed.",
    "ama hook --client claude --require unclaimed < event.json",
    parser,
    main,
)
EVENT = Command(
    "hook event",
    "Handle one event of a client's session, as `ama-admin setup` installs it.",
    "ama hook event --client claude < event.json",
    parser,
    main,
)
