"""Running the checks. Each is one function and one row of `CHECKS`."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, TextIO

from pydantic import AfterValidator, Field

from agent_mail_adapter.conformance import guarantees
from agent_mail_adapter.conformance.report import report
from agent_mail_adapter.conformance.stage import Broken, Stage, Stopped
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, invalid, ok
from agent_mail_adapter.models.receipt import Check, Plain, Receipt
from agent_mail_adapter.models.request import AbsolutePath, Option, Seconds
from agent_mail_adapter.models.wording import counted, listed, printable
from agent_mail_adapter.project import local_servers
from agent_mail_adapter.project.bind import check_ownership
from agent_mail_adapter.project.operations import BindRequest, draft
from agent_mail_adapter.state import bindings

CHECKS: dict[str, Callable[[Stage], str]] = {
    "one-ledger": guarantees.one_ledger,
    "exact-name": guarantees.exact_name,
    "overlap-conflicts": guarantees.overlap_conflicts,
    "conflict-writes-nothing": guarantees.conflict_writes_nothing,
    "one-winner": guarantees.one_winner,
    "ttl": guarantees.ttl,
    "renew": guarantees.renew,
    "release-by-id": guarantees.release_by_id,
    "message-as-given": guarantees.message_as_given,
    "send-once": guarantees.send_once,
    "unknown-recipient": guarantees.unknown_recipient,
    "search": guarantees.search,
    "gate-shut": guarantees.gate_shut,
    "reply-is-no-ack": guarantees.reply_is_no_ack,
    "gate-opens": guarantees.gate_opens,
}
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
    stage = _stage(call, request)
    names = [name for name in CHECKS if name in (request.only or CHECKS)]
    checks: list[Check] = []
    culprits: dict[str, Receipt | None] = {}
    with _report_file(request.report) as file:
        print(printable(_notice(request)), file=sys.stderr, flush=True)
        try:
            stage.open()
            try:
                checks, stop = _run(stage, names, culprits)
            finally:
                _clean_up(call, stage)
        except Stopped as failure:
            checks = [Check(name="set-up", result="failed", detail=printable(failure.summary))]
            culprits["set-up"] = failure.receipt
            raise
        finally:
            if file:
                call.deadline = Deadline(request.timeout_seconds)
                wanted = draft(BindRequest(project=request.project, **stage.binding))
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


def _stage(call: Call, request: ConformanceRequest) -> Stage:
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
    return Stage(project, binding, request.timeout_seconds)


def _notice(request: ConformanceRequest) -> str:
    if request.am:
        return f"Checking {request.am} on a scratch root, which is deleted: nothing is left behind."
    return (
        f"Checking {request.url}. Agent Mail deletes nothing, so this leaves behind on the server "
        f"the project {request.project} with its archive, up to 3 agents, about 10 messages and "
        "about 20 released reservations."
    )


def _run(
    stage: Stage, names: Sequence[str], culprits: dict[str, Receipt | None]
) -> tuple[list[Check], Stopped | None]:
    checks: list[Check] = []
    for index, name in enumerate(names):
        try:
            checks.append(Check(name=name, result="passed", detail=printable(CHECKS[name](stage))))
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


def _clean_up(call: Call, stage: Stage) -> None:
    try:
        left = stage.release_all()
        cause = f"Still live: {listed(row.path for row in left)}." if left else None
    except (Broken, Stopped) as failure:
        cause = str(failure)
    if cause:
        note = f"The release of the scratch project's reservations, which expire. {cause}"
        call.not_observed.append(printable(note))
    else:
        call.observed.append("The scratch project has no live reservation left.")
