"""One call's place in the queue, which this process can also keep from one call to the next."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Self

from agent_mail_adapter.backends.protocol import FIRST_CLAIM_ID
from agent_mail_adapter.engine.cancelling import uninterrupted
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.reservations import claim_rows
from agent_mail_adapter.reservations.ledger import Clash, Ledger
from agent_mail_adapter.reservations.queue import Queue, QueuePosition
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.locks import sleep_through
from agent_mail_adapter.state.places import Place, Places

_PROBE_SECONDS = 0.5


class _Saved(NamedTuple):
    """A place that is kept between two calls, for a front end that cuts waits short."""

    place: Place
    presence: ExitStack
    sleep: Callable[[float], bool]


_SAVED: dict[object, _Saved] = {}
_CHANGING = threading.Lock()


def _key(local: LocalContext, wish: Place) -> object:
    wanted = (name_key(wish.agent), frozenset(wish.paths), wish.exclusive, bool(wish.ttl_seconds))
    return local.call.home, local.binding.mailbox, wanted


def _save(local: LocalContext, saved: _Saved, seconds: float) -> None:
    key = _key(local, saved.place)

    def give_up() -> None:
        """Leave the place, which those behind it see as they see a kill."""
        with _CHANGING:
            if _SAVED.get(key) is saved:
                _SAVED.pop(key).presence.close()

    with _CHANGING:
        if _SAVED.setdefault(key, saved) is not saved:  # Of two like calls, one place will do.
            saved.presence.close()
    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


class Waiter:
    """One call's place. It is taken at the first refusal, and left when the block ends."""

    def __init__(self, local: LocalContext, seconds: float) -> None:
        self._local = local
        self._call, self._places = local.call, Places(local.state)
        self._timeout, self._until = local.call.timeout, time.time() + seconds
        self._place: Place | None = None
        self._presence, self._vacating = ExitStack(), ExitStack()
        self._sleep: Callable[[float], bool] = sleep_through
        self._next_probe = 0.0
        self._is_behind = False
        self._claims: set[int] = set()
        """The ids of this host's claims that were in the way of the last look."""
        self.writing = ExitStack()
        """Keeps signals off a try that has begun to write."""
        self.served: Place | None = None
        """What the present try has begun to reserve."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    def leave(self) -> None:
        self._place, self._sleep = None, sleep_through
        self._presence.close()
        self._vacating.close()

    def save_place(self, seconds: float) -> None:
        """Keep the place for the same call again, if it comes within these seconds."""
        if self._place:
            self._places.show_life(self._place.id, seconds)
            self._places.store(self._place._replace(until=time.time() + seconds))
            self._vacating.pop_all()
            saved = _Saved(self._place, self._presence.pop_all(), self._sleep)
            _save(self._local, saved, seconds)

    def place_for(self, wish: Place) -> Place:
        """Return the place that the caller has or has saved, or else the one that it asks for."""
        with _CHANGING:
            saved = None if self._place else _SAVED.pop(_key(self._local, wish), None)
        if saved:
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

    def begin_writing(self, context: ServerContext, wish: Place) -> None:
        """Let a write run to its end, or the caller would not know what it holds."""
        self.served = wish
        self.writing.enter_context(uninterrupted())
        context.call.deadline.restart(self._timeout)

    def position_in(self, queue: Queue, ledger: Ledger) -> QueuePosition:
        """Find the caller's position. Its own claims give way if they would close a deadlock."""
        position = queue.position(ledger)
        if not position.cycle_ends_in_own_claim():
            return position
        queue.stand_back()
        self._call.observed.append(
            f"{position.cycle[-1].waiter.agent} was waiting for a claim of yours, so your claims "
            "are suspended until your next edit; read those files again first."
        )
        return queue.position(ledger)

    def stand(self, wish: Place, position: QueuePosition) -> None:
        """Keep a place behind what blocked a look."""
        if not position.cycle:
            self.stand_behind(wish, position.clashes, [place for place, _ in position.ahead])
            if wish.ttl_seconds:  # It looked in this host's turn, so it has seen what rang.
                self._sleep(0)

    def stand_behind(
        self,
        wish: Place,
        clashes: Sequence[Clash],
        ahead: Sequence[Place] = (),
        *,
        is_withheld: bool | None = None,
    ) -> None:
        """Store what is in the way. Only a write shows whether the server withholds the paths."""
        holders = {clash.reservation.id: clash.reservation.agent for clash in clashes}
        place = (self._place or wish)._replace(
            holders=tuple(holders.items()), ahead=tuple(each.id for each in ahead)
        )
        if is_withheld is not None:
            place = place._replace(withheld_by=tuple(holders) if is_withheld else ())
        if self._place is None:
            place = place._replace(id=os.urandom(8).hex(), since=time.time(), until=self._until)
            self._vacating.callback(self._places.vacate, place.id)
            self._sleep = self._presence.enter_context(self._places.kept(place.id))
            self._places.show_life(place.id, self._timeout)
            with transaction(self._call.database()):
                self._place = place._replace(order=self._places.next_order())
                self._places.store(self._place)
        elif place != self._place:
            self._place = place
            self._places.store(place)
        self._is_behind = bool(self._place.ahead)
        self._claims = {id_ for id_ in holders if id_ >= FIRST_CLAIM_ID}

    def nap(self, seconds: float) -> bool:
        """Sleep for a moment, and say whether there is cause to look at once."""
        if self._place and time.monotonic() >= self._next_probe:
            self._next_probe = time.monotonic() + _PROBE_SECONDS
            self._places.show_life(self._place.id)
            # A waiter that is killed rings no bell.
            if self._is_behind and not any(map(self._places.is_present, self._place.ahead)):
                self._is_behind = False
                return True
            # Nor does a claim, which can end by a commit, a kill or the clock.
            if self._claims and not claim_rows.with_ids(self._local, self._claims):
                self._claims = set()
                return True
        return self._sleep(seconds)
