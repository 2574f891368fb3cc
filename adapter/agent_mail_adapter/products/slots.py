"""Takes, renews and releases build slots: advisory reservations on a name, and not on files.

The server cannot list them, renews what was never held, and calls every release a success. Its only
answer that shows anything is that to an acquire, which rewrites the caller's reservation. So each
operation here rests on an acquire, and on this host's record of what it was told before.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent_mail_adapter.backends.protocol import SlotReservation, Slots
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.models.clock import DAY, moment, spoken_time
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

State = Literal["held", "beaten", "unproven", "released", "in_the_way"]


@dataclass
class _SlotWrite(Intent[ServerContext]):
    """An acquire, which each of the operations makes, or without its terms a release."""

    doubled_by = ()
    lapses = "when_overdue"

    slot: str
    ttl_seconds: int | None = None
    exclusive: bool | None = None

    def landed(self, context: ServerContext, write: Write) -> None:
        """Leave it open: the server shows a slot only in its answer to another write."""


class SlotAcquire(_SlotWrite):
    operation = "slot acquire"


class SlotRenew(_SlotWrite):
    operation = "slot renew"


class SlotRelease(_SlotWrite):
    operation = "slot release"


class _Record(NamedTuple):
    reservation: SlotReservation
    state: State


class _Stored(NamedTuple):
    slot: str
    """The digest of its name."""
    known: _Record


_SLOTS = Table("slots", _Stored)


class _Slot:
    """One slot, and this host's record of its reservations by agent and branch. Needs the turn."""

    def __init__(
        self, context: ServerContext, server: Slots, name: str, kind: type[_SlotWrite]
    ) -> None:
        self.context, self.name, self.kind = context, name, kind
        self.backend, self.server = context.backend, server
        self.me = context.me().name
        self.server.require()
        kept = context.state[_SLOTS].all(slot=digest(name))
        self.known = {row.known.reservation.holder: row.known for row in kept}

    def is_mine(self, reservation: SlotReservation) -> bool:
        return same_name(reservation.agent, self.me)

    def live(self, *, mine: bool) -> list[_Record]:
        rows = (row for row in self.known.values() if self.is_mine(row.reservation) == mine)
        now = self.backend.now()
        return [row for row in rows if row.state != "released" and row.reservation.expires > now]

    def seconds_left(self, reservation: SlotReservation) -> int:
        return max(0, round(reservation.expires - self.backend.now()))

    def keep(self, reservation: SlotReservation, state: State) -> None:
        self.known[reservation.holder] = record = _Record(reservation, state)
        self.context.state[_SLOTS].put(_Stored(digest(self.name), record))

    def take(self, ttl: int, exclusive: bool) -> tuple[SlotReservation, list[SlotReservation]]:
        """Write the caller's reservation on the server's branch. Return it, and the rivals."""
        with self.context.writing(self.kind(self.name, ttl, exclusive)):
            reservation, others = self.server.acquire(self.me, self.name, ttl, exclusive)
        states = {row.reservation.holder: row.state for row in self.live(mine=True)}
        self.keep(reservation, states.get(reservation.holder, "unproven"))
        for own in (row for row in others if self.is_mine(row) and row.holder not in self.known):
            self.keep(own, "unproven")
        for kind in (SlotAcquire, SlotRenew, SlotRelease):
            for earlier in self.context.writes.attempts(kind, self.me):
                if earlier.intent.slot == self.name:  # This one has taken its place.
                    self.context.writes.settle(earlier.write, "abandoned")
        return reservation, [row for row in others if not self.is_mine(row)]

    def end(self, reservation: SlotReservation | None) -> None:
        with self.context.writing(SlotRelease(self.name)):
            ended = self.server.release(self.me, self.name)
        if not ended:
            raise degraded(
                "not_released",
                f"The server released nothing of {self.name}, as it does for a slot that nobody "
                "ever took; check the name and its letter case.",
            )
        if reservation:
            self.keep(reservation._replace(expires=self.backend.now()), "released")

    def shown(self, *more: _Record) -> "list[typed.Slot]":
        """Shape these reservations for a receipt, and then all that the caller still has."""
        return [
            {
                "slot": self.name,
                "agent": reservation.agent,
                "state": state,
                "exclusive": reservation.exclusive,
                "branch": reservation.branch or None,
                "expires_at": moment(reservation.expires),
            }
            for reservation, state in (*more, *self.live(mine=True))
        ]

    def conflict(self, rivals: list[SlotReservation], advice: str) -> Verdict:
        holders = listed(f"{row.agent} (until {spoken_time(row.expires)})" for row in rivals)
        return Verdict(
            Outcome.CONFLICT,
            "slot_taken",
            f"The slot {self.name} is taken by {holders}; {advice}.",
            slots=self.shown(*(_Record(row, "in_the_way") for row in rivals)),
        )

    def held(self, reservation: SlotReservation) -> Verdict:
        self.keep(reservation, "held")
        return ok(
            f"{self.me} holds the slot {self.name} until {spoken_time(reservation.expires)}.",
            slots=self.shown(),
            not_observed=[
                "Shared reservations taken on other hosts: the server does not report them."
            ],
        )

    def unchecked(self) -> Verdict:
        return degraded(
            "slot_unproven",
            f"{self.me} has a shared reservation on {self.name}, but the server does not check a "
            "shared one against others; only an exclusive one can be ok.",
            slots=self.shown(),
            not_observed=["That nobody holds the slot exclusively."],
        )


@contextmanager
def _open(context: ServerContext, name: str, kind: type[_SlotWrite]) -> Iterator[_Slot]:
    server = context.backend.slots()
    with context.writes.turn():
        yield _Slot(context, server, name, kind)


def acquire(
    context: ServerContext, name: str, ttl: int, exclusive: bool, withdraw_if_beaten: bool
) -> Verdict:
    with _open(context, name, SlotAcquire) as slot:
        if own := _holding(slot):
            if own.exclusive != exclusive:
                summary = f"{slot.me} has {slot.name} with other exclusivity; release it first."
                return refused("other_exclusivity", summary, slots=slot.shown())
            return _extend(slot, own, max(ttl, slot.seconds_left(own)))
        # The server checks an exclusive reservation against exclusive ones, and nothing else.
        others = (row.reservation for row in slot.live(mine=False) if row.state != "beaten")
        if unchecked := [other for other in others if other.exclusive != exclusive]:
            return slot.conflict(unchecked, "nothing was written, so try again after that")
        reservation, rivals = slot.take(ttl, exclusive)
        if not exclusive:
            return slot.unchecked()
        if not rivals:
            # The server looks before it writes, so two at once can both be told of no conflict.
            reservation, rivals = slot.take(ttl, exclusive)
        if not rivals:
            return slot.held(reservation)
        slot.keep(reservation, "beaten")
        if withdraw_if_beaten:
            slot.end(reservation)
            return slot.conflict(rivals, "yours was withdrawn, so try again after that")
        return slot.conflict(
            rivals,
            f"the server gave you a reservation too, which blocks others until `ama slot release "
            f"{slot.name}`",
        )


def _holding(slot: _Slot) -> SlotReservation | None:
    """Return the caller's longest reservation that was not beaten and is not in doubt."""
    own = slot.live(mine=True)
    good = (row.reservation for row in own if row.state == "held" or not row.reservation.exclusive)
    return max(good, key=lambda reservation: reservation.expires, default=None)


def _extend(slot: _Slot, own: SlotReservation, ttl: int) -> Verdict:
    reservation, rivals = slot.take(ttl, own.exclusive)
    if not own.exclusive:
        return slot.unchecked()
    beaten = {row.reservation for row in slot.live(mine=False) if row.state == "beaten"}
    if strangers := [row for row in rivals if row not in beaten]:
        return degraded(
            "slot_contested",
            f"{slot.me}'s reservation on {slot.name} now lasts until "
            f"{spoken_time(reservation.expires)}, but {listed(row.agent for row in strangers)} has "
            "taken one since, and may not know of yours; agree with it who goes first.",
            slots=slot.shown(*(_Record(row, "in_the_way") for row in strangers)),
            not_observed=["That the caller held the slot without a break."],
        )
    return slot.held(reservation)


def renew(context: ServerContext, name: str, seconds: int) -> Verdict:
    with _open(context, name, SlotRenew) as slot:
        if own := _holding(slot):
            ttl = slot.seconds_left(own) + seconds
            if ttl > DAY:
                return refused("ttl_too_long", "A slot can have at most 24h left; extend by less.")
            return _extend(slot, own, ttl)
    return Verdict(
        Outcome.NOT_HELD,
        "slot_not_held",
        f"This host has no record that {slot.me} holds {slot.name} now, so nothing was renewed; "
        "acquire it.",
        slots=slot.shown() or None,
    )


def release(context: ServerContext, name: str) -> Verdict:
    with _open(context, name, SlotRelease) as slot:
        if not (own := slot.live(mine=True)):
            return _release_unrecorded(slot)
        # A release does not say which branch's reservation it ended.
        held = own[0].reservation
        reservation, _ = slot.take(max(60, slot.seconds_left(held)), held.exclusive)
        slot.end(reservation)
    slots = slot.shown(slot.known[reservation.holder])
    if stranded := [row.reservation for row in slot.live(mine=True)]:
        left = listed(f"{each.agent} on the branch {each.branch}" for each in stranded)
        return degraded(
            "branch_changed",
            f"The server released {slot.name} for {slot.me} on {reservation.branch}, but still "
            f"has it for {left}; release it from there, or let it expire.",
            slots=slots,
            not_observed=["The end of the reservation on the other branch."],
        )
    return ok(f"{slot.me} released the slot {slot.name}.", slots=slots)


def _release_unrecorded(slot: _Slot) -> Verdict:
    """Release a slot that this host does not know as held, since another may have taken it."""
    slot.end(None)
    if any(slot.is_mine(row.reservation) for row in slot.known.values()):
        return ok(
            f"{slot.me}'s reservation on {slot.name} had already ended.", code="already_released"
        )
    return degraded(
        "slot_unproven",
        f"The release was sent, but this host has no record that {slot.me} had {slot.name}, and "
        "the server calls every release a success.",
        not_observed=["That a reservation existed, and that none is left on another branch."],
    )
