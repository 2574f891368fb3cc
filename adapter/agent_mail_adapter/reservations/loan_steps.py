"""The steps that renew and give back what `borrowing` took. Each also keeps the loan."""

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations import by_id, loans
from agent_mail_adapter.reservations.by_id import ReleaseRequest, RenewRequest
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.loans import Borrower, Loan


class ProlongRequest(Borrower, RenewRequest):
    pass


class GiveBackRequest(Borrower, ReleaseRequest):
    pass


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


PROLONG = Operation("renew", ProlongRequest, OnVisit(prolong))
GIVE_BACK = Operation("release", GiveBackRequest, OnVisit(give_back))
