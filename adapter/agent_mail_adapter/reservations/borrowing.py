"""The three steps of `run` and `holding`. Each is an operation that also keeps the loan."""

from typing import Any

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import Label
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations import leases, loans
from agent_mail_adapter.reservations.leases import ReleaseRequest, RenewRequest
from agent_mail_adapter.reservations.loans import Loan
from agent_mail_adapter.reservations.looks import look
from agent_mail_adapter.reservations.reserve import ReserveRequest, reserve

# A top-up is rounded, and the server adds at least a minute.
_ROUNDING = 90

BORROW = Operation("reserve", "reservations.borrowing:BorrowRequest:borrow", "write", "", "")
PROLONG = Operation("renew", "reservations.borrowing:ProlongRequest:prolong", "write", "", "")
GIVE_BACK = Operation(
    "release", "reservations.borrowing:GiveBackRequest:give_back", "write", "", ""
)


class _Borrower(Value):
    borrower: Label


class BorrowRequest(_Borrower, ReserveRequest):
    pass


class ProlongRequest(_Borrower, RenewRequest):
    pass


class GiveBackRequest(_Borrower, ReleaseRequest):
    pass


def _expiries(verdict: Verdict) -> dict[int, float]:
    rows: list[Any] = [
        *(verdict.fields.get("reservations") or ()),
        *(verdict.fields.get("left") or ()),
    ]
    return {row["id"]: row["expires_at"].timestamp() for row in rows}


def borrow(call: Call, request: BorrowRequest) -> Verdict:
    with loans.borrowing(call):
        verdict = reserve(call, request)
        made, expiries = verdict.fields.get("made") or (), _expiries(verdict)
        for lease_id in expiries.keys() & made:
            loans.store(call, lease_id, Loan([request.borrower], expiries[lease_id]))
        asked = call.backend.now() + request.ttl_seconds + _ROUNDING
        held: list[Any] = list(verdict.fields.get("reservations") or ())
        for lease_id in {row["id"] for row in held} - {*made}:
            if loan := loans.of(call, lease_id):
                is_ours = expiries[lease_id] <= asked or not loans.is_outgrown(
                    loan, expiries[lease_id]
                )
                joined = Loan([*loan.borrowers, request.borrower], expiries[lease_id])
                loans.store(call, lease_id, joined if is_ours else None)
    return verdict


def prolong(call: Call, request: ProlongRequest) -> Verdict:
    with loans.borrowing(call):
        for lease_id in request.ids:  # First, as the renewal may land without a reply.
            if loan := loans.of(call, lease_id):
                loans.store(
                    call, lease_id, loan._replace(latest=loan.latest + request.extend_seconds)
                )
        return leases.renew(call, request)


def give_back(call: Call, request: GiveBackRequest) -> Verdict:
    with loans.borrowing(call):
        last: dict[int, Loan] = {}
        for lease_id in request.ids:
            if (loan := loans.of(call, lease_id)) and request.borrower in loan.borrowers:
                others = [name for name in loan.borrowers if name != request.borrower]
                loans.store(call, lease_id, loan._replace(borrowers=others) if others else None)
                last |= {} if others else {lease_id: loan}
        me = call.me().name
        ledger = look(call, lambda ledger: [] if last else ledger.of(me))
        wanted = {
            r.id for r in ledger.of(me) if r.id in last and loans.is_outgrown(last[r.id], r.expires)
        }
        if ids := tuple(lease_id for lease_id in last if lease_id not in wanted):
            return leases.release(call, request.model_copy(update={"ids": ids}))
    left = ledger.of(me)
    return ok(
        f"{me}: nothing was this work's to release; {counted(len(left), 'reservation')} left.",
        released=[],
        left=receipt_parts.reservations(call, left),
    )
