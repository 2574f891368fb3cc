"""Looking at the live reservations. An answer reflects every operation that finished before the
call began, so a remembered listing is used only while the backend shows that nothing changed."""

from collections.abc import Callable, Iterable, Sequence

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Lease, Rejected
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.project import other_ledgers
from agent_mail_adapter.reservations import holdings
from agent_mail_adapter.reservations.activity import active_until, idle_seconds
from agent_mail_adapter.reservations.holdings import Holding
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.promises import keep_promises

_EXPIRY_MARGIN = 3.0


def after_write(call: Call, ledger: Ledger, tool: str, written: Sequence[Lease]) -> Ledger | None:
    """The ledger with the caller's own write in it, if no rival can have come before that."""
    ids = [lease.id for lease in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier row would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and call.backend.advance(ledger.mark, tool, written, alone=alone)
    if not mark and not (unbroken and call.backend.capabilities.ids_rise_by_one):
        call.memory.set("listing", None)
        return None
    leases = [lease for lease in ledger.leases if lease.id not in ids]
    leases = leases if tool == "release" else sorted([*leases, *written])
    earlier = (call.memory.get("listing") or {}).get("unswept", {})
    after = Ledger(call, leases, mark or None, max([ledger.last_id, *ids]))
    fresh = written if tool != "release" else ()
    return _kept(call, after, earlier | _unswept(call, fresh))


def _unswept(call: Call, leases: Iterable[Lease]) -> dict[str, float]:
    """Until when no sweep can take each. One that fails halfway leaves no trace in the archive."""
    return {str(lease.id): active_until(call, lease) for lease in leases}


def _kept(call: Call, ledger: Ledger, unswept: dict[str, float]) -> Ledger:
    call.live_ids = {lease.id for lease in ledger.leases}
    if not ledger.mark:
        call.memory.set("listing", None)
        return ledger
    kept = {
        "mark": ledger.mark,
        "leases": ledger.leases,
        "last_id": ledger.last_id,
        "unswept": {str(id_): unswept.get(str(id_), 0) for id_ in call.live_ids},
        "places": other_ledgers.places(call),
    }
    call.memory.set("listing", kept)
    return ledger


def listing(call: Call, *, ended_too: bool = False) -> list[Lease]:
    """The bound ledger's rows. This is the one way to list, as listing makes the server sweep."""
    keep_promises(call)
    known = [each for agent in call.roster().agents for each in holdings.promised(call, agent.name)]
    leases = call.backend.leases(ended_too=ended_too)
    if not ended_too:
        _note_fates(call, known, leases)
    return leases


def _note_fates(call: Call, known: list[Holding], leases: list[Lease]) -> None:
    live = {lease.identity: lease for lease in leases}
    releasing = call.writes.being_released()

    def as_seen(holding: Holding) -> Holding:
        if lease := live.get(holding.lease.identity):
            holder = call.roster().agent(lease.agent) if lease.of(call.agent) else None
            until = holder.counted_active + idle_seconds(call) if holder else holding.unswept_until
            return holding._replace(unswept_until=until)
        is_lost = holding.lease.id not in releasing and holding.lease.expires > call.backend.now()
        return holding._replace(loss="seen") if is_lost else holding

    holdings.replace(call, [(holding, as_seen(holding)) for holding in known])


def fresh_look(call: Call) -> Ledger:
    call.roster()  # This proves the mailbox.
    mark = call.backend.mark()
    try:
        own = listing(call)
        leases = sorted([*own, *other_ledgers.leases(call)])
    except Rejected as error:
        raise degraded(
            "listing_failed",
            f"The reservations could not be listed, perhaps for a malformed pattern that another "
            f"client holds. {error.summary}",
        ) from None
    if mark and not archive.is_of(call.binding.storage_root, call.binding.slug, own):
        mark = None
    # No id from memory: a restored mailbox gives its ids out again.
    last_id = max((lease.id for lease in leases), default=0)
    return _kept(call, Ledger(call, leases, mark, last_id), _unswept(call, leases if mark else ()))


def look(call: Call, deciding: Callable[[Ledger], Iterable[Lease]]) -> Ledger:
    """The ledger, by the cheapest sound way. `deciding` names the rows that must still be live."""
    keep_promises(call)  # Also for the write that may follow.
    backend, kept = call.backend, call.memory.get("listing") or {}
    if "places" in kept and kept["places"] == other_ledgers.places(call):
        leases = list(map(Lease._make, kept["leases"]))
        soon = backend.now() + _EXPIRY_MARGIN
        is_unexpired = all(lease.expires > soon for lease in leases)
        if is_unexpired and (mark := backend.unchanged(kept["mark"], call.queued_at)):
            ledger = Ledger(call, leases, mark, kept["last_id"])
            if _are_surely_live(call, list(deciding(ledger)), ledger, kept["unswept"]):
                call.live_ids = {lease.id for lease in leases}
                return ledger
    return fresh_look(call)


def _are_surely_live(
    call: Call, rows: list[Lease], ledger: Ledger, unswept: dict[str, float]
) -> bool:
    """A row that may have ended, or that a listing would now sweep, needs that listing."""
    if not rows:
        return True
    now, place = call.backend.now(), (call.binding.storage_root, call.binding.slug)
    return (
        call.backend.capabilities.shows_every_end
        and all(min(unswept[str(row.id)], active_until(call, row)) > now for row in rows)
        and not archive.shows_an_end(*place, ledger.leases, within=idle_seconds(call))
    )
