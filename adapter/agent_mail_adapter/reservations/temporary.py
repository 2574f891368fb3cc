"""Notes which jobs rest on a reservation that was taken only for their length, as by `ama run`.

An agent has one reservation for a pattern, so several jobs can rest on one. The last to end gives
it back, unless the agent has meanwhile asked for it in its own right. Each change needs this host's
turn.
"""

from collections.abc import Iterable

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.reservations import tracked
from agent_mail_adapter.reservations.tracked import Tracked

_SLACK = 1.0
# A top-up is rounded, and the server adds at least a minute.
_ROUNDING = 90


def jobs_of(context: ServerContext, reservation: Reservation) -> tuple[str, ...]:
    known = tracked.one(context, reservation.agent, reservation.id)
    return known.jobs if known else ()


def _temporary(context: ServerContext, ids: Iterable[int]) -> dict[int, Tracked]:
    known = (tracked.one(context, context.call.agent or "", id_) for id_ in ids)
    return {each.reservation.id: each for each in known if each and each.jobs}


def is_outgrown(known: Tracked, now: Reservation) -> bool:
    """Tell whether it lasts longer than its jobs asked, so that another host has asked."""
    return now.expires > known.jobs_until + _SLACK


def begin(context: ServerContext, job: str, made: Iterable[Reservation]) -> None:
    """Mark new reservations as made for this job alone."""
    for each in made:
        tracked.amend(context, each.id, jobs=(job,), jobs_until=each.expires)


def join(context: ServerContext, job: str, held: Iterable[Reservation], ttl: int) -> None:
    """Add a job to those of these reservations that were made for other jobs."""
    asked = context.backend.now() + ttl + _ROUNDING
    for each in held:
        if known := _temporary(context, [each.id]).get(each.id):
            is_owned = each.expires > asked and is_outgrown(known, each)
            names = () if is_owned else (*known.jobs, job)
            tracked.amend(context, each.id, jobs=names, jobs_until=each.expires)


def prolong(context: ServerContext, ids: Iterable[int], seconds: int) -> None:
    """Note that a job is about to renew these reservations."""
    for id_, known in _temporary(context, ids).items():
        tracked.amend(context, id_, jobs_until=known.jobs_until + seconds)


def leave(context: ServerContext, job: str, ids: Iterable[int]) -> dict[int, Tracked]:
    """Take a job off these reservations, and return those of which it was the last."""
    own = {id_: each for id_, each in _temporary(context, ids).items() if job in each.jobs}
    for id_, known in own.items():
        tracked.amend(context, id_, jobs=tuple(n for n in known.jobs if n != job))
    return {id_: each for id_, each in own.items() if set(each.jobs) == {job}}


def make_own(context: ServerContext, reservations: Iterable[Reservation]) -> None:
    """Mark these as the caller's own, which the end of a job must not release."""
    for id_ in _temporary(context, (each.id for each in reservations)):
        tracked.amend(context, id_, jobs=())
