"""Looks at the server that are part of a larger call, and so get no receipt of their own."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import repository_at, site_of
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.storage import database

_T = TypeVar("_T")

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0
_GROWTH = 1.5
_REST_PER_SECOND_OF_WORK = 4

PAUSE: ContextVar[Callable[[str, float], bool | None]] = ContextVar(
    "pause", default=lambda _, seconds: time.sleep(seconds)
)
"""How a wait spends the seconds between looks, given the state so far. True ends the wait."""


@contextmanager
def cancellable(work: Callable[[], _T]) -> Iterator[Callable[[], _T]]:
    """The work, for another thread to do. Once the block is left, any wait in it ends."""
    is_left = threading.Event()

    def run() -> _T:
        PAUSE.set(lambda _, seconds: is_left.wait(seconds))
        return work()

    try:
        yield run
    finally:
        is_left.set()


@contextmanager
def another_visit(
    operation: str, home: str, request: Request, deadline: Deadline, call_id: str
) -> Iterator[Visit]:
    """One that has seen nothing yet. Any write of its is journaled under `call_id`."""
    call = Call(operation, home)
    call.id = call_id
    call.begin(request, deadline)
    with call.cleanup:
        database.wait_no_longer(call.database(), deadline)
        yield enter(site_of(call, repository_at(request.project)))


class Backoff:
    """Pauses that grow, and that keep a slow server at rest for most of the time."""

    def __init__(self) -> None:
        self._pause = _FIRST_PAUSE

    def after(self, look_seconds: float) -> float:
        pause, self._pause = self._pause, min(self._pause * _GROWTH, _LONGEST_PAUSE)
        return max(pause, look_seconds * _REST_PER_SECOND_OF_WORK)
