"""Build slots: named, advisory reservations on something other than files.

The server cannot list them, renews what was never held, and calls every release a success. Its only
answer that shows anything is that to an acquire, which rewrites the caller's reservation. So each
operation here rests on an acquire, and on this host's record of what it was told before.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from agent_mail_adapter.backends.protocol import SlotReservation, Slots
from agent_mail_adapter.engine.visit import Visit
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
class _SlotWrite(Intent[Visit]):
    """An acquire, which each of the operations makes, or without its terms a release."""

    doubled_by = ()
    lapses = "when_overdue"

    slot: str
    ttl_seconds: int | None = None
    exclusive: bool | None = None

    def landed(self, visit: Visit, write: Write) -> None:
        """Leave it open: the server shows a slot only in its answer to another write."""


class SlotAcquire(_SlotWrite):
    operation = "slot acquire"


class SlotRenew(_SlotWrite):
    operation = "slot renew"


class SlotRelease(_SlotWrite):
    operation = "slot release"


class _Known(NamedTuple):
    reservation: SlotReservation
    state: State


class _Stored(NamedTuple):
    slot: str
    """The digest of its name."""
    known: _Known


_SLOTS = Table("slots", _Stored)


class _Slot:
    """One slot, and this host's record of its reservations by agent and branch. Needs the turn."""

    def __init__(self, visit: Visit, server: Slots, name: str, kind: type[_SlotWrite]) -> None:
        self.visit, self.name, self.kind = visit, name, kind
        self.backend, self.server = visit.backend, server
        self.me = visit.me().name
        self.server.require()
        kept = visit.state[_SLOTS].all(slot=digest(name))
        self.known = {row.known.reservation.holder: row.known for row in kept}

    def live(self, *, mine: bool) -> list[_Known]:
        rows = (row for row in self.known.values() if (row.reservation.agent == self.me) == mine)
        now = self.backend.now()
        return [row for row in rows if row.state != "released" and row.reservation.expires > now]

    def left_of(self, reservation: SlotReservation) -> int:
        return max(0, round(reservation.expires - self.backend.now()))

    def keep(self, reservation: SlotReservation, state: State) -> _Known:
        self.known[reservation.holder] = known = _Known(reservation, state)
        self.visit.state[_SLOTS].put(_Stored(digest(self.name), known))
        return known

    def write(self, ttl: int, exclusive: bool) -> tuple[SlotReservation, list[SlotReservation]]:
        """The caller's reservation on the server's current branch, and other agents' exclusive
        ones."""
        with self.visit.writing(self.kind(self.name, ttl, exclusive)):
            reservation, others = self.server.acquire(self.me, self.name, ttl, exclusive)
        before = self.known.get(reservation.holder)
        self.keep(
            reservation, before.state if before in self.live(mine=True) and before else "unproven"
        )
        for own in (row for row in others if row.agent == self.me and row.holder not in self.known):
            self.keep(own, "unproven")
        for kind in (SlotAcquire, SlotRenew, SlotRelease):
            for earlier in self.visit.writes.attempts(kind, self.me):
                if earlier.intent.slot == self.name:  # This one has taken its place.
                    self.visit.writes.settle(earlier.write, "abandoned")
        return reservation, [row for row in others if not same_name(row.agent, self.me)]

    def end(self, reservation: SlotReservation | None) -> None:
        with self.visit.writing(SlotRelease(self.name)):
            ended = self.server.release(self.me, self.name)
        if not ended:
            raise degraded(
                "not_released",
                f"The server released nothing of {self.name}; it also answers so for a slot that "
                "nobody ever took.",
            )
        if reservation:
            self.keep(reservation._replace(expires=self.backend.now()), "released")

    def shown(self, *more: _Known) -> "list[typed.Slot]":
        """The given reservations, then all that the caller still has."""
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
            slots=self.shown(*(_Known(row, "in_the_way") for row in rivals)),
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
def _in_turn(visit: Visit, name: str, kind: type[_SlotWrite]) -> Iterator[_Slot]:
    server = visit.backend.slots()
    with visit.writes.turn():
        yield _Slot(visit, server, name, kind)


def acquire(
    visit: Visit, name: str, ttl: int, *, exclusive: bool, withdraw_if_beaten: bool
) -> Verdict:
    with _in_turn(visit, name, SlotAcquire) as slot:
        if own := _holding(slot):
            if own.exclusive != exclusive:
                summary = f"{slot.me} has {slot.name} with other exclusivity; release it first."
                return refused("other_exclusivity", summary, slots=slot.shown())
            return _extend(slot, own, max(ttl, slot.left_of(own)))
        # The server checks an exclusive reservation against exclusive ones, and nothing else.
        others = (row.reservation for row in slot.live(mine=False) if row.state != "beaten")
        if unchecked := [
            reservation for reservation in others if reservation.exclusive != exclusive
        ]:
            return slot.conflict(unchecked, "nothing was written")
        reservation, rivals = slot.write(ttl, exclusive)
        if not exclusive:
            return slot.unchecked()
        if not rivals:
            # The server looks before it writes, so two at once can both be told of no conflict.
            reservation, rivals = slot.write(ttl, exclusive)
        if not rivals:
            return slot.held(reservation)
        slot.keep(reservation, "beaten")
        if withdraw_if_beaten:
            slot.end(reservation)
            return slot.conflict(
                rivals, "the reservation that the server gave you too was withdrawn"
            )
        return slot.conflict(
            rivals,
            f"the server gave you a reservation too, which blocks others until `ama slot release "
            f"{slot.name}`",
        )


def _holding(slot: _Slot) -> SlotReservation | None:
    own = slot.live(mine=True)
    good = (row.reservation for row in own if row.state == "held" or not row.reservation.exclusive)
    return max(good, key=lambda reservation: reservation.expires, default=None)


def _extend(slot: _Slot, own: SlotReservation, ttl: int) -> Verdict:
    reservation, rivals = slot.write(ttl, own.exclusive)
    if not own.exclusive:
        return slot.unchecked()
    beaten = {row.reservation for row in slot.live(mine=False) if row.state == "beaten"}
    if strangers := [row for row in rivals if row not in beaten]:
        return degraded(
            "slot_contested",
            f"{slot.me}'s reservation on {slot.name} now lasts until "
            f"{spoken_time(reservation.expires)}, but {listed(row.agent for row in strangers)} has "
            "taken one since, and the server does not show whether it was told of yours.",
            slots=slot.shown(*(_Known(row, "in_the_way") for row in strangers)),
            not_observed=["That the caller held the slot without a break."],
        )
    return slot.held(reservation)


def renew(visit: Visit, name: str, seconds: int) -> Verdict:
    with _in_turn(visit, name, SlotRenew) as slot:
        if own := _holding(slot):
            ttl = slot.left_of(own) + seconds
            if ttl > DAY:
                return refused("ttl_too_long", "A reservation can have at most 24h left.")
            return _extend(slot, own, ttl)
    return Verdict(
        Outcome.NOT_HELD,
        "slot_not_held",
        f"This host has no record that {slot.me} holds {slot.name} now, so nothing was renewed; "
        "acquire it.",
        slots=slot.shown() or None,
    )


def release(visit: Visit, name: str) -> Verdict:
    with _in_turn(visit, name, SlotRelease) as slot:
        if not (own := slot.live(mine=True)):
            return _release_unrecorded(slot)
        # A release does not say which branch's reservation it ended.
        reservation, _ = slot.write(
            max(60, slot.left_of(own[0].reservation)), own[0].reservation.exclusive
        )
        slot.end(reservation)
    slots = slot.shown(slot.known[reservation.holder])
    if stranded := [row.reservation for row in slot.live(mine=True)]:
        return degraded(
            "branch_changed",
            f"{slot.me} still has {slot.name} on the branch {listed(r.branch for r in stranded)}, "
            f"and the project is now on {reservation.branch}; release it from there, or let it "
            "expire.",
            slots=slots,
            not_observed=["The end of the reservation on the other branch."],
        )
    return ok(f"{slot.me} released the slot {slot.name}.", slots=slots)


def _release_unrecorded(slot: _Slot) -> Verdict:
    """The reservation may have been taken elsewhere, so the server is told all the same."""
    slot.end(None)
    if any(row.reservation.agent == slot.me for row in slot.known.values()):
        return ok(
            f"{slot.me}'s reservation on {slot.name} had already ended.", code="already_released"
        )
    return degraded(
        "slot_unproven",
        f"The release was sent, but this host has no record that {slot.me} had {slot.name}, and "
        "the server calls every release a success.",
        not_observed=["That a reservation existed, and that none is left on another branch."],
    )
