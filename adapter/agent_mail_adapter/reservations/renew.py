"""Renews reservations by id."""

from collections.abc import Sequence
from functools import partial

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import DAY, spoken_span
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import notices, temporary, writes
from agent_mail_adapter.reservations.idle_sweep import idle_sweep_at, keep_active
from agent_mail_adapter.reservations.ledger import Ledger, conflict, spoken
from agent_mail_adapter.reservations.selection import live_and_ended
from agent_mail_adapter.reservations.writes import report_renewals, unreported_renewals


def _not_held(context: ServerContext, ended: list[Reservation]) -> Verdict:
    return Verdict(
        Outcome.NOT_HELD,
        "lease_ended",
        f"Reservation {listed(reservation.id for reservation in ended)} has ended and cannot be "
        "renewed; reserve again before editing.",
        lost=notices.shown_as_lost(context, ended),
    )


def _too_long(context: ServerContext, reservation: Reservation, seconds: int) -> bool:
    return reservation.expires + seconds > context.backend.now() + DAY + 60


def _deciding_a_renewal(
    context: ServerContext, ids: set[int], seconds: int, ledger: Ledger
) -> list[Reservation]:
    """List what must be known to be live. For a single id, the server's reply shows that."""
    named = ledger.with_ids(ids)
    will_be_sent = not unreported_renewals(context, ids) and not any(
        not each.of(context.call.agent) or ledger.beating(each) or _too_long(context, each, seconds)
        for each in named
    )
    if len(ids) == 1 and will_be_sent:
        return []
    return [*named, *ledger.with_rivals(ledger.of(context.call.agent))]


def renew(
    context: ServerContext, named: Sequence[int], seconds: int, *, is_for_job: bool
) -> Verdict:
    """Add seconds to all of these reservations, or to none."""
    ids = set(named)
    with context.writes.turn():
        if is_for_job:  # First, as the renewal may land without a reply.
            temporary.prolong(context, named, seconds)
        me = context.me().name
        keep_active(context)
        deciding = partial(_deciding_a_renewal, context, ids, seconds)
        ledger, unknown = writes.look_before_writing(context, deciding)
        live, ended = live_and_ended(context, ledger, named, me)
        if ended:
            return _not_held(context, ended)
        if clashes := [clash for each in live for clash in ledger.beating(each)]:
            advice = "yours came later and holds nothing, so nothing was renewed"
            left = receipt_parts.reservations(context, ledger.of(me))
            return conflict(context, "beaten", clashes, advice, left=left)
        for earlier in unknown:
            if earlier.intent.touches(ids):
                return context.writes.still_unknown(earlier)
        if not is_for_job:
            temporary.make_own(context, live)
        for renewal in report_renewals(context, ids):
            if renewal.ids() == ids and renewal.seconds == seconds:
                return _renewed(context, live, "already_renewed")
        if any(_too_long(context, reservation, seconds) for reservation in live):
            summary = "That would leave more than 24 h, so nothing was renewed; add less time."
            return refused("ttl_too_long", summary)
        ledger, failure = writes.extend(context, ledger, live, seconds)
    if ended := ledger.lacks(live):
        return _not_held(context, ended)
    now = {reservation.id: reservation for reservation in ledger.reservations}
    if any(now[old.id].expires < old.expires + seconds - 1 for old in live):
        return failure or degraded(
            "not_renewed", "The server does not show the longer reservation; see `ama status`."
        )
    return _renewed(context, [now[old.id] for old in live], None)


def _renewed(context: ServerContext, reservations: list[Reservation], code: Code | None) -> Verdict:
    remaining = min(reservation.expires for reservation in reservations) - context.backend.now()
    verb = "An earlier try had already renewed" if code else "Renewed"
    return ok(
        f"{verb} {spoken(reservations)}; {spoken_span(remaining)} remain.",
        code=code,
        reservations=receipt_parts.reservations(context, reservations),
        idle_sweep_at=idle_sweep_at(context, reservations),
    )
