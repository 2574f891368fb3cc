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

_KIND = "loan"
_SLACK = 1.0


class Borrower(Value):
    """Part of each request that is made for some work."""

    borrower: Label


class Loan(NamedTuple):
    borrowers: list[str]
    latest: float
    """The latest expiry that the borrowers account for. A later one was asked for elsewhere."""


def of(visit: Visit, reservation_id: int) -> Loan | None:
    kept = visit.memory.get(_KIND, reservation_id)
    return Loan(*kept) if kept else None


def store(visit: Visit, reservation_id: int, loan: Loan | None) -> None:
    visit.memory.set(_KIND, loan, reservation_id)


def is_outgrown(loan: Loan, expires: float) -> bool:
    return expires > loan.latest + _SLACK


def make_own(visit: Visit, reservations: Iterable[Reservation]) -> None:
    """The caller was promised these outright, so the end of some work must not release them."""
    if not isinstance(visit.call.request, Borrower):
        visit.memory.update(
            _KIND,
            {reservation.id: None for reservation in reservations if of(visit, reservation.id)},
        )
