"""What an agent already has of the paths that it asks for, and who is in its way."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.reservations.ledger import Clash, Ledger


class Standing(NamedTuple):
    held: dict[str, Reservation]
    other_kind: list[Reservation]
    """The caller's own reservations for these paths, with the other exclusivity."""
    clashes: list[Clash]

    def reservations(self) -> list[Reservation]:
        return [
            *self.held.values(),
            *self.other_kind,
            *(clash.reservation for clash in self.clashes),
        ]


def standing_of(
    ledger: Ledger, agent: str, paths: Sequence[str], exclusive: bool, until: float
) -> Standing:
    standing = Standing({}, [], [])
    for path in paths:
        own = [reservation for reservation in ledger.same(path) if reservation.of(agent)]
        mine = next(
            (reservation for reservation in own if reservation.exclusive == exclusive), None
        )
        rivals = [
            Clash(path, reservation, witness)
            for reservation, witness in ledger.overlapping(path)
            if not reservation.of(agent) and (exclusive or reservation.exclusive)
        ]
        if rivals and not own:
            # A new reservation would lose to them, but an older one may already give all that is
            # asked.
            mine = _covering(ledger, agent, path, exclusive, until)
        if mine:
            standing.held[path] = mine
        else:
            standing.other_kind.extend(own)
        standing.clashes.extend(
            each for each in rivals if not mine or each.reservation.id < mine.id
        )
    return standing


def _covering(
    ledger: Ledger, agent: str, path: str, exclusive: bool, until: float
) -> Reservation | None:
    for reservation, _ in ledger.overlapping(path):
        is_enough = (
            reservation.of(agent)
            and reservation.exclusive == exclusive
            and reservation.expires >= until
        )
        if (
            is_enough
            and ledger.pattern_set([reservation]).covers(path)
            and not ledger.beating(reservation)
        ):
            return reservation
    return None
