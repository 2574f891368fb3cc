"""Looking at the live reservations. An answer reflects every operation that finished before the
call began, so a remembered listing is used only while the surface shows that nothing changed."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.model.outcome import degraded
from agent_mail_adapter.operations.activity import active_until
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.surfaces.protocol import Lease, Mark, Rejected

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet

_EXPIRY_MARGIN = 3.0


class Ledger:
    def __init__(self, call: Call, leases: list[Lease], mark: Mark | None, last_id: int) -> None:
        self._call = call
        self.leases = leases
        self.mark = mark
        self.last_id = last_id
        """Every reservation up to this id was made before the listing was taken."""
        self._overlaps: dict[tuple[type, str], list[tuple[Lease, str | None]]] = {}

    def of(self, agent: str | None) -> list[Lease]:
        return [lease for lease in self.leases if lease.of(agent)]

    def pattern_set(self, leases: Iterable[Lease]) -> "PatternSet":
        from agent_mail_adapter.patterns import PatternSet

        return PatternSet([lease.path for lease in leases], self._call.tree, roots=self.roots)

    def roots(self) -> list[str]:
        """The folders that an absolute pattern on the ledger may start with."""
        binding, repository = self._call.binding, self._call.repository
        return [binding.project_key, *([] if binding.prefix else repository.worktrees())]

    @cached_property
    def _patterns(self) -> "PatternSet":
        return self.pattern_set(self.leases)

    def overlapping(self, path: str) -> list[tuple[Lease, str | None]]:
        """Each lease that overlaps the path, by id, with a witness where there is one."""
        key = (type(path), path)
        if key not in self._overlaps:
            found = self._patterns.overlapping(path)
            self._overlaps[key] = [(self.leases[index], witness) for index, witness in found]
        return self._overlaps[key]

    def beating(self, lease: Lease) -> list[tuple[Lease, str | None]]:
        """The earlier rows that this one lost to. It counts for nothing while any of them lives."""
        from agent_mail_adapter.patterns import PatternError, normalise

        rivals = {
            rival.id
            for rival in self.leases
            if rival.id < lease.id
            and not rival.of(lease.agent)
            and (rival.exclusive or lease.exclusive)
        }
        try:
            forms = normalise(lease.path, roots=self.roots) if rivals else ()
        except PatternError:
            return []
        found = (pair for form in forms for pair in self.overlapping(form))
        return list({row: witness for row, witness in found if row.id in rivals}.items())

    def with_rivals(self, leases: Sequence[Lease]) -> list[Lease]:
        return [*leases, *(rival for lease in leases for rival, _ in self.beating(lease))]

    def same(self, path: str) -> list[Lease]:
        return [self.leases[index] for index in self._patterns.same(path)]

    def after(self, tool: str, written: Sequence[Lease]) -> "Ledger | None":
        """This ledger with the caller's own write in it, if no rival can have come before that."""
        call = self._call
        ids = [lease.id for lease in written]
        next_ids = list(range(self.last_id + 1, self.last_id + 1 + len(ids)))
        # A rival's earlier row would have taken one of the next ids.
        unbroken = tool == "reserve" and ids == next_ids
        alone = tool == "reserve" and not unbroken
        mark = self.mark and call.surface.advance(self.mark, tool, written, alone=alone)
        if not mark and not (unbroken and call.surface.capabilities.ids_rise_by_one):
            call.memory.set("listing", None)
            return None
        leases = [lease for lease in self.leases if lease.id not in ids]
        leases = leases if tool == "release" else sorted([*leases, *written])
        return _kept(call, Ledger(call, leases, mark or None, max([self.last_id, *ids])))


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
