"""The live reservations, and which of them are in the way of a path."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Unpack

from agent_mail_adapter.backends.protocol import Lease, Mark
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import spoken_time
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet


class Ledger:
    def __init__(self, visit: Visit, leases: list[Lease], mark: Mark | None, last_id: int) -> None:
        self._visit = visit
        self.leases = leases
        self.mark = mark
        self.last_id = last_id
        """Every reservation up to this id was made before the listing was taken."""
        self._overlaps: dict[tuple[type, str], list[tuple[Lease, str | None]]] = {}

    def of(self, agent: str | None) -> list[Lease]:
        return [lease for lease in self.leases if lease.of(agent)]

    def pattern_set(self, leases: Iterable[Lease]) -> "PatternSet":
        from agent_mail_adapter.patterns import PatternSet

        return PatternSet(
            [lease.path for lease in leases],
            self._visit.paths.tree(),
            roots=self._visit.paths.roots,
        )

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

    def in_the_way(
        self, path: str, agent: str | None, *, exclusive: bool
    ) -> list[tuple[Lease, str | None]]:
        """The other agents' leases that keep `agent` from having the path, exclusively or shared.

        One that lost a race counts too, except where it lost to this agent.
        """
        overlaps = self.overlapping(path)
        own = [row for row, _ in overlaps if row.of(agent) and (row.exclusive or not exclusive)]

        def lost_to_agent(rival: Lease) -> bool:
            earlier = [row for row in own if row.id < rival.id]
            if not earlier:
                return False
            held, forms = self.pattern_set(earlier), self._forms(rival)
            return held.covers(path) or (bool(forms) and all(map(held.covers, forms)))

        return [
            (rival, witness)
            for rival, witness in overlaps
            if not rival.of(agent) and (exclusive or rival.exclusive) and not lost_to_agent(rival)
        ]

    def not_understood(self) -> list[Lease]:
        """The leases whose pattern cannot be read, and so overlaps everything."""
        return [self.leases[index] for index in self._patterns.not_understood]

    def failing_the_server(self) -> list[Lease]:
        """The leases with a class such as `[user-id]`, on which the server fails others' calls."""
        from agent_mail_adapter.patterns import fails_server

        rule = self._visit.backend.capabilities.conflict_rule
        return [lease for lease in self.leases if fails_server(lease.path, server=rule)]

    def _forms(self, lease: Lease) -> list[str]:
        from agent_mail_adapter.patterns import PatternError

        try:
            return self._patterns.forms(lease.path)
        except PatternError:
            return []

    def beating(self, lease: Lease) -> list[tuple[Lease, str | None]]:
        """The earlier rows that this one lost to. Its agent holds nothing by it meanwhile."""
        rivals = {
            rival.id
            for rival in self.leases
            if rival.id < lease.id
            and not rival.of(lease.agent)
            and (rival.exclusive or lease.exclusive)
        }
        forms = self._forms(lease) if rivals else ()
        found = (pair for form in forms for pair in self.overlapping(form))
        return list({row: witness for row, witness in found if row.id in rivals}.items())

    def with_rivals(self, leases: Sequence[Lease]) -> list[Lease]:
        return [*leases, *(rival for lease in leases for rival, _ in self.beating(lease))]

    def same(self, path: str) -> list[Lease]:
        return [self.leases[index] for index in self._patterns.same(path)]


class Clash(NamedTuple):
    path: str
    lease: Lease
    witness: str | None


def conflict(
    visit: Visit, code: Code, clashes: Sequence[Clash], advice: str, **fields: Unpack[Fields]
) -> Verdict:
    first = clashes[0]
    more = f" ({len(clashes) - 1} more in conflicts)" if len(clashes) > 1 else ""
    fields["conflicts"] = [receipt_parts.conflict(visit, *clash) for clash in clashes]
    return Verdict(
        Outcome.CONFLICT,
        code,
        f"{first.lease.agent} holds {first.lease.path} until {spoken_time(first.lease.expires)}, "
        f"which overlaps {first.path}{more}; {advice}.",
        **fields,
    )
