"""The reservations that this host's callers have held, so that each is kept, or its loss told."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Lease
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.storage.database import transaction


class Holding(NamedTuple):
    lease: Lease
    released: bool
    unswept_until: float = 0
    """The server cannot sweep the lease before this, however idle its holder is."""
    loss: Literal["seen", "told"] | None = None


def _kind(agent: str) -> str:
    return f"holdings:{agent.lower()}"


def remember(
    visit: Visit, leases: Iterable[Lease], *, released: bool = False, unswept_until: float = 0
) -> None:
    by_agent: dict[str, dict[int, Holding]] = {}
    for lease in leases:
        before = None if unswept_until or released else one(visit, lease.agent, lease.id)
        until = before.unswept_until if before and before.lease == lease else unswept_until
        by_agent.setdefault(lease.agent, {})[lease.id] = Holding(lease, released, until)
    for agent, holdings in by_agent.items():
        visit.memory.update(_kind(agent), holdings)


def replace(visit: Visit, changed: Iterable[tuple[Holding, Holding]]) -> None:
    """Store the second of each pair, unless another call has changed the first meanwhile."""
    if pairs := [(old, new) for old, new in changed if old != new]:
        with transaction(visit.call.database()):
            for old, new in pairs:
                if one(visit, old.lease.agent, old.lease.id) == old:
                    visit.memory.set(_kind(old.lease.agent), new, old.lease.id)


def forget_older(visit: Visit, agent: str, expiry: float) -> None:
    old = (holding.lease.id for holding in of(visit, agent) if holding.lease.expires < expiry)
    visit.memory.update(_kind(agent), dict.fromkeys(old))


def one(visit: Visit, agent: str, lease_id: int) -> Holding | None:
    stored = visit.memory.get(_kind(agent), lease_id)
    return Holding(Lease._make(stored[0]), *stored[1:]) if stored else None


def of(visit: Visit, agent: str) -> list[Holding]:
    stored = visit.memory.all(_kind(agent)).values()
    return sorted(Holding(Lease._make(lease), *facts) for lease, *facts in stored)


def unreleased(visit: Visit, agent: str) -> list[Holding]:
    """Most are released, and a busy agent has thousands of those."""
    stored = visit.memory.all(_kind(agent), unless="$[1]").values()
    return sorted(Holding(Lease._make(lease), *facts) for lease, *facts in stored)


def promised(visit: Visit, agent: str) -> list[Holding]:
    """Those that the agent has reason to believe it still holds."""
    found = unreleased(visit, agent)
    return [each for each in found if not each.loss and each.lease.expires > visit.backend.now()]
