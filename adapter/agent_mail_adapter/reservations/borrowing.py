"""The three steps of `run` and `holding`. Each is an operation that also keeps the loan."""

from functools import partial
from typing import Any

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations import by_id, loans
from agent_mail_adapter.reservations.by_id import ReleaseRequest, RenewRequest
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.loans import Borrower, Loan
from agent_mail_adapter.reservations.reserve import ReserveRequest, take
from agent_mail_adapter.reservations.waiting import Waiter, in_turn

# A top-up is rounded, and the server adds at least a minute.
_ROUNDING = 90


class BorrowRequest(Borrower, ReserveRequest):
    pass


class ProlongRequest(Borrower, RenewRequest):
    pass


class GiveBackRequest(Borrower, ReleaseRequest):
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


def prolong(visit: Visit, request: ProlongRequest) -> Verdict:
    with visit.writes.turn():
        for reservation_id in request.ids:  # First, as the renewal may land without a reply.
            if loan := loans.of(visit, reservation_id):
                loans.store(
                    visit,
                    reservation_id,
                    loan._replace(latest=loan.latest + request.extend_seconds),
                )
        return by_id.renew(visit, request)


def give_back(visit: Visit, request: GiveBackRequest) -> Verdict:
    with visit.writes.turn():
        last: dict[int, Loan] = {}
        for reservation_id in request.ids:
            if (loan := loans.of(visit, reservation_id)) and request.borrower in loan.borrowers:
                others = [name for name in loan.borrowers if name != request.borrower]
                loans.store(
                    visit, reservation_id, loan._replace(borrowers=others) if others else None
                )
                last |= {} if others else {reservation_id: loan}
        me = visit.me().name
        ledger = look(visit, lambda ledger: [] if last else ledger.of(me))
        wanted = {
            r.id for r in ledger.of(me) if r.id in last and loans.is_outgrown(last[r.id], r.expires)
        }
        if ids := tuple(reservation_id for reservation_id in last if reservation_id not in wanted):
            return by_id.release(visit, request.model_copy(update={"ids": ids}))
    left = ledger.of(me)
    return ok(
        f"{me}: nothing was this work's to release; {counted(len(left), 'reservation')} left.",
        released=[],
        left=receipt_parts.reservations(visit, left),
    )
