"""Renews reservations by id."""

from collections.abc import Sequence
from functools import partial

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import DAY, spoken_span
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import notices, temporary, writes
from agent_mail_adapter.reservations.idle_sweep import idle_sweep_at, keep_active
from agent_mail_adapter.reservations.ledger import Ledger, conflict, spoken
from agent_mail_adapter.reservations.selection import live_and_ended
from agent_mail_adapter.reservations.writes import report_renewals, unreported_renewals


def _not_held(visit: Visit, ended: list[Reservation]) -> Verdict:
    return Verdict(
        Outcome.NOT_HELD,
        "lease_ended",
        f"Reservation {listed(reservation.id for reservation in ended)} has ended and cannot be "
        "renewed; reserve again before editing.",
        lost=notices.shown_as_lost(visit, ended),
    )


def _too_long(visit: Visit, reservation: Reservation, seconds: int) -> bool:
    return reservation.expires + seconds > visit.backend.now() + DAY + 60


def _deciding_a_renewal(
    visit: Visit, ids: set[int], seconds: int, ledger: Ledger
) -> list[Reservation]:
    """List what must be known to be live. For a single id, the server's reply shows that."""
    named = ledger.with_ids(ids)
    will_be_sent = not unreported_renewals(visit, ids) and not any(
        not each.of(visit.call.agent) or ledger.beating(each) or _too_long(visit, each, seconds)
        for each in named
    )
    if len(ids) == 1 and will_be_sent:
        return []
    return [*named, *ledger.with_rivals(ledger.of(visit.call.agent))]


def renew(visit: Visit, named: Sequence[int], seconds: int, *, is_for_job: bool) -> Verdict:
    """Add seconds to all of these reservations, or to none."""
    ids = set(named)
    with visit.writes.turn():
        if is_for_job:  # First, as the renewal may land without a reply.
            temporary.prolong(visit, named, seconds)
        me = visit.me().name
        keep_active(visit)
        deciding = partial(_deciding_a_renewal, visit, ids, seconds)
        ledger, unknown = writes.look_before_writing(visit, deciding)
        live, ended = live_and_ended(visit, ledger, named, me)
        if ended:
            return _not_held(visit, ended)
        if clashes := [clash for each in live for clash in ledger.beating(each)]:
            advice = "yours came later and holds nothing, so nothing was renewed"
            left = receipt_parts.reservations(visit, ledger.of(me))
            return conflict(visit, "beaten", clashes, advice, left=left)
        for earlier in unknown:
            if earlier.intent.touches(ids):
                return visit.writes.still_unknown(earlier)
        if not is_for_job:
            temporary.make_own(visit, live)
        for renewal in report_renewals(visit, ids):
            if renewal.ids() == ids and renewal.seconds == seconds:
                return _renewed(visit, live, "already_renewed")
        if any(_too_long(visit, reservation, seconds) for reservation in live):
            summary = "That would leave more than 24 h, so nothing was renewed; add less time."
            return refused("ttl_too_long", summary)
        ledger, failure = writes.extend(visit, ledger, live, seconds)
    if ended := ledger.lacks(live):
        return _not_held(visit, ended)
    now = {reservation.id: reservation for reservation in ledger.reservations}
    if any(now[old.id].expires < old.expires + seconds - 1 for old in live):
        return failure or degraded(
            "not_renewed", "The server does not show the longer reservation; see `ama status`."
        )
    return _renewed(visit, [now[old.id] for old in live], None)


def _renewed(visit: Visit, reservations: list[Reservation], code: Code | None) -> Verdict:
    remaining = min(reservation.expires for reservation in reservations) - visit.backend.now()
    verb = "An earlier try had already renewed" if code else "Renewed"
    return ok(
        f"{verb} {spoken(reservations)}; {spoken_span(remaining)} remain.",
        code=code,
        reservations=receipt_parts.reservations(visit, reservations),
        idle_sweep_at=idle_sweep_at(visit, reservations),
    )
