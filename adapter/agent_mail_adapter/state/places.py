"""The places of this host's waiters for paths.

A place is a row of `waiters` and a file that its waiter keeps locked, so it ends with the
waiter's process. The file's time says by when the waiter will next show life, so one that is
suspended is passed until it wakes.
"""

import os
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from agent_mail_adapter.state import locks
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.tables import State, Table

_FOLDER = "waiting"
_BELL = ".bell"
_SILENCE = 5.0


class Place(NamedTuple):
    agent: str
    paths: list[str]
    exclusive: bool
    ttl_seconds: int = 0
    """Zero for a wait that takes nothing, and so holds nobody up."""
    reason: str | None = None
    id: str = ""
    order: int = 0
    """Zero until it has joined the queue."""
    since: float = 0
    until: float = 0
    # What was in the way at its last look:
    holders: tuple[tuple[int, str], ...] = ()
    """The id and the agent of each reservation or claim."""
    withheld_by: tuple[int, ...] = ()
    """Ids of reservations that only the server sees in the way."""
    ahead: tuple[str, ...] = ()
    """Ids of places."""


_WAITERS = Table("waiters", Place)


class Places:
    def __init__(self, state: State) -> None:
        self._rows, self._folder = state[_WAITERS], os.path.join(state.home, _FOLDER)

    def _path(self, place_id: str) -> str:
        return os.path.join(self._folder, place_id)

    def _stored(self) -> list[Place]:
        return sorted(self._rows.all(), key=lambda place: (place.order, place.id))

    def present(self) -> list[Place]:
        """List the places of living waiters, in the order of their arrival."""
        stored = self._stored()
        for place in stored:
            if not locks.is_held(self._path(place.id)):
                self._forget(place.id)
        return [place for place in stored if self.is_present(place.id)]

    def is_present(self, place_id: str) -> bool:
        with suppress(FileNotFoundError):
            path = self._path(place_id)
            return os.stat(path).st_mtime > time.time() and locks.is_held(path)
        return False

    def _forget(self, place_id: str) -> None:
        self._rows.delete(id=place_id)
        for suffix in (_BELL, ""):
            locks.remove(self._path(place_id) + suffix)

    def next_order(self) -> int:
        return max((place.order for place in self._stored()), default=0) + 1

    @contextmanager
    def kept(self, place_id: str) -> Iterator[Callable[[float], bool]]:
        """Show presence for the block, and give a `sleep` that ends when the bell rings."""
        path = private_file(self._folder, place_id)
        with locks.held(path), locks.listening(path + _BELL) as sleep:
            yield sleep

    def vacate(self, place_id: str) -> None:
        self._forget(place_id)
        for place in self._stored():
            if place_id in place.ahead:
                self._wake_if_first(place)

    def store(self, place: Place) -> None:
        self._rows.put(place)

    def show_life(self, place_id: str, next_within: float = 0) -> None:
        by = time.time() + next_within + _SILENCE
        os.utime(self._path(place_id), (by, by))

    def wake_the_freed(self, lasts: Callable[[int], bool]) -> None:
        """Wake only those that can now go, so that a release costs the server few looks."""
        for place in self._stored():
            if place.holders and not any(lasts(id_) for id_, _ in place.holders):
                self._wake_if_first(place)

    def wake_those_behind(self, ended_ids: Collection[int]) -> None:
        """Wake those that waited for these reservations, whatever else is in their way."""
        for place in self._stored():
            if any(id_ in ended_ids for id_, _ in place.holders):
                self._wake_if_first(place)

    def _wake_if_first(self, place: Place) -> None:
        if not any(map(self.is_present, place.ahead)):
            locks.ring(self._path(place.id) + _BELL)
