"""Looking at the live reservations. An answer reflects every operation that finished before the
call began, so a remembered listing is used only while the surface shows that nothing changed."""

from collections.abc import Callable, Iterable, Sequence

from agent_mail_adapter.model.outcome import degraded
from agent_mail_adapter.operations.activity import active_until
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.ledger import Ledger
from agent_mail_adapter.surfaces.protocol import Lease, Rejected

_EXPIRY_MARGIN = 3.0


def after_write(call: Call, ledger: Ledger, tool: str, written: Sequence[Lease]) -> Ledger | None:
    """The ledger with the caller's own write in it, if no rival can have come before that."""
    ids = [lease.id for lease in written]
    next_ids = list(range(ledger.last_id + 1, ledger.last_id + 1 + len(ids)))
    # A rival's earlier row would have taken one of the next ids.
    unbroken = tool == "reserve" and ids == next_ids
    alone = tool == "reserve" and not unbroken
    mark = ledger.mark and call.surface.advance(ledger.mark, tool, written, alone=alone)
    if not mark and not (unbroken and call.surface.capabilities.ids_rise_by_one):
        call.memory.set("listing", None)
        return None
    leases = [lease for lease in ledger.leases if lease.id not in ids]
    leases = leases if tool == "release" else sorted([*leases, *written])
    return _kept(call, Ledger(call, leases, mark or None, max([ledger.last_id, *ids])))


def _kept(call: Call, ledger: Ledger) -> Ledger:
    listing = {"mark": ledger.mark, "leases": ledger.leases, "last_id": ledger.last_id}
    call.memory.set("listing", listing if ledger.mark else None)
    return ledger


def fresh_look(call: Call) -> Ledger:
    call.verify_mailbox()
    mark = call.surface.mark()
    try:
        leases = call.surface.leases()
    except Rejected as error:
        raise degraded(
            "listing_failed",
            f"The reservations could not be listed, perhaps for a malformed pattern that another "
            f"client holds. {error.summary}",
        ) from None
    if mark and call.binding.mode == "mcp":
        from agent_mail_adapter.surfaces.mcp.changes import is_archive_of

        if not is_archive_of(call.binding.storage_root, call.binding.slug, leases):
            mark = None
    # No id from memory: a restored mailbox gives its ids out again.
    last_id = max((lease.id for lease in leases), default=0)
    return _kept(call, Ledger(call, leases, mark, last_id))


def look(call: Call, deciding: Callable[[Ledger], Iterable[Lease]]) -> Ledger:
    """The ledger, by the cheapest sound way. `deciding` names the rows that must still be live."""
    call.roster  # noqa: B018 (proves the mailbox)
    surface, kept = call.surface, call.memory.get("listing") or {}
    if "mark" in kept:
        leases = list(map(Lease._make, kept["leases"]))
        soon = surface.now() + _EXPIRY_MARGIN
        is_unexpired = all(lease.expires > soon for lease in leases)
        if is_unexpired and (mark := surface.unchanged(kept["mark"], call.queued_at)):
            ledger = Ledger(call, leases, mark, kept["last_id"])
            # A row that may have ended, or that a listing would now sweep, needs that listing.
            if all(
                surface.capabilities.shows_every_end and active_until(call, lease) > surface.now()
                for lease in deciding(ledger)
            ):
                return ledger
    return fresh_look(call)
