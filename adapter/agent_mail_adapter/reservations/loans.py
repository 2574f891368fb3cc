"""Leases that are taken for the length of some work, and given back after it.

An agent has one row for a pattern, so several pieces of work can rest on one. The last to end gives
it back, unless the agent has meanwhile asked for it in its own right.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Lease
from agent_mail_adapter.engine.call import Call

_KIND = "loan"
_SLACK = 1.0


class Loan(NamedTuple):
    borrowers: list[str]
    latest: float
    """The latest expiry that the borrowers account for. A later one was asked for elsewhere."""


def of(call: Call, lease_id: int) -> Loan | None:
    kept = call.memory.get(_KIND, lease_id)
    return Loan(*kept) if kept else None


def store(call: Call, lease_id: int, loan: Loan | None) -> None:
    call.memory.set(_KIND, loan, lease_id)


def is_outgrown(loan: Loan, expires: float) -> bool:
    return expires > loan.latest + _SLACK


def make_own(call: Call, leases: Iterable[Lease]) -> None:
    """The caller was promised these outright, so the end of some work must not release them."""
    if not call.is_borrowing:
        call.memory.update(_KIND, {lease.id: None for lease in leases if of(call, lease.id)})


@contextmanager
def borrowing(call: Call) -> Iterator[None]:
    with call.turn():
        call.is_borrowing = True
        yield
