"""Runs a request, and makes exactly one journaled receipt of however it ends."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeVar

from pydantic import ValidationError

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.call import Names as Names
from agent_mail_adapter.engine.omissions import MOST_LISTED, omitted
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Fields, Outcome, Verdict, degraded, invalid, refused
from agent_mail_adapter.models.receipt import (
    PRIVATE,
    Conflict,
    Receipt,
    Value,
    rewritten,
)
from agent_mail_adapter.models.request import FieldsDisagree, Request, cause_of
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state import database, journal, origin
from agent_mail_adapter.state.home import state_home

_Request = TypeVar("_Request", bound=Request)

Home = str | os.PathLike[str] | None

_WHOLE_REQUEST = "request"
_IF_MISSING = {
    "--project": " outside a repository that was set up (`ama-admin setup` does that)",
    "--agent": " (`ama agents` lists the names)",
}


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, carrying the receipt that the interrupted call journaled."""

    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt


def execute(
    operation: Operation[_Request],
    fields: Mapping[str, Any],
    *,
    home: Home = None,
    deadline: Deadline | None = None,
    names: Names | None = None,
    is_news: Callable[[Receipt], bool] | None = None,
) -> Receipt:
    """Validate and run one operation. `deadline` lets it run inside a larger call.

    A read that is repeated without end gives `is_news`, and only what passes that is journaled.
    """

    def work(call: Call) -> Verdict:
        return _handled(call, operation, validated(operation.request, fields, names), deadline)

    call = Call(operation.name, state_home(home), names)
    return conclude(call, work, reads_journal=operation.reads_journal, is_news=is_news)


def run_step(
    operation: Operation[_Request],
    request: _Request,
    *,
    home: Home,
    deadline: Deadline | None,
    names: Names | None = None,
    within: Call | None = None,
) -> Receipt:
    """Run a request that is valid already, as a step of larger work, under a receipt of its own.

    Without a `deadline`, the step has the request's timeout.
    """
    call = Call(operation.name, state_home(home), names, within)
    return conclude(
        call,
        lambda _: _handled(call, operation, request, deadline),
        reads_journal=operation.reads_journal,
    )


def _handled(
    call: Call, operation: Operation[_Request], request: _Request, deadline: Deadline | None
) -> Verdict:
    call.begin(request, deadline or Deadline(request.timeout_seconds))
    _require_variables(call, request)
    if operation.reads_journal and not database.exists(call.home):
        raise origin.no_journal(call.home)
    with suppress(sqlite3.Error, OSError, Verdict):  # Its first use reports that, in its rank.
        database.wait_no_longer(call.database(), call.deadline)
    if operation.reads_journal and origin.is_replaced(call.home, call.database()):
        call.not_observed.append("Calls before this journal, which took another's place.")
    return operation.handler(call, request)


def record(
    operation: str,
    verdict: Verdict,
    *,
    home: Home = None,
    started: float | None = None,
    names: Names | None = None,
    reads_journal: bool = False,
) -> Receipt:
    """Journal the receipt of a call that ended in a front end, such as a usage error."""
    call = Call(printable(operation), state_home(home), names)
    return conclude(call, lambda _: verdict, started, reads_journal)


def _as_typed(path: str, cause: str, names: Names) -> str:
    """Word one error, with its field as the caller typed it."""
    field, *inside = path.split(".")
    if field not in names:
        return f"{path}: {cause}"
    which = f" (value {int(inside[0]) + 1})" if inside and inside[0].isdecimal() else ""
    hint = _IF_MISSING.get(names[field], "") if cause == "is required" else ""
    return f"{names[field]}{which}: {cause}{hint}"


def _in_callers_words(receipt: Receipt, names: Names) -> Receipt:
    """Name the summary's fields as the caller typed them. `errors` keeps the schema's names."""
    if not (receipt.errors and names):
        return receipt
    said = "; ".join(printable(f"{error.field}: {error.cause}") for error in receipt.errors)
    typed = "; ".join(_as_typed(error.field, error.cause, names) for error in receipt.errors)
    summary = receipt.summary.replace(said, typed)
    return receipt.model_copy(update={"summary": printable(summary)})


def validated(
    model: type[_Request], fields: Mapping[str, Any], names: Names | None = None
) -> _Request:
    """Build the request, or raise `invalid`. `names` word a broken rule between fields."""
    try:
        return model.model_validate(fields)
    except ValidationError as failure:
        errors = failure.errors(include_input=False)
    causes = {
        printable(".".join(map(str, error["loc"]))) or _WHOLE_REQUEST: printable(cause_of(error))
        for error in errors[:20]
    }
    # A list whose items failed is also reported as too short, which would mislead.
    causes = {f: c for f, c in causes.items() if not any(o.startswith(f"{f}.") for o in causes)}
    verdict = invalid("", "")
    verdict.summary = "; ".join(f"{field}: {cause}" for field, cause in causes.items())
    verdict.fields["errors"] = [{"field": f, "cause": c} for f, c in causes.items()]
    rule = errors[0].get("ctx", {}).get("error")
    if isinstance(rule, FieldsDisagree) and not errors[0]["loc"]:  # It is then the only error.
        verdict.summary = f"{_WHOLE_REQUEST}: {rule.spelled(names or {})}"
    raise verdict


def _unset_variables(request: Request) -> set[str]:
    """Return the fields that name no set variable. By a slip of `$`, they may hold its value."""
    named = ((field, name) for field, name in request if field.endswith("_env") and name)
    return {field for field, name in named if name not in os.environ}


def _require_variables(call: Call, request: Request) -> None:
    """Refuse an unset variable before the handler runs, so that none can repeat a secret."""
    cause = "names a variable that is not set; give its name, without $, and export it"
    for field in _unset_variables(request):
        if field == "token_env":
            raise refused("no_token", f"{call.named(field)} {cause}.")
        raise invalid(field, cause)


def conclude(
    call: Call,
    work: Callable[[Call], Verdict],
    started: float | None = None,
    reads_journal: bool = False,
    is_news: Callable[[Receipt], bool] | None = None,
) -> Receipt:
    """Do the work, and turn whichever way it ends into the call's journaled receipt."""

    def kept(receipt: Receipt) -> Receipt:
        if is_news and not is_news(receipt):
            return receipt
        begins_one = reads_journal and not database.exists(call.home)
        return receipt if begins_one else _journaled(call, receipt)

    started = started or time.time()
    with call.cleanup:
        try:
            try:
                verdict = work(call)
            except Verdict as raised:
                verdict = raised
            receipt = _in_callers_words(_receipt(call, verdict, started), call.names)
        except KeyboardInterrupt as interruption:
            verdict = degraded(
                "interrupted", "The call was interrupted; `ama status` shows what it had done."
            )
            receipt = kept(_receipt(call, verdict, started))
            raise Interrupted(receipt) from interruption
        except Exception as error:
            receipt = _receipt(call, _failure(call, error), started)
        return kept(_blaming_a_sandbox(call, receipt))


def _blaming_a_sandbox(call: Call, receipt: Receipt) -> Receipt:
    """Name a client's sandbox as the cause of a read-only state folder or a silent server."""
    if call.wrote or (os.access(call.home, os.W_OK) and receipt.code != "unreachable"):
        return receipt
    from agent_mail_adapter.coding_clients import is_in_sandbox

    if not is_in_sandbox():
        return receipt
    summary = (
        "This shell runs in the coding client's sandbox, which keeps `ama` from its state folder "
        "or the server, so nothing was done; use the MCP tools of `ama`, which run outside it."
    )
    verdict = Verdict(Outcome.UNAVAILABLE, "sandboxed", summary, observed=[receipt.summary])
    return _receipt(call, verdict, receipt.started_at.timestamp())


def _failure(call: Call, error: Exception) -> Verdict:
    """Word a failure of this host, or a bug."""
    sent = "a write may have been sent" if call.wrote else "nothing was sent"
    if isinstance(error, TimeoutError):
        advice = f"try again with a longer {call.named('timeout_seconds')}"
        return degraded("timeout", f"The call ran out of time ({error}); {sent}; {advice}.")
    if isinstance(error, sqlite3.Error):
        cause = f"The journal in {call.home} failed ({database.failure_of(call.home, error)})"
        return degraded("journal_failed", f"{cause}; {sent}; run `ama doctor`.")
    if isinstance(error, OSError):
        cause = f"A file or program on this host failed ({error})"
        return degraded("local_failure", f"{cause}; {sent}; mend that, and try again.")
    cause = f"The adapter has a bug ({type(error).__name__}: {error})"
    return degraded("internal_error", f"{cause}; {sent}; please report it with this receipt.")


def _receipt(call: Call, verdict: Verdict, started: float) -> Receipt:
    content = call.receipt_content(verdict, started)
    receipt = Receipt.model_validate(content | _fewer_conflicts(verdict.fields))
    receipt.to_json()  # Text that cannot be written must fail while a receipt can say so.
    return receipt


def _fewer_conflicts(fields: Fields) -> dict[str, Any]:
    """Cut a long list of conflicts, listing each reservation once before any is listed twice."""
    given = list(fields.get("conflicts") or ())
    if len(given) <= MOST_LISTED:
        return {}
    conflicts = [Conflict.model_validate(each) for each in given]
    seen = {each.reservation.id: count() for each in conflicts}
    ranked = sorted((next(seen[each.reservation.id]), at) for at, each in enumerate(conflicts))
    kept = sorted(at for _, at in ranked[:MOST_LISTED])
    rest = omitted([conflicts[at].path for _, at in ranked[MOST_LISTED:]])
    return {"conflicts": [conflicts[at] for at in kept], "more_conflicts": rest}


def redacted(model: type[Value], content: dict[str, Any]) -> dict[str, Any]:
    """Put a digest in place of each private text in a model's dumped content."""
    kept: dict[str, Any] = rewritten(
        model, content, lambda text, marks, _: journal.digest(text) if PRIVATE in marks else text
    )
    return kept


def _as_journaled(request: Request) -> dict[str, Any]:
    content = request.model_dump(mode="json", exclude_none=True, exclude=_unset_variables(request))
    return redacted(type(request), content)


def _journaled(call: Call, receipt: Receipt) -> Receipt:
    try:
        request, content = call.request, json.loads(receipt.to_json())
        content.pop("entries", None)  # They are in the journal already.
        asked = _as_journaled(request) if request else call.plain_request or None
        call.journal_receipt(asked, redacted(Receipt, content))
    except (sqlite3.Error, OSError, Verdict) as error:
        cause = database.failure_of(call.home, error)
        update: dict[str, Any] = {
            "not_observed": (
                *receipt.not_observed,
                printable(f"This receipt in the journal ({cause})."),
            )
        }
        if receipt.outcome is Outcome.OK:
            update |= {
                "outcome": Outcome.DEGRADED,
                "code": "journal_failed",
                "summary": printable(
                    f"The call was done, but could not be journaled in {call.home}; do not repeat "
                    "it, and run `ama doctor`."
                ),
                "observed": (*receipt.observed, receipt.summary),
            }
        return receipt.model_copy(update=update)
    return receipt
