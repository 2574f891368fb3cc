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
from agent_mail_adapter.engine.server_context import ServerContext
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
    context: ServerContext, ledger: Ledger, tool: str, written: Sequence[Reservation]
) -> Ledger | None:
    """Add the caller's own write to the ledger, unless a rival can have come before it."""
    ids = [reservation.id for reservation in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier reservation would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and context.backend.advance(ledger.mark, tool, written, alone=alone)
    reservations = [reservation for reservation in ledger.rows if reservation.id not in ids]
    if not mark and not (unbroken and context.backend.capabilities.ids_rise_by_one):
        context.state.cache(LISTING, None)
        if not (context.spares_listing and tool == "release"):
            return None
        Places(context.state).wake_those_behind(ids)
        return Ledger(context, reservations, None, ledger.last_id, is_confirmed=False)
    reservations = reservations if tool == "release" else sorted([*reservations, *written])
    earlier = kept.unswept if (kept := context.state.cached(LISTING)) else {}
    after = Ledger(context, reservations, mark or None, max([ledger.last_id, *ids]))
    after.is_confirmed = ledger.is_confirmed
    fresh = written if tool != "release" else ()
    return _remember(context, after, earlier | _safe_from_sweep(context, fresh))


def _safe_from_sweep(
    context: ServerContext, reservations: Iterable[Reservation]
) -> dict[str, float]:
    """Return until when no sweep can take each. One that fails halfway leaves no trace."""
    return {str(reservation.id): active_until(context, reservation) for reservation in reservations}


def _remember(
    context: ServerContext, ledger: Ledger, unswept: dict[str, float], began: Instant | None = None
) -> Ledger:
    """Store the listing. With `began` it is as the server sent it, and others can share it."""
    context.live_ids = live = {reservation.id for reservation in ledger.rows}
    # No listing shows the end of a claim, for which a waiter looks by itself.
    Places(context.state).wake_the_freed(lambda id_: id_ in live or id_ >= FIRST_CLAIM_ID)
    if not (ledger.mark or began):
        context.state.cache(LISTING, None)
        return ledger
    unswept = {str(id_): unswept.get(str(id_), 0) for id_ in context.live_ids}
    places = other_ledgers.places(context)
    kept = Listing(ledger.rows, ledger.mark, ledger.last_id, began, unswept, places)
    context.state.cache(LISTING, kept)
    return ledger


def listing(context: ServerContext, *, ended_too: bool = False) -> list[Reservation]:
    """Ask the server for the reservations. Always list through this, as listing sweeps."""
    keep_holders_active(context)
    held = tracked.held_by_all(context, context.backend.now())
    known = [each for each in held if context.roster().agent(each.reservation.agent)]
    reservations = context.backend.reservations(ended_too=ended_too)
    if not ended_too:
        _update_tracked(context, known, reservations)
    return reservations


def _update_tracked(
    context: ServerContext, known: list[Tracked], reservations: list[Reservation]
) -> None:
    """Record which were lost, and for how long the caller's live ones are safe from the sweep."""
    live = {each.identity for each in reservations}
    tracked.note_losses(context, (each for each in known if each.reservation.identity not in live))
    if me := context.roster().agent(context.call.agent or ""):
        own = (e for e in known if e.reservation.of(me.name) and e.reservation.identity in live)
        tracked.replace(
            context, [(e, e._replace(unswept_until=sweepable_at(context, me))) for e in own]
        )


def fresh_look(context: ServerContext) -> Ledger:
    """Get the ledger by a listing that begins from now on, this call's or another's."""
    since = instant()
    # Not in the turn to list, for which the writer before may be waiting.
    keep_holders_active(context)
    return _list_or_share(context, since, lambda: None)


def look(context: ServerContext, deciding: Deciding) -> Ledger:
    """Get the ledger by the cheapest sound way.

    `deciding` picks the reservations that the answer rests on, which must be known to be live.
    """
    # A writer must also see the writes of the turns before its own, and a later look its own.
    is_first = context.live_ids is None and not (context.call.turns or context.call.wrote)
    since = context.began if is_first else instant()
    keep_holders_active(context)  # Also for the write that may follow.
    first = context.state.cached(LISTING)

    def still_good(kept: Listing | None) -> Ledger | None:
        ledger = _unchanged(context, kept)
        return ledger if ledger and _confirm(context, ledger, deciding, kept) else None

    def newly_good() -> Ledger | None:
        kept = context.state.cached(LISTING)
        return still_good(kept) if kept != first else None

    return still_good(first) or _list_or_share(context, since, newly_good)


def recall(context: ServerContext, deciding: Deciding) -> Ledger | None:
    """Return the remembered listing, if no change shows. It may not be `is_confirmed`."""
    kept = context.state.cached(LISTING)
    if ledger := _unchanged(context, kept):
        ledger.is_confirmed = _confirm(context, ledger, deciding, kept)
    return ledger


def recall_with_roster(context: ServerContext, deciding: Deciding) -> Ledger | None:
    """Get the remembered listing and agents by one request, if no reservation decides the answer.

    The counters show that the same server process answers and lets this caller in. A registration
    or a message would be in its log. Other activity only makes an agent seem idler than it is.
    """
    kept = context.state.cached(LISTING)
    if (
        not kept
        or context.known_roster
        or any(deciding(Ledger(context, kept.reservations, None, 0)))
    ):
        return None
    if not ((ledger := _unchanged(context, kept)) and ledger.mark):
        return None
    roster, end, now = context.state.cached(_ROSTER), ledger.mark.position, time.time()
    is_current = roster and roster.position == end and 0 <= now - roster.read < _ROSTER_SECONDS
    if roster and is_current and roster.project.agent(context.call.agent or ""):
        context.first_roster = context.known_roster = roster.project
    else:
        context.state.cache(_ROSTER, _Roster(context.roster(), end, now))
    keep_holders_active(context)
    context.live_ids = {reservation.id for reservation in ledger.rows}
    return ledger


def _has_same_worktrees(context: ServerContext, kept: Listing) -> bool:
    return kept.places == other_ledgers.places(context)


def _unchanged(context: ServerContext, kept: Listing | None) -> Ledger | None:
    """Return the remembered listing, if the backend shows no change and none is expiring."""
    if not (kept and kept.mark and _has_same_worktrees(context, kept)):
        return None
    reservations = kept.reservations
    soon = context.backend.now() + _EXPIRY_MARGIN
    if any(reservation.expires <= soon for reservation in reservations):
        return None
    mark = context.backend.unchanged(kept.mark, context.writes.queued_at())
    return Ledger(context, reservations, mark, kept.last_id) if mark else None


def _confirm(
    context: ServerContext, ledger: Ledger, deciding: Deciding, kept: Listing | None
) -> bool:
    if not (kept and _are_surely_live(context, list(deciding(ledger)), ledger, kept.unswept)):
        return False
    context.live_ids = {reservation.id for reservation in ledger.rows}
    return True


def _list_or_share(
    context: ServerContext, since: Instant, otherwise: Callable[[], Ledger | None]
) -> Ledger:
    context.roster()  # This proves the mailbox, and that the server lets this caller in.
    if shared := _shared_listing(context, since):
        return shared
    with _turn_to_list(context):
        return _shared_listing(context, since) or otherwise() or _list(context)


def _shared_listing(context: ServerContext, since: Instant) -> Ledger | None:
    """Take another call's listing if it began after `since`, which needs no other proof."""
    kept = context.state.cached(LISTING)
    if not (kept and kept.began and happened_since(kept.began, since)):
        return None
    if not _has_same_worktrees(context, kept):
        return None
    reservations = kept.reservations
    context.live_ids = {reservation.id for reservation in reservations}
    # The lister noted each loss. A reservation that it did not see may be newer than its listing.
    own = tracked.held(context, context.call.agent or "")
    _update_tracked(
        context, [each for each in own if each.reservation.id in context.live_ids], reservations
    )
    return Ledger(context, reservations, kept.mark, kept.last_id)


def _list(context: ServerContext) -> Ledger:
    mark = context.backend.mark()
    began = instant()
    try:
        own = listing(context)
        reservations = sorted([*own, *other_ledgers.reservations(context)])
    except Rejected as error:
        raise degraded(
            "listing_failed",
            f"The reservations could not be listed, perhaps for a malformed pattern that another "
            f"client holds. {error.summary}",
        ) from None
    if mark and not archive.is_of(context.binding.storage_root, context.binding.slug, own):
        mark = None
    # No id from memory: a restored mailbox gives its ids out again.
    last_id = max((reservation.id for reservation in reservations), default=0)
    ledger = Ledger(context, reservations, mark, last_id)
    return _remember(
        context, ledger, _safe_from_sweep(context, reservations if mark else ()), began
    )


def _are_surely_live(
    context: ServerContext,
    reservations: list[Reservation],
    ledger: Ledger,
    unswept: dict[str, float],
) -> bool:
    """Tell whether none of these can have ended, or would be swept by a listing now."""
    if not reservations:
        return True
    now, place = context.backend.now(), (context.binding.storage_root, context.binding.slug)
    return (
        context.backend.capabilities.shows_every_end
        and all(
            min(unswept[str(reservation.id)], active_until(context, reservation)) > now
            for reservation in reservations
        )
        and not archive.shows_an_end(*place, ledger.rows, within=idle_seconds(context))
    )


@contextmanager
def _turn_to_list(context: ServerContext) -> Iterator[None]:
    """Wait for this host's listing that is under way, unless it seems stuck.

    A server runs listings one after another, so ten at once make the last caller wait for all ten.
    """
    call, subject = context.call, f"listing {context.binding.mailbox}"
    with ExitStack() as held:
        while True:
            seconds = min(call.deadline.remaining() * _SHARE_OF_THE_TIME, _LONGEST_PATIENCE)
            try:
                held.enter_context(locks.turn(call.home, subject, Deadline(seconds)))
                break
            except Verdict:
                if not _is_sweeping(context):
                    break
        yield


def _is_sweeping(context: ServerContext) -> bool:
    """Tell whether a sweep holds up every request, which another listing would make worse."""
    asked = time.monotonic()
    context.reread_roster()
    return time.monotonic() - asked > _PROMPT_ANSWER
