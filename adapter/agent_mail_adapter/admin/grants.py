"""A grant covers one operation with its exact options on one root, once, for ten minutes.

It stops mistakes and over-eager agents, not a hostile process of the same user.
"""

import json
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from agent_mail_adapter.admin import keys, terminal
from agent_mail_adapter.admin.mailbox import alone_on, require_stopped
from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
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
_ASK = "an operator makes one with `ama-admin grant`"

Planner = Callable[[Site, Any], Plan]


class Granting(Value):
    by: Annotated[Label, Option(metavar="NAME")] = Field(
        description="Who grants it, for the journal."
    )


class Granted(Value):
    grant: Annotated[
        Private | None,
        BeforeValidator(lambda token: token.strip() if isinstance(token, str) else token),
        Option(metavar="TOKEN"),
    ] = Field(None, description="From `ama-admin grant`. Or $AMA_GRANT.")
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


def _options(request: Terms) -> str:
    uncovered = {*Request.model_fields, *Granting.model_fields, *Granted.model_fields}
    return json.dumps(request.model_dump(mode="json", exclude=uncovered), sort_keys=True)


def _target(site: Site) -> str:
    binding = site.binding
    return json.dumps([binding.repository, binding.storage_root, binding.database])


def issue(operation: str, planner: Planner, call: Call, request: Any) -> Verdict:
    site = request.site(call)
    has_key = keys.is_presented(site)
    plan = planner(site, request)
    if not has_key:
        terminal.confirm(
            [
                f"Grant {operation} on {site.binding.storage_root} as {request.by}? It will:",
                *(f"  - {touch}" for touch in plan.touches),
            ],
            call.deadline,
            without_terminal=refused(
                "not_authorized",
                "A grant needs a person at a terminal or the root's operator key, and this call "
                "has neither; ask the operator.",
            ),
        )
    how = "with the operator key" if has_key else "at a terminal"
    token, now = TOKEN_PREFIX + secrets.token_hex(20), time.time()
    covered = (operation, _options(request), _target(site), plan.subject)
    call.state(HOST)[_GRANTS].put(Grant(journal.digest(token), *covered, request.by, how, now))
    return ok(
        f"{request.by} granted one {operation} with these options {how}, until "
        f"{spoken_time(now + LIFETIME)}.",
        grant=token,
        observed=_foretold(plan),
    )


def _foretold(plan: Plan) -> list[str]:
    return [f"It would {touch}" for touch in plan.touches]


def _mismatch(what: str) -> Verdict:
    return refused("grant_mismatch", f"The grant is for {what}, so nothing was changed; {_ASK}.")


def _valid(call: Call, request: Any) -> Grant:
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


def _spend(site: Site, request: Any, plan: Plan) -> None:
    """One transaction, so that of two uses at once only one passes."""
    with transaction(site.call.database(), durable=True):
        grant = _valid(site.call, request)
        site.state.of(HOST)[_GRANTS].put(grant._replace(used=True))
        journal.append(
            site.call.database(),
            "intent",
            call=site.call.id,
            project=site.binding.project_key,
            operation=site.call.operation,
            grant=journal.digest(request.grant),
            detail={"by": grant.by, "how": grant.how, "touches": plan.touches},
        )
    site.call.observed.append(f"Granted by {grant.by} {grant.how}.")
    site.call.observed += [f"It set out to {touch}" for touch in plan.touches]


def use(planner: Planner, call: Call, request: Any) -> Verdict:
    if request.preview:
        site = request.site(call)
        plan = planner(site, request)
        call.observed += _foretold(plan)
        return plan.preview() if plan.preview else ok("Nothing was changed.", code="preview")
    grant = _valid(call, request)
    site = request.site(call)
    if grant.target != _target(site):
        raise _mismatch("another project or root")
    with ExitStack() as held:
        if request.needs_stopped_root:
            held.enter_context(site.writes.turn())
            _valid(call, request)  # Another use may have had the turn first.
            held.enter_context(alone_on(site.binding.storage_root))
            require_stopped(site)
        plan = planner(site, request)
        if grant.subject != plan.subject:
            raise _mismatch("something that has changed since")
        _spend(site, request, plan)
        return plan.run()
