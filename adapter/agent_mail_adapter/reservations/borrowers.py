"""Which pieces of work rest on a reservation that was taken only for their length.

An agent has one reservation for a pattern, so several pieces of work can rest on one. The last to
end gives it back, unless the agent has meanwhile asked for it in its own right. Each change needs
this host's turn.
"""

from collections.abc import Iterable

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.reservations import tracked
from agent_mail_adapter.reservations.tracked import Tracked

_SLACK = 1.0
# A top-up is rounded, and the server adds at least a minute.
_ROUNDING = 90


def of(visit: Visit, reservation: Reservation) -> tuple[str, ...]:
    known = tracked.one(visit, reservation.agent, reservation.id)
    return known.borrowers if known else ()


def _borrowed(visit: Visit, ids: Iterable[int]) -> dict[int, Tracked]:
    known = (tracked.one(visit, visit.call.agent or "", id_) for id_ in ids)
    return {each.reservation.id: each for each in known if each and each.borrowers}


def is_outgrown(borrowed: Tracked, now: Reservation) -> bool:
    """Whether it lasts longer than its borrowers asked, so that another host must have asked."""
    return now.expires > borrowed.borrowed_until + _SLACK


def begin(visit: Visit, borrower: str, made: Iterable[Reservation]) -> None:
    for each in made:
        tracked.amend(visit, each.id, borrowers=(borrower,), borrowed_until=each.expires)


def join(visit: Visit, borrower: str, held: Iterable[Reservation], ttl: int) -> None:
    """Add a borrower to those of these reservations that other work has borrowed."""
    asked = visit.backend.now() + ttl + _ROUNDING
    for each in held:
        if known := _borrowed(visit, [each.id]).get(each.id):
            is_owned = each.expires > asked and is_outgrown(known, each)
            names = () if is_owned else (*known.borrowers, borrower)
            tracked.amend(visit, each.id, borrowers=names, borrowed_until=each.expires)


def prolong(visit: Visit, ids: Iterable[int], seconds: int) -> None:
    for id_, known in _borrowed(visit, ids).items():
        tracked.amend(visit, id_, borrowed_until=known.borrowed_until + seconds)


def leave(visit: Visit, borrower: str, ids: Iterable[int]) -> dict[int, Tracked]:
    """Take a borrower off these reservations, and return those of which it was the last."""
    own = {id_: each for id_, each in _borrowed(visit, ids).items() if borrower in each.borrowers}
    for id_, known in own.items():
        tracked.amend(visit, id_, borrowers=tuple(n for n in known.borrowers if n != borrower))
    return {id_: each for id_, each in own.items() if set(each.borrowers) == {borrower}}


def make_own(visit: Visit, reservations: Iterable[Reservation]) -> None:
    """Mark these as the caller's own, which the end of some work must not release."""
    for id_ in _borrowed(visit, (each.id for each in reservations)):
        tracked.amend(visit, id_, borrowers=())
