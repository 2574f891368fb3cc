"""Presents claims in the shape of reservations, and finds those in an agent's way."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import CLAIM_REASON, FIRST_CLAIM_ID, Reservation
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations.ledger import Clash, Ledger
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import claims
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.claims import Claim
from agent_mail_adapter.work.disk import File

if TYPE_CHECKING:
    from agent_mail_adapter.patterns import PatternSet


def patterns_of(local: LocalContext, files: Iterable[File]) -> list[str]:
    """Spell files of this host's checkouts as the ledger does."""
    from agent_mail_adapter.patterns import as_typed

    @cache
    def start(worktree: str) -> str:
        binding = bindings.find(local.paths.sharers, Repository(worktree))
        return f"{binding.prefix}/" if binding and binding.prefix else ""

    return [start(file.worktree) + as_typed(file.path) for file in files]


def as_rows(context: ServerContext, found: Sequence[Claim]) -> list[Reservation]:
    """Give each claim the shape of an exclusive reservation."""
    paths, until = patterns_of(context, (claim.file for claim in found)), context.by_server_clock
    return [
        Reservation(claim.id, path, claim.agent, True, CLAIM_REASON, until(claim.until))
        for claim, path in zip(found, paths, strict=True)
    ]


def with_ids(local: LocalContext, ids: Collection[int]) -> list[Claim]:
    """List this host's claims that have these ids. It asks no server."""
    if not any(id_ >= FIRST_CLAIM_ID for id_ in ids):
        return []
    agents = Agents(local)
    files = (file for file in claims.candidates(local, agents) if claims.id_of(file) in ids)
    return claims.current(local, agents, files)


def of_other_hosts(context: ServerContext, ledger: Ledger) -> list[Reservation]:
    """List the claims that other hosts show. Of this host's agents, the work itself says more."""
    return [row for row in ledger.shown_claims if not sessions.all_named(context, row.agent)]


def everywhere(context: ServerContext, ledger: Ledger) -> list[Reservation]:
    """List the claims in all of this host's checkouts, and those that other hosts show."""
    own = as_rows(context, claims.current(context, Agents(context)))
    return [*of_other_hosts(context, ledger), *own]


class CurrentClaims:
    """The claims at one moment: all, or those in one checkout, or those on some files there."""

    def __init__(
        self,
        context: ServerContext,
        worktree: str | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self._context, self._agents, self._worktree = context, Agents(context), worktree
        if worktree and names is not None:
            # The patterns decide whether another spelling is the same file in this repository.
            found = claims.candidates_named(context, self._agents, worktree, names)
        else:
            found = claims.candidates(context, self._agents)
        self._files = sorted(file for file in found if worktree in (None, file.worktree))

    @cached_property
    def _patterns(self) -> "PatternSet":
        return self._context.paths.pattern_set(patterns_of(self._context, self._files))

    def may_have(self, agent: str) -> bool:
        """Tell cheaply whether the agent can have any of these claims."""
        key = self._agents.named(agent) if self._files else None
        return bool(key and self._agents.claims_until(key))

    def in_the_way(self, ledger: Ledger, paths: Sequence[str], agent: str | None) -> list[Clash]:
        """List the claims that stop an agent. None does on a file that it holds exclusively."""

        def is_held(path: str) -> bool:
            return ledger.holds(agent, path, lambda own: own.exclusive)

        clashes = [*self._elsewhere(ledger, paths, agent), *self._here(paths, agent)]
        return [c for c in clashes if not (is_held(c.path) or is_held(c.reservation.path))]

    def _here(self, paths: Sequence[str], agent: str | None) -> list[Clash]:
        met = [
            (path, self._files[index], witness)
            for path in (paths if self._files else ())
            for index, witness in self._patterns.overlapping(path)
        ]
        if not met:
            return []
        stopping = claims.against(self._context, self._agents, (file for _, file, _ in met), agent)
        rows = dict(zip((c.file for c in stopping), as_rows(self._context, stopping), strict=True))
        return [Clash(path, rows[file], witness) for path, file, witness in met if file in rows]

    def _elsewhere(self, ledger: Ledger, paths: Sequence[str], agent: str | None) -> list[Clash]:
        shown = () if self._worktree else of_other_hosts(self._context, ledger)
        if not (rows := [row for row in shown if not row.of(agent)]):
            return []
        patterns = self._context.paths.pattern_set(row.path for row in rows)
        return [
            Clash(p, rows[at], witness) for p in paths for at, witness in patterns.overlapping(p)
        ]
