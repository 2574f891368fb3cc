"""`ama audit report`: writes the page, and prints its own receipt."""

import getpass
import os
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from agent_mail_adapter.audit.entries import EntryFilter
from agent_mail_adapter.audit.report.page import MARK, page
from agent_mail_adapter.audit.report.timeline import Timeline
from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, refused
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import Name, Option, Request, one_line
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.work import findings


class ReportRequest(EntryFilter):
    agent: Annotated[Name | None, Option(metavar="NAME")] = Field(
        None,
        description="Only this agent's calls and reservations, its mail, and conflicts with it.",
    )
    output: Annotated[Plain, AfterValidator(one_line), Option(metavar="FILE")] = Field(
        min_length=1, description="The HTML file to write. Only an earlier report is replaced."
    )
    limit: Annotated[int, Option(metavar="N")] = Field(
        50_000, ge=1, le=200_000, description="At most this many of the newest; 50,000 by default."
    )


def report(call: Call, request: ReportRequest) -> Verdict:
    path = _destination(request.output)
    timeline = Timeline(call, request, request.limit)
    html = page(timeline.content() | {"about": _about(call, request, timeline)})
    try:
        # It holds what the journal holds, so it starts as private as that.
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(html.encode())
    except OSError as error:
        return degraded("output_failed", f"{path} was not written whole: {error.strerror}.")
    calls = sum(each["kind"] != findings.KIND for each in timeline.calls)
    summary = f"Wrote a report of {counted(calls, 'call')} to {path}"
    if older := timeline.found - len(timeline.calls):
        return timeline.selection.verdict(
            f"{summary}; raise --limit for {older} more", "more_entries"
        )
    return timeline.selection.verdict(summary)


def _destination(output: str) -> str:
    path = os.path.abspath(output)
    if output == "-" or os.path.isdir(path) or not os.path.isdir(os.path.dirname(path)):
        raise invalid("output", f"must name a file in a folder that exists, not {output!r}")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if not MARK.encode().startswith(file.read(len(MARK))):
                raise refused("output_exists", f"{path} is not an earlier report, so it was kept.")
    return path


def _about(call: Call, request: ReportRequest, timeline: Timeline) -> dict[str, Any]:
    user = "an unnamed user"
    with suppress(KeyError, OSError):  # A container's user may have no name.
        user = getpass.getuser()
    filters = EntryFilter.model_fields.keys() - Request.model_fields.keys() | {"agent"}
    return {
        "user": user,
        "host": socket.gethostname(),
        "home": call.home,
        "project": None if request.all_projects else request.project,
        "filters": request.model_dump(mode="json", include=filters, exclude_defaults=True),
        "older": timeline.found - len(timeline.calls),
        "moved": timeline.selection.moved.told() if timeline.selection.moved.parts else None,
        "unreadable": len(timeline.selection.unreadable),
    }


ROW = Operation(
    "audit report", ReportRequest, report, effect="read", agent="not_caller", reads_journal=True
)


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ReportRequest, agent=ROW.agent_role)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    fields = with_caller(line.fields(arguments), ROW.agent_role)
    return show(execute(ROW, fields, names=line.names), arguments)


COMMAND = Command(
    ROW.name,
    "Write one self-contained HTML timeline of the journal.",
    "ama audit report --since 24h --output night.html",
    parser,
    main,
    reads_journal=True,
)
