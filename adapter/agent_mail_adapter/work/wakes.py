"""What is known of waking an idle agent: who waits to do it, and what came of the last wake."""

import time
from typing import Any, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.state import pauses
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

MOST_IN_A_ROW = 10
"""Wakes with no prompt of a person's between them. So agents cannot wake each other for ever."""
BELL = ".bell"
"""Added to the name of a waker's lock, it names the pipe that makes the waker look at once."""
_STARTING_SECONDS = 5.0


class Wakes(NamedTuple):
    session: str
    lock: str = ""
    """The file that the session's waker holds while it waits."""
    in_a_row: int = 0
    message: int = 0
    """The newest that a wake was sent for."""
    has_begun: bool = False
    """A turn was seen to begin with the last wake."""
    due: float = 0
    """Until then a waker, or the turn that it asked for, may still be starting."""


_WAKES = Table("wakes", Wakes)


def of(local: LocalContext, key: str) -> Wakes:
    return local.state[_WAKES].get(session=key) or Wakes(key)


def are_allowed(local: LocalContext, key: str) -> bool:
    """Tell whether an agent has wakes left, and no person has paused its repository."""
    is_paused = pauses.until(local.call.home, local.repository.identity)
    return of(local, key).in_a_row < MOST_IN_A_ROW and not is_paused


def _change(local: LocalContext, key: str, **changes: Any) -> None:
    with transaction(local.state.connection):
        local.state[_WAKES].put(of(local, key)._replace(**changes))


def expect_waker(local: LocalContext, key: str) -> None:
    """Note that a turn is ending, and that a waker is about to start."""
    _change(local, key, due=time.time() + _STARTING_SECONDS)


def note_waker(local: LocalContext, key: str, lock: str) -> None:
    _change(local, key, lock=lock)


def note_wake(local: LocalContext, key: str, message: int) -> None:
    """Count a wake that is about to be sent. `message` is zero if it is not for mail."""
    with transaction(local.state.connection):
        known, due = of(local, key), time.time() + _STARTING_SECONDS
        newest, count = max(known.message, message), known.in_a_row + 1
        _change(local, key, in_a_row=count, message=newest, has_begun=False, due=due)


def note_prompt(local: LocalContext, key: str, prompter: str) -> None:
    """Note that a turn has begun. Only a person's prompt starts the count of wakes anew."""
    if prompter == "wake":
        _change(local, key, has_begun=True)
    elif prompter == "person" and of(local, key).in_a_row:
        _change(local, key, in_a_row=0)
