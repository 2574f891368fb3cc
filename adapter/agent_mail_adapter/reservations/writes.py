"""The three writes to the ledger, what each is then seen to have done, and their recovery."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agent_mail_adapter.backends.protocol import Objection, Rejected, Reservation, Unknown
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.engine.write_log import is_overdue
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.reservations import handover, tracked
from agent_mail_adapter.reservations.idle_sweep import idle_limit_is_unread, sweepable_at
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import after_write, fresh_look, look
from agent_mail_adapter.state.writes import Write

RESERVATION_WRITES = ("reserve", "renew", "release", "force-release")


def open_reservation_writes(visit: Visit, agent: str | None) -> list[Write]:
    return [
        w
        for w in visit.writes.in_state("unknown", agent=agent)
        if w.operation in RESERVATION_WRITES
    ]


def settle_reservation_writes(visit: Visit, ledger: Ledger, writes: list[Write]) -> list[Write]:
    """Settle what a fresh ledger shows, and return the writes that are still unknown."""
    unknown = []
    for write in writes:
        if has_landed(visit, ledger, write):
            visit.writes.settle(write, "landed" if write.operation == "renew" else "done")
        elif is_overdue(write):
            visit.writes.settle(write, "failed")
        else:
            unknown.append(write)
    return unknown


def has_landed(visit: Visit, ledger: Ledger, write: Write) -> bool:
    """Whether the ledger shows all of the write. The part that it shows is remembered."""
    if write.operation == "reserve":
        paths, last_id = set(write.detail["paths"]), write.detail["last_id"]
        made = [each for each in ledger.of(write.agent) if each.id > last_id and each.path in paths]
        tracked.remember(visit, made)
        return {reservation.path for reservation in made} == paths
    before = [Reservation(*fields) for fields in write.detail["leases"]]
    same = {old.identity for old in before}
    live = {
        reservation.id: reservation
        for reservation in ledger.reservations
        if reservation.identity in same
    }
    if write.operation == "renew":
        renewed = [live[old.id] for old in before if old.id in live]
        tracked.remember(visit, renewed)
        return all(live[old.id].expires > old.expires + 1 for old in before if old.id in live)
    gone = [reservation for reservation in before if reservation.id not in live]
    tracked.remember(visit, gone, released=write.operation == "release")
    return len(gone) == len(before)


def unreported_renewals(visit: Visit, ids: set[int]) -> list[Write]:
    landed = visit.writes.in_state("landed", agent=visit.call.agent)
    return [w for w in landed if w.operation == "renew" and w.reservation_ids() & ids]


def report_renewals(visit: Visit, ids: set[int]) -> list[Write]:
    """The landed renewals of these reservations that the caller has not heard of, and now will."""
    renewals = unreported_renewals(visit, ids)
    for write in renewals:
        visit.writes.settle(write, "done")
    return renewals


def look_before_writing(
    visit: Visit, deciding: Callable[[Ledger], Iterable[Reservation]]
) -> tuple[Ledger, list[Write]]:
    """The ledger, and the caller's earlier writes that it leaves unknown."""
    if earlier := open_reservation_writes(visit, visit.call.agent):
        ledger = fresh_look(visit)
        return ledger, settle_reservation_writes(visit, ledger, earlier)
    return look(visit, deciding), []


def _write(
    visit: Visit,
    ledger: Ledger,
    tool: str,
    detail: dict[str, Any],
    send: Callable[[], list[Reservation] | None],
) -> tuple[Ledger, Verdict | None]:
    """`send` gives the reservations as written, or None if its reply is no proof. A failure is
    returned, not raised, because only the ledger can say how much of the write stuck."""
    failure = None
    try:
        with visit.writing(tool, detail, may_stick=True) as write:
            written = send()
            if tool == "renew":  # Until the caller is told, a repeat must not add the time again.
                visit.writes.settle(write, "landed" if written else "unknown")
    except (Unknown, Rejected) as error:
        failure, written = error, None
    try:
        after = after_write(visit, ledger, tool, written) if written is not None else None
        after = after or fresh_look(visit)
    except Verdict as second:
        if not failure:
            visit.call.observed.append(f"The server accepted the {tool}.")
        visit.call.not_observed.append(f"The ledger after the {tool}; `ama status` will show it.")
        cause = failure or second
        raise Unknown(cause.code or "unverified", cause.summary) from None
    if not failure or has_landed(visit, after, write):
        visit.writes.settle(write, "done")
    elif isinstance(failure, Rejected):
        visit.writes.settle(write, "failed")
    return after, failure


def add(
    visit: Visit, ledger: Ledger, paths: Sequence[str], ttl: int, exclusive: bool, reason: str
) -> tuple[Ledger, Verdict | None, list[Objection]]:
    """Also gives the conflicts that the server reported."""
    objections: list[Objection] = []

    def send() -> list[Reservation] | None:
        nonlocal objections
        made, objections = visit.backend.reserve(visit.me().name, paths, ttl, exclusive, reason)
        tracked.remember(visit, made, unswept_until=sweepable_at(visit, visit.me()))
        whole = sorted(reservation.path for reservation in made) == sorted(paths)
        is_foreseen = all(any(map(each.names, ledger.reservations)) for each in objections)
        # The second look is also the chance to read the server's sweep settings.
        return made if whole and is_foreseen and not idle_limit_is_unread(visit) else None

    terms = {"ttl_seconds": ttl, "exclusive": exclusive, "reason": reason}
    detail = {"paths": paths, "last_id": ledger.last_id, **terms}
    after, failure = _write(visit, ledger, "reserve", detail, send)
    return after, failure, objections


def extend(
    visit: Visit, ledger: Ledger, reservations: Sequence[Reservation], seconds: int
) -> tuple[Ledger, Verdict | None]:
    def send() -> list[Reservation] | None:
        expiries = visit.backend.renew(
            visit.me().name, [reservation.id for reservation in reservations], seconds
        )
        if expiries.keys() != {reservation.id for reservation in reservations}:
            return None
        renewed = [
            reservation._replace(expires=expiries[reservation.id]) for reservation in reservations
        ]
        tracked.remember(visit, renewed, unswept_until=sweepable_at(visit, visit.me()))
        return renewed

    return _write(visit, ledger, "renew", {"leases": reservations, "seconds": seconds}, send)


def remove(
    visit: Visit, ledger: Ledger, reservations: Sequence[Reservation]
) -> tuple[Ledger, Verdict | None, int]:
    """Also says how many of them the server found ended already."""
    missed = 0
    handover.note_release(visit, reservations)

    def send() -> list[Reservation] | None:
        nonlocal missed
        count = visit.backend.release(
            visit.me().name, [reservation.id for reservation in reservations]
        )
        if count != len(reservations):
            missed = len(reservations) - count if visit.backend.capabilities.counts_releases else 0
            return None
        tracked.remember(visit, reservations, released=True)
        return list(reservations)

    after, failure = _write(visit, ledger, "release", {"leases": reservations}, send)
    tracked.remember(visit, after.lacks(reservations), released=missed < len(reservations))
    return after, failure, missed
