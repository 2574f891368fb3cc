"""The reservations that this host's callers have held, so that a lost one can be named."""

from collections.abc import Iterable
from typing import NamedTuple

from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.surfaces.protocol import Lease


class Holding(NamedTuple):
    lease: Lease
    released: bool
    unswept_until: float = 0
    """The server cannot sweep the lease before this, however idle its holder is."""


def _kind(agent: str) -> str:
    return f"holdings:{agent.lower()}"


def remember(
    call: Call, leases: Iterable[Lease], *, released: bool = False, unswept_until: float = 0
) -> None:
    by_agent: dict[str, dict[int, Holding]] = {}
    for lease in leases:
        by_agent.setdefault(lease.agent, {})[lease.id] = Holding(lease, released, unswept_until)
    for agent, holdings in by_agent.items():
        call.memory.update(_kind(agent), holdings)


def forget_older(call: Call, agent: str, expiry: float) -> None:
    old = (holding.lease.id for holding in of(call, agent) if holding.lease.expires < expiry)
    call.memory.update(_kind(agent), dict.fromkeys(old))


def one(call: Call, agent: str, lease_id: int) -> Holding | None:
    stored = call.memory.get(_kind(agent), lease_id)
    return Holding(Lease._make(stored[0]), *stored[1:]) if stored else None


def of(call: Call, agent: str) -> list[Holding]:
    stored = call.memory.all(_kind(agent)).values()
    return sorted(Holding(Lease._make(lease), *facts) for lease, *facts in stored)
