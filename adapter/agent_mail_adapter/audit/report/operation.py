"""`ama audit report`: writes the one HTML file."""

import getpass
import hashlib
import json
import os
import socket
from base64 import b64encode
from contextlib import suppress
from functools import partial
from importlib.resources import files
from string import Template
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from agent_mail_adapter.audit.entries import EntryFilter
from agent_mail_adapter.audit.report.timeline import Timeline
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, refused
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import Name, Option, Request, one_line
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.work import findings

_MARK = "<!doctype html><!-- ama audit report -->"
_SCRIPTS = ("model.js", "path_filter.js", "chart.js", "panel.js", "attention.js", "controls.js")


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
    html = _page(timeline.content() | {"about": _about(call, request, timeline)})
    try:
        # It holds what the journal holds, so it starts as private as that.
        with open(path, "wb", opener=partial(os.open, mode=0o600)) as file:
            file.write(html.encode())
    except OSError as error:
        return degraded("output_failed", f"{path} was not written whole: {error.strerror}.")
    calls = sum(each["kind"] != findings.KIND for each in timeline.calls)
    summary = f"Wrote a report of {counted(calls, 'call')} to {path}"
    if timeline.older:
        summary += f"; raise --limit for {timeline.older} more"
    return timeline.selection.verdict(summary, "more_entries" if timeline.older else None)


def _destination(output: str) -> str:
    """Give the absolute path to write, or refuse to replace what is no report."""
    path = os.path.abspath(output)
    if output == "-" or os.path.isdir(path) or not os.path.isdir(os.path.dirname(path)):
        raise invalid("output", f"must name a file in a folder that exists, not {output!r}")
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if not _MARK.encode().startswith(file.read(len(_MARK))):
                raise refused("output_exists", f"{path} is not an earlier report, so it was kept.")
    return path


def _about(call: Call, request: ReportRequest, timeline: Timeline) -> dict[str, Any]:
    """Describe whose journal this is, and what the report leaves out."""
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
        "older": timeline.older,
        "moved": timeline.selection.moved.told() if timeline.selection.moved.parts else None,
        "unreadable": len(timeline.selection.unreadable),
    }


def _page(content: dict[str, Any]) -> str:
    """Fill the template. The journal's text enters only as JSON, and leaves that only as text."""

    def asset(name: str) -> str:
        return files(__package__).joinpath(name).read_text(encoding="utf-8")

    def allowed(source: str) -> str:
        return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"

    style, script = asset("report.css"), "\n".join(map(asset, _SCRIPTS))
    policy = (
        f"default-src 'none'; script-src {allowed(script)}; style-src {allowed(style)}; "
        "base-uri 'none'; form-action 'none'"
    )
    # Without a `<`, no text can end the element that holds it.
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    template = Template(asset("report.html"))
    return _MARK + template.substitute(policy=policy, style=style, script=script, data=data)


REPORT = Operation(
    "audit report",
    ReportRequest,
    report,
    "Write one self-contained HTML timeline of the journal.",
    "ama audit report --since 24h --output night.html",
    effect="read",
    agent="not_caller",
    reads_journal=True,
)
