"""`ama conformance`: which guarantees hold on the user's own server or `am`."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, TextIO

from pydantic import AfterValidator, Field

from agent_mail_adapter.conformance.guarantees import CHECKS
from agent_mail_adapter.conformance.report import report
from agent_mail_adapter.conformance.scratch import Broken, Scratch, Stopped
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, invalid, ok
from agent_mail_adapter.models.receipt import Check, Plain, Receipt
from agent_mail_adapter.models.request import AbsolutePath, Option, Seconds
from agent_mail_adapter.models.wording import counted, listed, printable
from agent_mail_adapter.project import local_servers
from agent_mail_adapter.project.bind import check_ownership
from agent_mail_adapter.project.operations import BindRequest, draft
from agent_mail_adapter.state import bindings

_BINDING = {"storage_root", "url", "am", "token_env", "token_file", "allow_plain_token", "ca_file"}
_UNTRIED = "Expiry, the idle sweep, lost replies and behaviour under load: no check tries them."


def _known(name: str) -> str:
    name = name.strip().lower()
    if name not in CHECKS:
        raise ValueError(f"must be one of {', '.join(CHECKS)}")
    return name


class ConformanceRequest(BindRequest):
    storage_root: Annotated[AbsolutePath | None, Option(metavar="DIR")] = Field(  # type: ignore[assignment]
        None, description="The server's storage root. Required with --url; `am` gets a scratch one."
    )
    only: Annotated[
        tuple[Annotated[Plain, AfterValidator(_known)], ...], Option(metavar="CHECK")
    ] = Field((), description=f"Run just these, of: {', '.join(CHECKS)}.")
    report: Annotated[Plain | None, Option(metavar="FILE")] = Field(
        None,
        description="Write what the server advertises and where it failed to this new file, "
        "without tokens, paths or mail, for a bug report.",
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        DEFAULT_TIMEOUT, description="Limit for each call that a check makes."
    )


def conformance(call: Call, request: ConformanceRequest) -> Verdict:
    scratch = _scratch(call, request)
    names = [name for name in CHECKS if name in (request.only or CHECKS)]
    checks: list[Check] = []
    culprits: dict[str, Receipt | None] = {}
    with _report_file(request.report) as file:
        print(printable(_notice(request)), file=sys.stderr, flush=True)
        try:
            scratch.open()
            try:
                checks, stop = _run(scratch, names, culprits)
            finally:
                _clean_up(call, scratch)
        except Stopped as failure:
            checks = [Check(name="set-up", result="failed", detail=printable(failure.summary))]
            culprits["set-up"] = failure.receipt
            raise
        finally:
            if file:
                call.deadline = Deadline(request.timeout_seconds)
                wanted = draft(BindRequest(project=request.project, **scratch.binding))
                wanted = wanted._replace(
                    database=local_servers.database(wanted, ()) if request.am else None
                )
                file.write(report(call, wanted, checks, culprits))
                call.observed.append(f"The report is in {request.report}.")
    fields: Fields = {"checks": checks, "not_observed": [_UNTRIED]}
    passed = sum(check.result == "passed" for check in checks)
    summary = f"{passed} of {counted(len(checks), 'guarantee')} held on {request.url or request.am}"
    if failed := [check.name for check in checks if check.result == "failed"]:
        return degraded("guarantee_failed", f"{summary}; failed: {listed(failed, 20)}.", **fields)
    if stop:
        return degraded("incomplete", f"{summary} before the run ended. {stop.summary}", **fields)
    return ok(f"{summary}.", **fields)


def _report_file(path: str | None) -> AbstractContextManager[TextIO | None]:
    try:
        return open(path, "x", encoding="utf-8") if path else nullcontext()
    except OSError as error:
        raise invalid("report", f"cannot make {path}: {error.strerror}") from None


def _scratch(call: Call, request: ConformanceRequest) -> Scratch:
    project = Path(request.project)
    binding = request.model_dump(include=_BINDING)
    if request.am:
        if request.storage_root:
            raise invalid("storage_root", "does not go with am, which is checked on a scratch root")
        binding["storage_root"] = project.with_name("root")
        binding["storage_root"].mkdir()
    elif not request.storage_root:
        raise invalid("storage_root", "is required with url")
    else:
        # The scratch state folders know nothing of who owns the root.
        check_ownership(draft(request), bindings.load(call.home))
    return Scratch(project, binding, request.timeout_seconds)


def _notice(request: ConformanceRequest) -> str:
    if request.am:
        return f"Checking {request.am} on a scratch root, which is deleted: nothing is left behind."
    return (
        f"Checking {request.url}. Agent Mail deletes nothing, so this leaves behind on the server "
        f"the project {request.project} with its archive, up to 3 agents, about 10 messages and "
        "about 20 released reservations."
    )


def _run(
    scratch: Scratch, names: Sequence[str], culprits: dict[str, Receipt | None]
) -> tuple[list[Check], Stopped | None]:
    checks: list[Check] = []
    for index, name in enumerate(names):
        try:
            checks.append(
                Check(name=name, result="passed", detail=printable(CHECKS[name](scratch)))
            )
        except Broken as breach:
            culprits[name] = breach.receipt
            checks.append(Check(name=name, result="failed", detail=printable(str(breach))))
        except Stopped as stop:
            culprits[name] = stop.receipt
            checks.append(Check(name=name, result="unknown", detail=printable(stop.summary)))
            rest = names[index + 1 :]
            checks += [Check(name=later, result="unknown", detail="Not run.") for later in rest]
            return checks, stop
    return checks, None


def _clean_up(call: Call, scratch: Scratch) -> None:
    try:
        left = scratch.release_all()
        cause = f"Still live: {listed(row.path for row in left)}." if left else None
    except (Broken, Stopped) as failure:
        cause = str(failure)
    if cause:
        note = f"The release of the scratch project's reservations, which expire. {cause}"
        call.not_observed.append(printable(note))
    else:
        call.observed.append("The scratch project has no live reservation left.")


# Each of these could lead the checks into a real project or database.
_NOT_OFFERED = ("project", "agent", "database", "project_key", "prefix", "idle_seconds")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.add_model(ConformanceRequest, omit=_NOT_OFFERED)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    line = parser(command)
    fields = line.fields(arguments)
    operation = Operation(command.name, ConformanceRequest, conformance)
    with TemporaryDirectory(prefix="ama-conformance-", ignore_cleanup_errors=True) as folder:
        project = Path(folder, "project").resolve()
        project.mkdir()
        receipt = execute(operation, fields | {"project": project}, names=line.names)
    return show(receipt, arguments)


COMMAND = Command(
    "conformance",
    "Check which guarantees hold on your own server or `am`, in a scratch project.",
    "ama conformance --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
    parser,
    main,
)
