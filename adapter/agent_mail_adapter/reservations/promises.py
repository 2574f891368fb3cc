"""The reservations that this host's callers have held, so that each is kept, or its loss told."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.state.database import transaction


class Promise(NamedTuple):
    reservation: Reservation
    released: bool
    unswept_until: float = 0
    """The server cannot sweep the reservation before this, however idle its holder is."""
    loss: Literal["seen", "told"] | None = None


def _kind(agent: str) -> str:
    return f"holdings:{agent.lower()}"


def remember(
    visit: Visit,
    reservations: Iterable[Reservation],
    *,
    released: bool = False,
    unswept_until: float = 0,
) -> None:
    by_agent: dict[str, dict[int, Promise]] = {}
    for reservation in reservations:
        before = (
            None if unswept_until or released else one(visit, reservation.agent, reservation.id)
        )
        until = (
            before.unswept_until if before and before.reservation == reservation else unswept_until
        )
        by_agent.setdefault(reservation.agent, {})[reservation.id] = Promise(
            reservation, released, until
        )
    for agent, promises in by_agent.items():
        visit.memory.update(_kind(agent), promises)


def replace(visit: Visit, changed: Iterable[tuple[Promise, Promise]]) -> None:
    """Store the second of each pair, unless another call has changed the first meanwhile."""
    if pairs := [(old, new) for old, new in changed if old != new]:
        with transaction(visit.call.database()):
            for old, new in pairs:
                if one(visit, old.reservation.agent, old.reservation.id) == old:
                    visit.memory.set(_kind(old.reservation.agent), new, old.reservation.id)


def forget_older(visit: Visit, agent: str, expiry: float) -> None:
    old = (
        promise.reservation.id
        for promise in of(visit, agent)
        if promise.reservation.expires < expiry
    )
    visit.memory.update(_kind(agent), dict.fromkeys(old))


def one(visit: Visit, agent: str, reservation_id: int) -> Promise | None:
    stored = visit.memory.get(_kind(agent), reservation_id)
    return Promise(Reservation(*stored[0]), *stored[1:]) if stored else None


def of(visit: Visit, agent: str) -> list[Promise]:
    stored = visit.memory.all(_kind(agent)).values()
    return sorted(Promise(Reservation(*reservation), *facts) for reservation, *facts in stored)


def unreleased(site: Site, agent: str) -> list[Promise]:
    """Most are released, and a busy agent has thousands of those."""
    stored = site.memory.all(_kind(agent), unless="$[1]").values()
    return sorted(Promise(Reservation(*reservation), *facts) for reservation, *facts in stored)


def promised(visit: Visit, agent: str) -> list[Promise]:
    """Those that the agent has reason to believe it still holds."""
    found = unreleased(visit, agent)
    return [
        each for each in found if not each.loss and each.reservation.expires > visit.backend.now()
    ]


def holders(site: Site, now: float) -> set[str]:
    """The agents that have a promise open."""
    agents = (kind.removeprefix(_kind("")) for kind in site.memory.kinds(_kind("")))
    found = (promise for agent in agents for promise in unreleased(site, agent))
    return {p.reservation.agent for p in found if not p.loss and p.reservation.expires > now}
