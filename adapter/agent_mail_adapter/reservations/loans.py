"""Reservations that are taken for the length of some work, and given back after it.

An agent has one reservation for a pattern, so several pieces of work can rest on one. The last to
end gives it back, unless the agent has meanwhile asked for it in its own right.
"""

from collections.abc import Iterable
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import Label
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.promises import Promise

_SLACK = 1.0


class Borrower(Value):
    """Part of each request that is made for some work."""

    borrower: Label


class Loan(NamedTuple):
    borrowers: list[str]
    latest: float
    """The latest expiry that the borrowers account for. A later one was asked for elsewhere."""


def of(visit: Visit, reservation_id: int) -> Loan | None:
    promise = promises.one(visit, visit.call.agent or "", reservation_id)
    return loan_in(promise) if promise else None


def loan_in(promise: Promise) -> Loan | None:
    return Loan(list(promise.borrowers), promise.borrowed_until) if promise.borrowers else None


def store(visit: Visit, reservation_id: int, loan: Loan | None) -> None:
    borrowers, until = loan or ((), 0)
    promises.amend(visit, reservation_id, borrowers=tuple(borrowers), borrowed_until=until)


def is_outgrown(loan: Loan, expires: float) -> bool:
    return expires > loan.latest + _SLACK


def make_own(visit: Visit, reservations: Iterable[Reservation]) -> None:
    """The caller was promised these outright, so the end of some work must not release them."""
    if not isinstance(visit.call.request, Borrower):
        for reservation in reservations:
            if of(visit, reservation.id):
                store(visit, reservation.id, None)
