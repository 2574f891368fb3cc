"""This host's claims in the shape of reservations, and which of them are in an agent's way."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import CLAIM_REASON, Reservation
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.reservations.ledger import Clash, Ledger
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import claims
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.claims import Claim
from agent_mail_adapter.work.disk import File

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet


def patterns_of(site: Site, files: Iterable[File]) -> list[str]:
    """Spell files of this host's checkouts as the ledger does."""
    from agent_mail_adapter.patterns import as_typed

    @cache
    def start(worktree: str) -> str:
        binding = bindings.find(site.paths.sharers, Repository(worktree))
        return f"{binding.prefix}/" if binding and binding.prefix else ""

    return [start(file.worktree) + as_typed(file.path) for file in files]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


class Claimed:
    """The claims at one moment: all of this host's, or those in a checkout or on files there."""

    def __init__(
        self, visit: Visit, worktree: str | None = None, names: Sequence[str] | None = None
    ) -> None:
        self._visit, self._agents = visit, Agents(visit)
        files = [
            f for f in claims.candidates(visit, self._agents) if worktree in (None, f.worktree)
        ]
        if names is not None:
            # The patterns decide whether another spelling is the same file in this repository.
            wanted = set(map(_folded, names))
            files = [file for file in files if _folded(file.path) in wanted]
        self._claims = claims.current(visit, self._agents, files) if files else []

    @cached_property
    def by_row(self) -> dict[Reservation, Claim]:
        paths = patterns_of(self._visit, (claim.file for claim in self._claims))
        until = self._visit.by_server_clock
        return {
            Reservation(claim.id, path, claim.agent, True, CLAIM_REASON, until(claim.until)): claim
            for claim, path in zip(self._claims, paths, strict=True)
        }

    @cached_property
    def rows(self) -> list[Reservation]:
        return list(self.by_row) if self._claims else []

    @cached_property
    def _patterns(self) -> "PatternSet":
        return self._visit.paths.pattern_set(row.path for row in self.rows)

    def in_the_way(self, ledger: Ledger, paths: Iterable[str], agent: str | None) -> list[Clash]:
        """List the claims that stop an agent. None does on a file that it holds exclusively."""
        if not (stopping := set(claims.against(self._agents, self._claims, agent))):
            return []
        return [
            Clash(path, row, witness)
            for path in paths
            for index, witness in self._patterns.overlapping(path)
            if self.by_row[row := self.rows[index]] in stopping
            if not any(ledger.holds(agent, each, _is_exclusive) for each in (path, row.path))
        ]


def _is_exclusive(reservation: Reservation) -> bool:
    return reservation.exclusive
