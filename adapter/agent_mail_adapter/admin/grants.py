"""A grant covers one operation with its exact options on one root, once, for ten minutes.

A person's answer at a terminal is one too. A grant stops mistakes and over-eager agents, not a
hostile process of the same user.
"""

import getpass
import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, create_model

from agent_mail_adapter.admin import operator_key, terminal
from agent_mail_adapter.admin.mailbox.layout import alone_on, require_stopped
from agent_mail_adapter.admin.plan import SET_OUT, WOULD, Options, Plan, question_lines, told
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.clock import spoken_time
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.receipt import Private, Value
from agent_mail_adapter.models.request import Flag, Label, Option, Request
from agent_mail_adapter.state import journal
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import HOST, Table

LIFETIME = 600.0
TOKEN_PREFIX = "amag_"
_CLOCK_SLACK = 5.0
_AT_A_TERMINAL = "at a terminal"
_ASK = "an operator makes one with `ama-admin grant`"

Planner = Callable[[LocalContext, Any], Plan]
_Options = TypeVar("_Options", bound=Options)


class MakesGrant(Value):
    """The option that `grant OPERATION` adds to those of the operation."""

    by: Annotated[Label, Option(metavar="NAME")] = Field(
        description="Who grants it, for the journal."
    )


class UsesGrant(Value):
    """The options of every operation that needs a grant."""

    grant: Annotated[
        Private | None,
        BeforeValidator(lambda token: token.strip() if isinstance(token, str) else token),
        Option(metavar="TOKEN"),
    ] = Field(None, description="From `ama-admin grant`, or $AMA_GRANT. Without it, you are asked.")
    preview: Flag = Field(False, description="Only show what it would touch. Needs no grant.")


class Grant(NamedTuple):
    digest: str
    """Of its token."""
    operation: str
    options: str
    target: str
    subject: str
    by: str
    how: str
    made: float
    used: bool = False


_GRANTS = Table("grants", Grant)


def _options(request: Options) -> str:
    uncovered = {*Request.model_fields, *MakesGrant.model_fields, *UsesGrant.model_fields}
    return json.dumps(request.model_dump(mode="json", exclude=uncovered), sort_keys=True)


def _target(local: LocalContext) -> str:
    binding = local.binding
    return json.dumps([binding.repository, binding.storage_root, binding.database])


def _confirm(call: Call, question: str, plan: Plan, nobody: Verdict) -> None:
    lines = question_lines(question, plan.touches)
    terminal.confirm(lines, call, without_terminal=nobody, destroys=plan.destroys)


def _new_grant(
    local: LocalContext, operation: str, request: Options, plan: Plan, by: str, how: str
) -> str:
    """Store a grant, and return its token."""
    token = TOKEN_PREFIX + secrets.token_hex(20)
    covered = (operation, _options(request), _target(local), plan.subject)
    local.call.state(HOST)[_GRANTS].put(
        Grant(journal.digest(token), *covered, by, how, time.time())
    )
    return token


def issue(operation: str, planner: Planner, call: Call, request: Any) -> Verdict:
    """Make a grant for a later call, by the operator key or a person's answer."""
    local = request.local(call)
    has_key = all(map(operator_key.is_presented, request.reach(local)))
    plan = planner(local, request)
    if not has_key:
        nobody = refused(
            "not_authorized",
            "A grant needs a person at a terminal or the root's operator key, and this call has "
            "neither; ask the operator.",
        )
        question = f"Grant {operation} on {local.binding.storage_root} as {request.by}?"
        _confirm(call, question, plan, nobody)
    how, now = "with the operator key" if has_key else _AT_A_TERMINAL, time.time()
    token = _new_grant(local, operation, request, plan, request.by, how)
    return ok(
        f"{request.by} granted one {operation} with these options {how}, until "
        f"{spoken_time(now + LIFETIME)}.",
        grant=token,
        observed=told(WOULD, plan.touches),
    )


def _mismatch(what: str) -> Verdict:
    return refused("grant_mismatch", f"The grant is for {what}, so nothing was changed; {_ASK}.")


def _valid(call: Call, request: Any) -> Grant:
    """Return the request's grant, or refuse one that does not cover this call."""
    if not request.grant:
        raise refused("no_grant", f"{call.operation} needs a grant; {_ASK}.")
    grant = call.state(HOST)[_GRANTS].get(digest=journal.digest(request.grant))
    if not grant:
        raise refused("unknown_grant", f"No such grant was made in this state folder; {_ASK}.")
    if grant.used:
        raise refused("grant_used", f"The grant has been used; {_ASK}.")
    if not -_CLOCK_SLACK <= time.time() - grant.made < LIFETIME:
        raise refused("grant_expired", f"The grant's ten minutes are over; {_ASK}.")
    if grant.operation != call.operation:
        raise _mismatch("another operation")
    if grant.options != _options(request):
        raise _mismatch("other options")
    return grant


def _spend(local: LocalContext, request: Any, plan: Plan) -> None:
    """Mark the grant as used and journal the plan, in one transaction so that one use passes."""
    with transaction(local.call.database(), durable=True):
        grant = _valid(local.call, request)
        local.state.of(HOST)[_GRANTS].put(grant._replace(used=True))
        journal.append(
            local.call.database(),
            "intent",
            call=local.call.id,
            project=local.binding.project_key,
            operation=local.call.operation,
            grant=journal.digest(request.grant),
            detail={"by": grant.by, "how": grant.how, "touches": plan.touches},
        )
    local.call.observed.append(f"Granted by {grant.by} {grant.how}.")
    local.call.observed += told(SET_OUT, plan.touches)


@contextmanager
def _planned(local: LocalContext, request: Any, planner: Planner) -> Iterator[Plan]:
    """Make the plan, and keep others off a root that must be stopped."""
    if not request.needs_stopped_root:
        yield planner(local, request)
        return
    with local.writes.turn():
        if request.grant:
            _valid(local.call, request)  # Another use may have had the turn first.
        kept = local.kept_server()
        with alone_on(local.binding.storage_root), kept.held_down() if kept else nullcontext():
            require_stopped(local)
            yield planner(local, request)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"


def _confirmed(planner: Planner, call: Call, request: Any) -> tuple[Plan, str]:
    """Ask the person, with no lock held. Return what was shown, and the token of that grant."""
    nobody = refused(
        "no_grant",
        f"{call.operation} needs a person at a terminal, or a grant from `ama-admin grant`; ask "
        "the user to run it in a terminal of their own.",
    )
    terminal.opened(call, nobody).close()
    local = request.local(call)
    with _planned(local, request, planner) as plan:
        question = request.question(local)
    _confirm(call, question, plan, nobody)
    return plan, _new_grant(local, call.operation, request, plan, _user_name(), _AT_A_TERMINAL)


def use(planner: Planner, call: Call, request: Any) -> Verdict:
    """Preview an operation, or run it under its grant. Given none, it asks the person."""
    if request.preview:
        local = request.local(call)
        plan = planner(local, request)
        call.observed += told(WOULD, plan.touches)
        return plan.preview() if plan.preview else ok("Nothing was changed.", code="preview")
    shown = None
    if request.grant is None:
        shown, token = _confirmed(planner, call, request)
        request = request.model_copy(update={"grant": token})
    grant = _valid(call, request)
    local = request.local(call)
    if grant.target != _target(local):
        raise _mismatch("another project or root")
    with _planned(local, request, planner) as plan:
        if shown and (shown.touches, shown.subject) != (plan.touches, plan.subject):
            raise refused(
                "grant_mismatch",
                "The plan changed while you were asked, so nothing was done; run it again.",
                observed=told(WOULD, plan.touches),
            )
        if grant.subject != plan.subject:
            raise _mismatch("something that has changed since")
        _spend(local, request, plan)
        return plan.run()


def _request(operation: str, extra: type[Value], options: type[Options]) -> Any:
    name = operation.title().replace(" ", "").replace("-", "") + "Request"
    return create_model(name, __base__=(extra, options))


def granting(
    name: str,
    options: type[_Options],
    planner: Callable[[LocalContext, _Options], Plan],
    example: str,
    what: str,
) -> Operation[Any]:
    """Declare `grant NAME`. Its summary calls the operation `what`."""
    return Operation(
        f"grant {name}",
        _request(f"grant {name}", MakesGrant, options),
        partial(issue, name, planner),
        f"Grant one {what} with exactly these options, for ten minutes.",
        f"ama-admin grant {name} {example} --by operator",
    )


def with_grant(
    name: str,
    options: type[_Options],
    planner: Callable[[LocalContext, _Options], Plan],
    summary: str,
    example: str,
) -> tuple[Operation[Any], Operation[Any]]:
    """Declare an operation and its grant. They share options and planner, so that they agree."""
    request, line = _request(name, UsesGrant, options), f"ama-admin {name} {example}"
    using = Operation(name, request, partial(use, planner), summary, line)
    return using, granting(name, options, planner, example, name)
