"""The one path of an event: it is read, parsed, found to concern us or not, and handled.

Clients fire the hook in every folder, so nothing heavy loads until an event concerns a repository
that was set up. `ama hook --require` takes the same path, with its options in place of a set-up.

A hook acts only on the events of the client that it names. Another program that has loaded it gets
silence, and is judged by its own hook if it has one.
"""

import json
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.base import digest
from agent_mail_adapter.coding_clients.events import CHECK
from agent_mail_adapter.hooks.firing import Firing, Report, unpaused
from agent_mail_adapter.hooks.plan import Plan
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state import gaps, setups
from agent_mail_adapter.state.home import state_home
from agent_mail_adapter.state.repository import Repository

MAX_EVENT_BYTES = 64 << 20
_LAST_HOOK_SECONDS = 2.0


class Line(NamedTuple):
    """How the hook was started."""

    arguments: Sequence[str]
    set_up_client: CodingClient | None
    """That of `ama hook event`."""
    read_already: bytes
    """The start of standard input."""
    fired: float


Work = Callable[[Report], None]


def work_for(line: Line, report: Report) -> Work | None:
    """Take the light first steps. Return the rest of the work, unless the event is none of ours."""
    if not line.set_up_client:
        return lambda report: _handle(_of_options(line, report))
    if not (firing := _of_set_up(line.set_up_client, line, report)):
        return None
    event = firing.event
    if event.is_check and firing.chosen:
        report(guards=False)
        return lambda report: report(output=_check(firing))
    if not event.may_edit:
        report(guards=False)
    if warning := _warning_of_gap(firing):
        report(output=warning)
        return None
    if not firing.chosen:
        return None
    is_aimed = event.may_edit and bool(firing.projects_of(event.edits))
    if not (is_aimed or _may_lead_inside(firing) or (event.moment and firing.worktrees())):
        return None
    source = digest(os.environ.get(firing.client.source_variable))
    if not firing.session_files.is_first(event.id, source):
        report(guards=False)
        return None
    guarding = firing._replace(chosen=unpaused(firing.home, firing.chosen))
    report(guards=event.may_edit and (firing.guards(event.edits) or _is_inside(guarding)))
    return lambda report: _handle(firing._replace(report=report))


def await_wake(arguments: Sequence[str]) -> None:
    """Run `ama hook wait --client NAME`. It returns only if the session is to get no new waker."""
    from agent_mail_adapter.hooks import waker_start

    client = CLIENTS.get(arguments[-1])
    if client and client.waker == "awaited" and client.has_a_prompt():
        with suppress(Verdict, OSError):
            if firing := _of_set_up(client, Line(arguments, client, b"", 0), lambda **_: None):
                waker_start.start(firing)


def _handle(firing: Firing | None) -> None:
    """Handle an event, and report what the client is to be told."""
    if not firing:
        return
    event, report = firing.event, firing.report
    plan = _planned(firing)
    report(guards=firing.guards(plan.touched))
    if not firing.worktrees_for(plan):
        return
    if event.moment == "end":  # A client gives its last hook a second or two.
        report(seconds=_LAST_HOOK_SECONDS, outlives=True)

    from agent_mail_adapter.hooks import handlers

    handlers.handle(firing, plan)


def _of_set_up(client: CodingClient, line: Line, report: Report) -> Firing | None:
    """Read the event of a hook that set-up installed, unless it is another client's."""
    home = state_home()
    try:
        chosen = [setup for setup in setups.load(home) if client.name in setup.clients]
        with suppress(OSError):  # The folder may be gone.
            report(guards=bool(setups.around(unpaused(home, chosen), os.getcwd())))
        raw = read_event(line, report)
    except (Verdict, OSError) as error:
        report(unreadable=str(error))
        return None
    if not client.has_sent(raw) or client.lacks_tool(raw.get("tool_name")):
        report(guards=False)
        return None
    return Firing(client, client.parse(raw), home, chosen, report, line.fired)


def _of_options(line: Line, report: Report) -> Firing | None:
    """Make the firing of `ama hook --require`, which denies for any mistake."""
    from agent_mail_adapter.hooks.command import Options

    def read() -> dict[str, Any]:
        raw = read_event(line, report)
        # The denial must suit the client that is asking, even where --client is wrong.
        if asking := _other_client(raw, client):
            report(client=asking.name)
        return raw

    options, client = Options(line.arguments), None
    try:
        client, required = options.read()
        report(client=client.name, seconds=required.seconds)
        before = client.event_name("before")
        if not (client.has_sent(raw := read()) or _other_client(raw, client)):
            report(guards=False)
            return None
        event = client.parse({"hook_event_name": before} | raw)
        if event.name != before:
            raise invalid("event", f"is not the {before} that --client {client.name} expects")
    except Verdict as mistake:
        report(denial=options.denial_for(mistake))
        if not client:
            with suppress(Verdict, OSError):
                read()
        return None
    except KeyboardInterrupt:  # The watcher denies; this puts it in the journal.
        options.denial_for(degraded("interrupted", "The hook was stopped before it had an event."))
        raise
    return Firing(client, event, state_home(), (), report, line.fired, required)


def _other_client(raw: dict[str, Any], named: CodingClient | None) -> CodingClient | None:
    """Find a client that has this event before its tools, unless the named one has it too."""
    name = raw.get("hook_event_name")
    asking = [each for each in CLIENTS.values() if each.event_name("before") == name]
    return asking[0] if asking and named not in asking else None


def read_event(line: Line, report: Report) -> dict[str, Any]:
    if os.isatty(0):
        raise invalid("event", "is read from standard input; see `ama hook settings --help`")
    report(is_reading=True)
    with open(0, "rb", closefd=False) as stream:
        content = line.read_already + stream.read(MAX_EVENT_BYTES + 1)
    report(is_reading=False)
    if len(content) > MAX_EVENT_BYTES:
        raise invalid("event", "is over the 64 MiB that an event may have")
    try:
        event = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise invalid("event", f"is not JSON ({error})") from None
    if not isinstance(event, dict):
        raise invalid("event", "must be one JSON object")
    return event


def _check(firing: Firing) -> str:
    """Answer the event of set-up and `doctor`, by trying all that judging an edit needs."""
    try:
        from agent_mail_adapter.hooks import judge  # noqa: F401
        from agent_mail_adapter.hooks.shell import predict  # noqa: F401
        from agent_mail_adapter.hooks.shell.bash import edits_in_command

        if not edits_in_command(": > new.ama-check", firing.event.folder):
            raise ValueError("it does not see a plain write")
    except Exception as error:
        cause: str | None = (
            f"The judge or the reader of shell commands is broken ({error!r}); reinstall `ama`."
        )
    else:
        from agent_mail_adapter.hooks.handlers import server_failure

        cause = server_failure(firing)
    return json.dumps({CHECK: "failed", "cause": cause} if cause else {CHECK: "passed"})


def _warning_of_gap(firing: Firing) -> str | None:
    """Word the answer that tells a session and its person, once, that nothing is protected."""
    event = firing.event
    if event.moment not in ("start", "prompt", "after"):
        return None
    # After a tool in a repository that a session works in, its hook has other work to do.
    if event.moment == "after" and firing.worktrees():
        return None
    gap = gaps.around(firing.home, event.folder)
    if not (gap and firing.session_files.is_first_warning(gap.top)):
        return None
    text = printable(f"`ama` protects no files here. {gap.cause} {gap.remedy}")
    to_model = firing.client.context(event, f"{text} Tell the user, and leave that to them.")
    return firing.client.with_line(to_model, text)


def _tops(firing: Firing) -> list[str]:
    return [top for setup in firing.chosen for top in Repository(setup.repository).worktrees()]


def _is_inside(firing: Firing) -> bool:
    """Tell whether the tool runs in a repository that was set up, or its command names one."""
    event = firing.event
    if any(setups.around(firing.chosen, each) for each in {event.folder, event.command_folder}):
        return True
    home, names = os.path.expanduser("~"), []
    for top in _tops(firing) if event.command else ():
        names += [top, os.path.relpath(top, event.command_folder)]
        names += [f"~{top.removeprefix(home)}"] if top.startswith(home + os.sep) else []
    return any(re.search(rf"(?<![\w./-]){re.escape(n)}(?![\w.-])", event.command) for n in names)


def _may_lead_inside(firing: Firing) -> bool:
    """Tell whether a shell command from elsewhere may lead into a repository that was set up."""
    event = firing.event
    if not (event.may_edit and event.command):
        return False
    if setups.around(firing.chosen, event.command_folder):
        return True
    return any(os.path.basename(top) in event.command for top in _tops(firing))


def _planned(firing: Firing) -> Plan:
    event = firing.event
    if firing.required or event.moment != "before":
        return Plan(event.edits)
    if not event.command:  # Nobody can tell what another MCP server writes.
        return Plan(event.edits, folders=[event.folder] if event.tool == "mcp" else [])
    from agent_mail_adapter.hooks.shell.predict import plan_of

    return plan_of(event.command, event.command_folder, firing.chosen)
