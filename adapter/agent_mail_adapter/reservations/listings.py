"""Gets the live reservations, from the server or from the remembered listing.

An answer reflects every operation that finished before the call began, so a remembered listing is
used only while the backend shows that nothing changed.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import (
    FIRST_CLAIM_ID,
    Position,
    Project,
    Rejected,
    Reservation,
)
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import Deadline, Instant, happened_since, instant
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.project import other_ledgers
from agent_mail_adapter.reservations import tracked
from agent_mail_adapter.reservations.idle_sweep import (
    active_until,
    idle_seconds,
    keep_holders_active,
    sweepable_at,
)
from agent_mail_adapter.reservations.ledger import LISTING, Ledger, Listing
from agent_mail_adapter.reservations.tracked import Tracked
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.places import Places

_EXPIRY_MARGIN = 3.0
_LONGEST_PATIENCE = 5.0
_SHARE_OF_THE_TIME = 1 / 3
_PROMPT_ANSWER = 0.3
_ROSTER_SECONDS = 30.0
Deciding = Callable[[Ledger], Iterable[Reservation]]


class _Roster(NamedTuple):
    """The project's agents, with where the server's log ended before they were read, and when."""

    project: Project
    position: Position
    read: float


_ROSTER = Cached("roster", _Roster)


def after_write(
    visit: Visit, ledger: Ledger, tool: str, written: Sequence[Reservation]
) -> Ledger | None:
    """Add the caller's own write to the ledger, unless a rival can have come before it."""
    ids = [reservation.id for reservation in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier reservation would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and visit.backend.advance(ledger.mark, tool, written, alone=alone)
    reservations = [reservation for reservation in ledger.rows if reservation.id not in ids]
    if not mark and not (unbroken and visit.backend.capabilities.ids_rise_by_one):
        visit.state.cache(LISTING, None)
        if not (visit.spares_listing and tool == "release"):
            return None
        Places(visit.state).wake_those_behind(ids)
        return Ledger(visit, reservations, None, ledger.last_id, is_confirmed=False)
    reservations = reservations if tool == "release" else sorted([*reservations, *written])
    earlier = kept.unswept if (kept := visit.state.cached(LISTING)) else {}
    after = Ledger(visit, reservations, mark or None, max([ledger.last_id, *ids]))
    after.is_confirmed = ledger.is_confirmed
    fresh = written if tool != "release" else ()
    return _remember(visit, after, earlier | _safe_from_sweep(visit, fresh))


def _safe_from_sweep(visit: Visit, reservations: Iterable[Reservation]) -> dict[str, float]:
    """Return until when no sweep can take each. One that fails halfway leaves no trace."""
    return {str(reservation.id): active_until(visit, reservation) for reservation in reservations}


def _remember(
    visit: Visit, ledger: Ledger, unswept: dict[str, float], began: Instant | None = None
) -> Ledger:
    """Store the listing. With `began` it is as the server sent it, and others can share it."""
    visit.live_ids = live = {reservation.id for reservation in ledger.rows}
    # No listing shows the end of a claim, for which a waiter looks by itself.
    Places(visit.state).wake_the_freed(lambda id_: id_ in live or id_ >= FIRST_CLAIM_ID)
    if not (ledger.mark or began):
        visit.state.cache(LISTING, None)
        return ledger
    unswept = {str(id_): unswept.get(str(id_), 0) for id_ in visit.live_ids}
    places = other_ledgers.places(visit)
    kept = Listing(ledger.rows, ledger.mark, ledger.last_id, began, unswept, places)
    visit.state.cache(LISTING, kept)
    return ledger


def listing(visit: Visit, *, ended_too: bool = False) -> list[Reservation]:
    """Ask the server for the reservations. Always list through this, as listing sweeps."""
    keep_holders_active(visit)
    held = tracked.held_by_all(visit, visit.backend.now())
    known = [each for each in held if visit.roster().agent(each.reservation.agent)]
    reservations = visit.backend.reservations(ended_too=ended_too)
    if not ended_too:
        _update_tracked(visit, known, reservations)
    return reservations


def _update_tracked(visit: Visit, known: list[Tracked], reservations: list[Reservation]) -> None:
    """Record which were lost, and for how long the caller's live ones are safe from the sweep."""
    live = {each.identity for each in reservations}
    tracked.note_losses(visit, (each for each in known if each.reservation.identity not in live))
    if me := visit.roster().agent(visit.call.agent or ""):
        own = (e for e in known if e.reservation.of(me.name) and e.reservation.identity in live)
        tracked.replace(
            visit, [(e, e._replace(unswept_until=sweepable_at(visit, me))) for e in own]
        )


def fresh_look(visit: Visit) -> Ledger:
    """Get the ledger by a listing that begins from now on, this call's or another's."""
    since = instant()
    # Not in the turn to list, for which the writer before may be waiting.
    keep_holders_active(visit)
    return _list_or_share(visit, since, lambda: None)


def look(visit: Visit, deciding: Deciding) -> Ledger:
    """Get the ledger by the cheapest sound way.

    `deciding` picks the reservations that the answer rests on, which must be known to be live.
    """
    # A writer must also see the writes of the turns before its own, and a later look its own.
    is_first = visit.live_ids is None and not (visit.call.turns or visit.call.wrote)
    since = visit.began if is_first else instant()
    keep_holders_active(visit)  # Also for the write that may follow.
    first = visit.state.cached(LISTING)

    def still_good(kept: Listing | None) -> Ledger | None:
        ledger = _unchanged(visit, kept)
        return ledger if ledger and _confirm(visit, ledger, deciding, kept) else None

    def newly_good() -> Ledger | None:
        kept = visit.state.cached(LISTING)
        return still_good(kept) if kept != first else None

    return still_good(first) or _list_or_share(visit, since, newly_good)


def recall(visit: Visit, deciding: Deciding) -> Ledger | None:
    """Return the remembered listing, if no change shows. It may not be `is_confirmed`."""
    kept = visit.state.cached(LISTING)
    if ledger := _unchanged(visit, kept):
        ledger.is_confirmed = _confirm(visit, ledger, deciding, kept)
    return ledger


def recall_with_roster(visit: Visit, deciding: Deciding) -> Ledger | None:
    """Get the remembered listing and agents by one request, if no reservation decides the answer.

    The counters show that the same server process answers and lets this caller in. A registration
    or a message would be in its log. Other activity only makes an agent seem idler than it is.
    """
    kept = visit.state.cached(LISTING)
    if not kept or visit.known_roster or any(deciding(Ledger(visit, kept.reservations, None, 0))):
        return None
    if not ((ledger := _unchanged(visit, kept)) and ledger.mark):
        return None
    roster, end, now = visit.state.cached(_ROSTER), ledger.mark.position, time.time()
    is_current = roster and roster.position == end and 0 <= now - roster.read < _ROSTER_SECONDS
    if roster and is_current and roster.project.agent(visit.call.agent or ""):
        visit.first_roster = visit.known_roster = roster.project
    else:
        visit.state.cache(_ROSTER, _Roster(visit.roster(), end, now))
    keep_holders_active(visit)
    visit.live_ids = {reservation.id for reservation in ledger.rows}
    return ledger


def _has_same_worktrees(visit: Visit, kept: Listing) -> bool:
    return kept.places == other_ledgers.places(visit)


def _unchanged(visit: Visit, kept: Listing | None) -> Ledger | None:
    """Return the remembered listing, if the backend shows no change and none is expiring."""
    if not (kept and kept.mark and _has_same_worktrees(visit, kept)):
        return None
    reservations = kept.reservations
    soon = visit.backend.now() + _EXPIRY_MARGIN
    if any(reservation.expires <= soon for reservation in reservations):
        return None
    mark = visit.backend.unchanged(kept.mark, visit.writes.queued_at())
    return Ledger(visit, reservations, mark, kept.last_id) if mark else None


def _confirm(visit: Visit, ledger: Ledger, deciding: Deciding, kept: Listing | None) -> bool:
    if not (kept and _are_surely_live(visit, list(deciding(ledger)), ledger, kept.unswept)):
        return False
    visit.live_ids = {reservation.id for reservation in ledger.rows}
    return True


def _list_or_share(visit: Visit, since: Instant, otherwise: Callable[[], Ledger | None]) -> Ledger:
    visit.roster()  # This proves the mailbox, and that the server lets this caller in.
    if shared := _shared_listing(visit, since):
        return shared
    with _turn_to_list(visit):
        return _shared_listing(visit, since) or otherwise() or _list(visit)


def _shared_listing(visit: Visit, since: Instant) -> Ledger | None:
    """Take another call's listing if it began after `since`, which needs no other proof."""
    kept = visit.state.cached(LISTING)
    if not (kept and kept.began and happened_since(kept.began, since)):
        return None
    if not _has_same_worktrees(visit, kept):
        return None
    reservations = kept.reservations
    visit.live_ids = {reservation.id for reservation in reservations}
    # The lister noted each loss. A reservation that it did not see may be newer than its listing.
    own = tracked.held(visit, visit.call.agent or "")
    _update_tracked(
        visit, [each for each in own if each.reservation.id in visit.live_ids], reservations
    )
    return Ledger(visit, reservations, kept.mark, kept.last_id)


def _list(visit: Visit) -> Ledger:
    mark = visit.backend.mark()
    began = instant()
    try:
        own = listing(visit)
        reservations = sorted([*own, *other_ledgers.reservations(visit)])
    except Rejected as error:
        raise degraded(
            "listing_failed",
            f"The reservations could not be listed, perhaps for a malformed pattern that another "
            f"client holds. {error.summary}",
        ) from None
    if mark and not archive.is_of(visit.binding.storage_root, visit.binding.slug, own):
        mark = None
    # No id from memory: a restored mailbox gives its ids out again.
    last_id = max((reservation.id for reservation in reservations), default=0)
    ledger = Ledger(visit, reservations, mark, last_id)
    return _remember(visit, ledger, _safe_from_sweep(visit, reservations if mark else ()), began)


def _are_surely_live(
    visit: Visit, reservations: list[Reservation], ledger: Ledger, unswept: dict[str, float]
) -> bool:
    """Tell whether none of these can have ended, or would be swept by a listing now."""
    if not reservations:
        return True
    now, place = visit.backend.now(), (visit.binding.storage_root, visit.binding.slug)
    return (
        visit.backend.capabilities.shows_every_end
        and all(
            min(unswept[str(reservation.id)], active_until(visit, reservation)) > now
            for reservation in reservations
        )
        and not archive.shows_an_end(*place, ledger.rows, within=idle_seconds(visit))
    )


@contextmanager
def _turn_to_list(visit: Visit) -> Iterator[None]:
    """Wait for this host's listing that is under way, unless it seems stuck.

    A server runs listings one after another, so ten at once make the last caller wait for all ten.
    """
    call, subject = visit.call, f"listing {visit.binding.mailbox}"
    with ExitStack() as held:
        while True:
            seconds = min(call.deadline.remaining() * _SHARE_OF_THE_TIME, _LONGEST_PATIENCE)
            try:
                held.enter_context(locks.turn(call.home, subject, Deadline(seconds)))
                break
            except Verdict:
                if not _is_sweeping(visit):
                    break
        yield


def _is_sweeping(visit: Visit) -> bool:
    """Tell whether a sweep holds up every request, which another listing would make worse."""
    asked = time.monotonic()
    visit.reread_roster()
    return time.monotonic() - asked > _PROMPT_ANSWER
