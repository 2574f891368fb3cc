"""One firing of the hook, from its command line and its event to a journaled receipt."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.cli.arguments import Parser, with_environment
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.engine.site import repository_at, site_of
from agent_mail_adapter.hooks.clients import CLIENTS
from agent_mail_adapter.hooks.events import edits_in, read_event
from agent_mail_adapter.hooks.judge import HookRequest, files_of, judge
from agent_mail_adapter.hooks.reasons import reason_for
from agent_mail_adapter.hooks.table import HOOK
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.wording import printable


class _Firing(HookRequest):
    """The request as the journal keeps it, so that an audit by path finds the edit."""

    paths: tuple[Plain, ...]


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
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
        if found.get("hook_event_name") in [client.event for client in CLIENTS.values()]:
            report(event=found["hook_event_name"])
        return found

    def handle(call: Call, request: HookRequest) -> Verdict:
        nonlocal checkout, patterns
        report(seconds=request.timeout_seconds)
        given = event()
        edits = edits_in(given, request.client)
        site = edits and site_of(call, repository_at(request.project))
        files = files_of(site, edits, request.require) if site else {}
        paths = tuple(printable(name) for group in files.values() for name in group)
        call.request = _Firing.model_construct(**dict(request), paths=paths)
        verdict, checkout, patterns = judge(call, request, files, given.get("cwd"))
        return verdict

    class Hook(Operation):
        def load(self) -> tuple[type[HookRequest], Callable[[Call, HookRequest], Verdict]]:
            return HookRequest, handle

    try:
        fields = with_environment(parser(HOOK).fields(arguments), HookRequest)
        receipt = execute(Hook(HOOK.name, "", "read", HOOK.summary, HOOK.example), fields)
    except Verdict as usage_error:
        receipt = record("hook", usage_error)
    reason = reason_for(receipt, checkout, patterns)
    if not was_read:
        report(reason=reason)
        with suppress(Verdict, OSError):
            event()
    return reason
