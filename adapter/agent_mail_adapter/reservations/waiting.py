"""Waiting in turn: keeping a place in the queue, and trying again when that is worth a look."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, TypeVar

from agent_mail_adapter.engine.cancelling import IS_CANCELLED, undo_if_unheard, uninterrupted
from agent_mail_adapter.engine.operation import OnVisit, Operation
from agent_mail_adapter.engine.polling import NAP, last_answer
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.reservations import claims, saved_places
from agent_mail_adapter.reservations.by_id import ReleaseRequest, release
from agent_mail_adapter.reservations.queue import Position
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.locks import sleep_through
from agent_mail_adapter.state.places import Place, Places

_Request = TypeVar("_Request", bound=Request)

_PROBE_SECONDS = 0.5
_LOST_RACES = ("beaten", "withheld")


class Waiter:
    """One call's place. It is taken at the first refusal, and left when the block ends."""

    def __init__(self, site: Site, request: Request, seconds: float) -> None:
        self._site = site
        self._call, self._places = site.call, Places(site.state)
        self._timeout, self._until = request.timeout_seconds, time.time() + seconds
        self._place: Place | None = None
        self._presence, self._vacating = ExitStack(), ExitStack()
        self._sleep: Callable[[float], bool] = sleep_through
        self._next_probe = 0.0
        self._is_behind = False
        self.writing = ExitStack()
        """Keeps signals off a try that has begun to write."""
        self.served: Place | None = None
        """What the present try has begun to reserve."""

    def __enter__(self) -> Self:
        self._outer_nap = NAP.set(self._nap)
        return self

    def __exit__(self, *exception: object) -> None:
        NAP.reset(self._outer_nap)
        self.leave()

    def leave(self) -> None:
        self._place, self._sleep = None, sleep_through
        self._presence.close()
        self._vacating.close()

    def save_place(self, seconds: float) -> None:
        """For the same call again, if it comes within these seconds."""
        if self._place:
            self._places.show_life(self._place.id, seconds)
            self._places.store(self._place._replace(until=time.time() + seconds))
            self._vacating.pop_all()
            saved = saved_places.Saved(self._place, self._presence.pop_all(), self._sleep)
            saved_places.save(self._site, saved, seconds)

    def place_for(self, wish: Place) -> Place:
        if self._place is None and (saved := saved_places.resume(self._site, wish)):
            place, self._presence, self._sleep = saved
            self._vacating.callback(self._places.vacate, place.id)
            self._place = place._replace(
                ttl_seconds=wish.ttl_seconds, reason=wish.reason, until=self._until
            )
            self._places.store(self._place)
            self._places.show_life(place.id, 2 * self._timeout)
        return self._place or wish

    def begin_looking(self) -> None:
        self.served = None
        if self._place:
            self._places.show_life(self._place.id, 2 * self._timeout)

    def begin_writing(self, visit: Visit, wish: Place) -> None:
        """A write that is cut short would leave the caller not knowing what it holds."""
        self.served = wish
        self.writing.enter_context(uninterrupted())
        visit.call.deadline.restart(self._timeout)

    def stand(self, wish: Place, position: Position) -> None:
        if not position.cycle:
            held = dict.fromkeys(clash.reservation for clash in position.clashes)
            ahead = tuple(place.id for place, _ in position.ahead)
            self._note(wish, holders=tuple((each.id, each.agent) for each in held), ahead=ahead)
            if wish.ttl_seconds:  # It looked in this host's turn, so it has seen what rang.
                self._sleep(0)

    def stand_again(self, wish: Place, lost_race: Verdict) -> None:
        conflicts: Any = lost_race.fields.get("conflicts") or ()
        holders = {each["reservation"]["id"]: each["reservation"]["agent"] for each in conflicts}
        withheld_by = tuple(holders) if lost_race.code == "withheld" else ()
        self._note(wish, holders=tuple(holders.items()), ahead=(), withheld_by=withheld_by)

    def _note(self, wish: Place, **obstacles: Any) -> None:
        if self._place is None:
            place = wish._replace(id=os.urandom(8).hex(), since=time.time(), until=self._until)
            self._vacating.callback(self._places.vacate, place.id)
            self._sleep = self._presence.enter_context(self._places.kept(place.id))
            self._places.show_life(place.id, self._timeout)
            with transaction(self._call.database()):
                self._place = place._replace(order=self._places.next_order(), **obstacles)
                self._places.store(self._place)
        elif (place := self._place._replace(**obstacles)) != self._place:
            self._place = place
            self._places.store(place)
        self._is_behind = bool(self._place.ahead)

    def _nap(self, seconds: float) -> bool:
        if self._place and time.monotonic() >= self._next_probe:
            self._next_probe = time.monotonic() + _PROBE_SECONDS
            self._places.show_life(self._place.id)
            # A waiter that is killed rings no bell.
            if self._is_behind and not any(map(self._places.is_present, self._place.ahead)):
                self._is_behind = False
                return True
        return self._sleep(seconds)


def is_over(verdict: Verdict) -> bool:
    return verdict.outcome is not Outcome.CONFLICT or verdict.code == "deadlock"


def in_turn(
    visit: Visit,
    request: _Request,
    seconds: float | None,
    take: Callable[[Visit, _Request, Waiter | None], Verdict],
) -> Verdict:
    """Try to reserve once, or for as many seconds as the caller will wait."""
    if not seconds:
        return take(visit, request, None)
    call, waiter = visit.call, Waiter(visit, request, seconds)
    made: list[int] = []
    withdrawn: list[Any] = []

    def ask(there: Visit) -> Verdict:
        there.paths.asked = visit.paths.asked
        waiter.begin_looking()
        with waiter.writing:
            try:
                verdict = take(there, request, waiter)
            except Verdict as failure:
                if not waiter.served:
                    raise
                verdict = failure
            finally:
                if waiter.served:
                    call.wrote = call.wrote or there.call.wrote
                    call.unresolved |= there.call.unresolved
            withdrawn.extend(verdict.fields.get("released") or ())
            gone = {each["id"] for each in withdrawn}
            made.extend(id_ for id_ in verdict.fields.get("made") or () if id_ not in gone)
            if must_end(verdict):
                waiter.leave()
                call.unresolved |= there.call.unresolved
                call.observed += there.call.observed
                call.not_observed += there.call.not_observed
            elif waiter.served and verdict.code in _LOST_RACES:
                waiter.stand_again(waiter.served, verdict)
        if not must_end(verdict):
            claims.free_the_dead(there, verdict)
        return verdict

    def must_end(verdict: Verdict) -> bool:
        """Also when a withdrawal failed, as the caller must hear of what is left."""
        return is_over(verdict) or bool(made or call.unresolved)

    def give_back() -> None:
        if made:
            fields = request.model_dump(include={"project", "agent", "timeout_seconds"})
            step = Operation("release", ReleaseRequest, OnVisit(release))
            execute(step, fields | {"ids": made}, home=call.home)

    undo_if_unheard(call, give_back)
    with waiter:
        verdict = last_answer(visit, seconds, ask, must_end)
        if (saved_for := saved_places.SAVED_FOR.get()) and not IS_CANCELLED.get()():
            waiter.save_place(saved_for)
    if withdrawn:
        verdict.fields["released"] = withdrawn
    return verdict
