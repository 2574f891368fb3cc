"""Looking at the live reservations. An answer reflects every operation that finished before the
call began, so a remembered listing is used only while the backend shows that nothing changed."""

from collections.abc import Callable, Iterable, Sequence

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Rejected, Reservation
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.project import other_ledgers
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.idle_sweep import active_until, idle_seconds, keep_promises
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.promises import Promise
from agent_mail_adapter.storage.places import Places

_EXPIRY_MARGIN = 3.0


def after_write(
    visit: Visit, ledger: Ledger, tool: str, written: Sequence[Reservation]
) -> Ledger | None:
    """The ledger with the caller's own write in it, if no rival can have come before that."""
    ids = [reservation.id for reservation in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier reservation would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and visit.backend.advance(ledger.mark, tool, written, alone=alone)
    if not mark and not (unbroken and visit.backend.capabilities.ids_rise_by_one):
        visit.memory.set("listing", None)
        return None
    reservations = [reservation for reservation in ledger.reservations if reservation.id not in ids]
    reservations = reservations if tool == "release" else sorted([*reservations, *written])
    earlier = (visit.memory.get("listing") or {}).get("unswept", {})
    after = Ledger(visit, reservations, mark or None, max([ledger.last_id, *ids]))
    fresh = written if tool != "release" else ()
    return _kept(visit, after, earlier | _unswept(visit, fresh))


def _unswept(visit: Visit, reservations: Iterable[Reservation]) -> dict[str, float]:
    """Until when no sweep can take each. One that fails halfway leaves no trace in the archive."""
    return {str(reservation.id): active_until(visit, reservation) for reservation in reservations}


def _kept(visit: Visit, ledger: Ledger, unswept: dict[str, float]) -> Ledger:
    visit.live_ids = {reservation.id for reservation in ledger.reservations}
    Places(visit.memory, visit.call.home).wake_the_freed(visit.live_ids)
    if not ledger.mark:
        visit.memory.set("listing", None)
        return ledger
    kept = {
        "mark": ledger.mark,
        "leases": ledger.reservations,
        "last_id": ledger.last_id,
        "unswept": {str(id_): unswept.get(str(id_), 0) for id_ in visit.live_ids},
        "places": other_ledgers.places(visit),
    }
    visit.memory.set("listing", kept)
    return ledger


def listing(visit: Visit, *, ended_too: bool = False) -> list[Reservation]:
    """The bound ledger's reservations. This is the one way to list, as listing makes the server
    sweep."""
    keep_promises(visit)
    known = [
        each for agent in visit.roster().agents for each in promises.promised(visit, agent.name)
    ]
    reservations = visit.backend.reservations(ended_too=ended_too)
    if not ended_too:
        _note_fates(visit, known, reservations)
    return reservations


def _note_fates(visit: Visit, known: list[Promise], reservations: list[Reservation]) -> None:
    live = {reservation.identity: reservation for reservation in reservations}
    releasing = visit.writes.being_released()

    def as_seen(promise: Promise) -> Promise:
        if reservation := live.get(promise.reservation.identity):
            holder = (
                visit.roster().agent(reservation.agent)
                if reservation.of(visit.call.agent)
                else None
            )
            until = holder.counted_active + idle_seconds(visit) if holder else promise.unswept_until
            return promise._replace(unswept_until=until)
        is_lost = (
            promise.reservation.id not in releasing
            and promise.reservation.expires > visit.backend.now()
        )
        return promise._replace(loss="seen") if is_lost else promise

    promises.replace(visit, [(promise, as_seen(promise)) for promise in known])


def fresh_look(visit: Visit) -> Ledger:
    visit.roster()  # This proves the mailbox.
    mark = visit.backend.mark()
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
    return _kept(
        visit,
        Ledger(visit, reservations, mark, last_id),
        _unswept(visit, reservations if mark else ()),
    )


def look(visit: Visit, deciding: Callable[[Ledger], Iterable[Reservation]]) -> Ledger:
    """The ledger, by the cheapest sound way. `deciding` names the reservations that must still be
    live."""
    keep_promises(visit)  # Also for the write that may follow.
    backend, kept = visit.backend, visit.memory.get("listing") or {}
    if "places" in kept and kept["places"] == other_ledgers.places(visit):
        reservations = list(map(Reservation._make, kept["leases"]))
        soon = backend.now() + _EXPIRY_MARGIN
        is_unexpired = all(reservation.expires > soon for reservation in reservations)
        if is_unexpired and (mark := backend.unchanged(kept["mark"], visit.writes.queued_at())):
            ledger = Ledger(visit, reservations, mark, kept["last_id"])
            if _are_surely_live(visit, list(deciding(ledger)), ledger, kept["unswept"]):
                visit.live_ids = {reservation.id for reservation in reservations}
                return ledger
    return fresh_look(visit)


def _are_surely_live(
    visit: Visit, reservations: list[Reservation], ledger: Ledger, unswept: dict[str, float]
) -> bool:
    """A reservation that may have ended, or that a listing would now sweep, needs that listing."""
    if not reservations:
        return True
    now, place = visit.backend.now(), (visit.binding.storage_root, visit.binding.slug)
    return (
        visit.backend.capabilities.shows_every_end
        and all(
            min(unswept[str(reservation.id)], active_until(visit, reservation)) > now
            for reservation in reservations
        )
        and not archive.shows_an_end(*place, ledger.reservations, within=idle_seconds(visit))
    )
