"""The reservations that this host's callers have held, so that each is kept, or its loss told."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Lease
from agent_mail_adapter.engine.call import Call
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
    call: Call, leases: Iterable[Lease], *, released: bool = False, unswept_until: float = 0
) -> None:
    by_agent: dict[str, dict[int, Holding]] = {}
    for lease in leases:
        before = None if unswept_until or released else one(call, lease.agent, lease.id)
        until = before.unswept_until if before and before.lease == lease else unswept_until
        by_agent.setdefault(lease.agent, {})[lease.id] = Holding(lease, released, until)
    for agent, holdings in by_agent.items():
        call.memory.update(_kind(agent), holdings)


def replace(call: Call, changed: Iterable[tuple[Holding, Holding]]) -> None:
    """Store the second of each pair, unless another call has changed the first meanwhile."""
    if pairs := [(old, new) for old, new in changed if old != new]:
        with transaction(call.database):
            for old, new in pairs:
                if one(call, old.lease.agent, old.lease.id) == old:
                    call.memory.set(_kind(old.lease.agent), new, old.lease.id)


def forget_older(call: Call, agent: str, expiry: float) -> None:
    old = (holding.lease.id for holding in of(call, agent) if holding.lease.expires < expiry)
    call.memory.update(_kind(agent), dict.fromkeys(old))


def one(call: Call, agent: str, lease_id: int) -> Holding | None:
    stored = call.memory.get(_kind(agent), lease_id)
    return Holding(Lease._make(stored[0]), *stored[1:]) if stored else None


def of(call: Call, agent: str) -> list[Holding]:
    stored = call.memory.all(_kind(agent)).values()
    return sorted(Holding(Lease._make(lease), *facts) for lease, *facts in stored)


def unreleased(call: Call, agent: str) -> list[Holding]:
    """Most are released, and a busy agent has thousands of those."""
    stored = call.memory.all(_kind(agent), unless="$[1]").values()
    return sorted(Holding(Lease._make(lease), *facts) for lease, *facts in stored)


def promised(call: Call, agent: str) -> list[Holding]:
    """Those that the agent has reason to believe it still holds."""
    found = unreleased(call, agent)
    return [each for each in found if not each.loss and each.lease.expires > call.backend.now()]
