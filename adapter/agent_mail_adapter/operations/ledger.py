"""The live reservations, and which of them are in the way of a path."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.surfaces.protocol import Lease, Mark

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet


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
