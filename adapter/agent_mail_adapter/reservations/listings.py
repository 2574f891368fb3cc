"""Looking at the live reservations. An answer reflects every operation that finished before the
call began, so a remembered listing is used only while the backend shows that nothing changed."""

from collections.abc import Callable, Iterable, Sequence

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Lease, Rejected
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.project import other_ledgers
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.idle_sweep import active_until, idle_seconds, keep_promises
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.promises import Holding

_EXPIRY_MARGIN = 3.0


def after_write(visit: Visit, ledger: Ledger, tool: str, written: Sequence[Lease]) -> Ledger | None:
    """The ledger with the caller's own write in it, if no rival can have come before that."""
    ids = [lease.id for lease in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier row would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and visit.backend.advance(ledger.mark, tool, written, alone=alone)
    if not mark and not (unbroken and visit.backend.capabilities.ids_rise_by_one):
        visit.memory.set("listing", None)
        return None
    leases = [lease for lease in ledger.leases if lease.id not in ids]
    leases = leases if tool == "release" else sorted([*leases, *written])
    earlier = (visit.memory.get("listing") or {}).get("unswept", {})
    after = Ledger(visit, leases, mark or None, max([ledger.last_id, *ids]))
    fresh = written if tool != "release" else ()
    return _kept(visit, after, earlier | _unswept(visit, fresh))


def _unswept(visit: Visit, leases: Iterable[Lease]) -> dict[str, float]:
    """Until when no sweep can take each. One that fails halfway leaves no trace in the archive."""
    return {str(lease.id): active_until(visit, lease) for lease in leases}


def _kept(visit: Visit, ledger: Ledger, unswept: dict[str, float]) -> Ledger:
    visit.live_ids = {lease.id for lease in ledger.leases}
    if not ledger.mark:
        visit.memory.set("listing", None)
        return ledger
    kept = {
        "mark": ledger.mark,
        "leases": ledger.leases,
        "last_id": ledger.last_id,
        "unswept": {str(id_): unswept.get(str(id_), 0) for id_ in visit.live_ids},
        "places": other_ledgers.places(visit),
    }
    visit.memory.set("listing", kept)
    return ledger


def listing(visit: Visit, *, ended_too: bool = False) -> list[Lease]:
    """The bound ledger's rows. This is the one way to list, as listing makes the server sweep."""
    keep_promises(visit)
    known = [
        each for agent in visit.roster().agents for each in promises.promised(visit, agent.name)
    ]
    leases = visit.backend.leases(ended_too=ended_too)
    if not ended_too:
        _note_fates(visit, known, leases)
    return leases


def _note_fates(visit: Visit, known: list[Holding], leases: list[Lease]) -> None:
    live = {lease.identity: lease for lease in leases}
    releasing = visit.writes.being_released()

    def as_seen(holding: Holding) -> Holding:
        if lease := live.get(holding.lease.identity):
            holder = visit.roster().agent(lease.agent) if lease.of(visit.call.agent) else None
            until = holder.counted_active + idle_seconds(visit) if holder else holding.unswept_until
            return holding._replace(unswept_until=until)
        is_lost = holding.lease.id not in releasing and holding.lease.expires > visit.backend.now()
        return holding._replace(loss="seen") if is_lost else holding

    promises.replace(visit, [(holding, as_seen(holding)) for holding in known])


def fresh_look(visit: Visit) -> Ledger:
    visit.roster()  # This proves the mailbox.
    mark = visit.backend.mark()
    try:
        own = listing(visit)
        leases = sorted([*own, *other_ledgers.leases(visit)])
    except Rejected as error:
        raise degraded(
            "listing_failed",
            f"The reservations could not be listed, perhaps for a malformed pattern that another "
            f"client holds. {error.summary}",
        ) from None
    if mark and not archive.is_of(visit.binding.storage_root, visit.binding.slug, own):
        mark = None
    # No id from memory: a restored mailbox gives its ids out again.
    last_id = max((lease.id for lease in leases), default=0)
    return _kept(
        visit, Ledger(visit, leases, mark, last_id), _unswept(visit, leases if mark else ())
    )


def look(visit: Visit, deciding: Callable[[Ledger], Iterable[Lease]]) -> Ledger:
    """The ledger, by the cheapest sound way. `deciding` names the rows that must still be live."""
    keep_promises(visit)  # Also for the write that may follow.
    backend, kept = visit.backend, visit.memory.get("listing") or {}
    if "places" in kept and kept["places"] == other_ledgers.places(visit):
        leases = list(map(Lease._make, kept["leases"]))
        soon = backend.now() + _EXPIRY_MARGIN
        is_unexpired = all(lease.expires > soon for lease in leases)
        if is_unexpired and (mark := backend.unchanged(kept["mark"], visit.writes.queued_at())):
            ledger = Ledger(visit, leases, mark, kept["last_id"])
            if _are_surely_live(visit, list(deciding(ledger)), ledger, kept["unswept"]):
                visit.live_ids = {lease.id for lease in leases}
                return ledger
    return fresh_look(visit)


def _are_surely_live(
    visit: Visit, rows: list[Lease], ledger: Ledger, unswept: dict[str, float]
) -> bool:
    """A row that may have ended, or that a listing would now sweep, needs that listing."""
    if not rows:
        return True
    now, place = visit.backend.now(), (visit.binding.storage_root, visit.binding.slug)
    return (
        visit.backend.capabilities.shows_every_end
        and all(min(unswept[str(row.id)], active_until(visit, row)) > now for row in rows)
        and not archive.shows_an_end(*place, ledger.leases, within=idle_seconds(visit))
    )
