"""Reserving paths as a loan, for `run`, `holding` and claims."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.reservations import claims, loans, notices
from agent_mail_adapter.reservations.loans import Borrower, Loan
from agent_mail_adapter.reservations.reserve import ReserveRequest, take
from agent_mail_adapter.reservations.waiting import Waiter, in_turn

# A top-up is rounded, and the server adds at least a minute.
_ROUNDING = 90


class BorrowRequest(Borrower, ReserveRequest):
    pass


def _expiries(verdict: Verdict) -> dict[int, float]:
    reservations: list[Any] = [
        *(verdict.fields.get("reservations") or ()),
        *(verdict.fields.get("left") or ()),
    ]
    return {
        reservation["id"]: reservation["expires_at"].timestamp() for reservation in reservations
    }


def borrow(visit: Visit, request: BorrowRequest) -> Verdict:
    return in_turn(visit, request, request.wait_seconds, _borrow_now)


def _borrow_now(visit: Visit, request: BorrowRequest, waiter: Waiter | None) -> Verdict:
    return take(visit, request, waiter, partial(_keep_loans, visit, request))


def _keep_loans(visit: Visit, request: BorrowRequest, verdict: Verdict) -> None:
    made, expiries = verdict.fields.get("made") or (), _expiries(verdict)
    for reservation_id in expiries.keys() & made:
        loans.store(visit, reservation_id, Loan([request.borrower], expiries[reservation_id]))
    asked = visit.backend.now() + request.ttl_seconds + _ROUNDING
    held: list[Any] = list(verdict.fields.get("reservations") or ())
    for reservation_id in {reservation["id"] for reservation in held} - {*made}:
        if loan := loans.of(visit, reservation_id):
            is_ours = expiries[reservation_id] <= asked or not loans.is_outgrown(
                loan, expiries[reservation_id]
            )
            joined = Loan([*loan.borrowers, request.borrower], expiries[reservation_id])
            loans.store(visit, reservation_id, joined if is_ours else None)


BORROW = Operation("reserve", BorrowRequest, OnVisit(borrow, notices.tell_of_waiters))


def claim(visit: Visit, patterns: Sequence[str], seconds: int, run: str) -> Receipt:
    terms = {"ttl_seconds": seconds, "exclusive": True, "reason": claims.REASON}
    fields = terms | {"paths": patterns, "withdraw_if_beaten": True}
    return claims.as_borrower(visit, BORROW, visit.me().name, run, fields)
