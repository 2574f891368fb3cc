"""What a release must know beforehand. The server says how many it released, so reservations that
this host knows need no listing, which can take longer than the whole call may."""

from collections.abc import Collection
from functools import partial

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.reservations import promises, writes
from agent_mail_adapter.reservations.idle_sweep import swept_if_idle
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import recall
from agent_mail_adapter.state.writes import Write


def look_before_releasing(
    visit: Visit, ids: Collection[int], *, must_see_the_rest: bool = False
) -> tuple[Ledger, list[Write]]:
    """As `look_before_writing`, but the ledger may be only what this host last knew."""
    deciding = partial(_deciding, visit, set(ids))
    known = [promise.reservation for promise in promises.promised(visit, visit.me().name)]
    named = [reservation for reservation in known if reservation.id in ids]
    if must_see_the_rest or len(named) < len(set(ids)) or not _reply_will_do(visit, named):
        return writes.look_before_writing(visit, deciding)
    ledger = recall(visit, deciding) or Ledger(visit, known, None, 0, is_confirmed=False)
    visit.spares_listing = True
    return ledger, []


def say_what_was_not_seen(visit: Visit, ledger: Ledger) -> None:
    if not ledger.is_confirmed:
        visit.call.not_observed.append(
            "That left is complete and still live: it is what this host last knew, as the release "
            "did not wait for a listing; `ama status` will show it."
        )


def _reply_will_do(visit: Visit, named: list[Reservation]) -> bool:
    """A count does not say which of several had been swept."""
    return (
        visit.backend.capabilities.counts_releases
        and not writes.open_reservation_writes(visit, visit.call.agent)
        and (len(named) == 1 or all(_is_unswept(visit, each) for each in named))
    )


def _is_unswept(visit: Visit, reservation: Reservation) -> bool:
    known = promises.one(visit, reservation.agent, reservation.id)
    until = min(known.unswept_until, swept_if_idle(visit)) if known else 0
    return until > visit.backend.now() + visit.call.deadline.remaining()


def _deciding(visit: Visit, ids: set[int], ledger: Ledger) -> list[Reservation]:
    """What is left, and what may have been swept. The reply shows whether the rest was live."""
    mine = ledger.of(visit.call.agent)
    sure = {each.id for each in mine if each.id in ids and _is_unswept(visit, each)}
    at_stake = (ids | {reservation.id for reservation in mine}) - sure
    return [reservation for reservation in ledger.reservations if reservation.id in at_stake]
