"""The reservations that this host's callers have held, so that each is kept, or its loss told."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table


class Tracked(NamedTuple):
    """A reservation, with what only this host knows of it."""

    reservation: Reservation
    released: bool
    unswept_until: float = 0
    """The server cannot sweep the reservation before this, however idle its holder is."""
    loss: Literal["seen", "told"] | None = None
    later_reasons: tuple[str, ...] = ()
    """The server keeps only the first reason of what is reserved again."""
    jobs: tuple[str, ...] = ()
    jobs_until: float = 0
    """The latest expiry that the jobs account for. A later one was asked for elsewhere."""

    def is_due_to_last(self, now: float) -> bool:
        """Tell whether its holder has reason to believe that it still holds it."""
        return not (self.released or self.loss) and self.reservation.expires > now


_TRACKED = Table("tracked", Tracked)


def remember(
    context: ServerContext,
    reservations: Iterable[Reservation],
    *,
    released: bool = False,
    unswept_until: float = 0,
) -> None:
    """Store these reservations as they are now, keeping what else is known of them."""

    def updated(reservation: Reservation) -> Tracked:
        before = one(context, reservation.agent, reservation.id)
        if not before or before.reservation.identity != reservation.identity:
            return Tracked(reservation, released, unswept_until)
        is_same = before.reservation == reservation and not (unswept_until or released)
        until = before.unswept_until if is_same else unswept_until
        return before._replace(
            reservation=reservation, released=released, unswept_until=until, loss=None
        )

    if given := [each for each in reservations if not each.is_claim]:
        with transaction(context.call.database()):
            context.state[_TRACKED].put_all(map(updated, given))


def amend(context: ServerContext, reservation_id: int, **facts: Any) -> None:
    """Change what is known of one of the caller's reservations."""
    with transaction(context.call.database()):
        if known := one(context, context.call.agent or "", reservation_id):
            context.state[_TRACKED].put(known._replace(**facts))


def replace(context: ServerContext, changed: Iterable[tuple[Tracked, Tracked]]) -> None:
    """Store the second of each pair, unless another call has changed the first meanwhile."""
    if pairs := [(old, new) for old, new in changed if old != new]:
        with transaction(context.call.database()):
            for old, new in pairs:
                if one(context, old.reservation.agent, old.reservation.id) == old:
                    context.state[_TRACKED].put(new)


def one(context: ServerContext, agent: str, reservation_id: int) -> Tracked | None:
    return context.state[_TRACKED].get(agent=agent, id=reservation_id)


def of(context: ServerContext, agent: str) -> list[Tracked]:
    return sorted(context.state[_TRACKED].all(agent=agent))


def unreleased(local: LocalContext, agent: str) -> list[Tracked]:
    return sorted(local.state[_TRACKED].all(released=False, agent=agent))


def held(context: ServerContext, agent: str) -> list[Tracked]:
    """List what the agent has reason to believe that it holds."""
    return [
        each for each in unreleased(context, agent) if each.is_due_to_last(context.backend.now())
    ]


def lost_among(context: ServerContext, ended: Iterable[Tracked]) -> list[Tracked]:
    """List those of these ended reservations that their holder did not release."""
    releasing = context.writes.being_released()
    return [each for each in ended if not (each.released or each.reservation.id in releasing)]


def note_losses(context: ServerContext, ended: Iterable[Tracked]) -> None:
    """Mark those that were lost before their time, for their holder's next call to tell."""
    early = [e for e in ended if e.is_due_to_last(context.backend.now())]
    replace(context, [(each, each._replace(loss="seen")) for each in lost_among(context, early)])


def now_known(context: ServerContext, reservations: Iterable[Reservation]) -> list[Tracked]:
    return [known for each in reservations if (known := one(context, each.agent, each.id))]


def held_by_all(local: LocalContext, now: float) -> list[Tracked]:
    """List what any of this host's callers has reason to believe that it holds."""
    return [each for each in local.state[_TRACKED].all(released=False) if each.is_due_to_last(now)]
