"""Until when a person has told the hooks and the guard of a repository to stop nothing.

It is a plain file, so that it can be read with the server down and inside a client's sandbox.
"""

import time
from contextlib import suppress
from typing import Any, NamedTuple

from agent_mail_adapter.models.clock import spoken_span, spoken_time
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import documents
from agent_mail_adapter.state.repository import same_folder

FORMAT = 1
FILE = "pauses.json"


class Pause(NamedTuple):
    repository: str
    """`Repository.identity`."""
    since: float
    """A clock that is set back to before this ends the pause, and does not lengthen it."""
    until: float


def _current(home: str) -> list[Pause]:
    def parse(stored: Any) -> list[Pause]:
        entries = documents.checked(stored["pauses"], list, "pauses")
        return [documents.record(Pause, entry) for entry in entries]

    stored = documents.read(home, FILE, FORMAT, parse, "call again") or []
    return [pause for pause in stored if pause.since <= time.time() < pause.until]


def until(home: str, repository: str) -> float | None:
    """Return when a repository's pause ends, if it has one. What cannot be read pauses nothing."""
    with suppress(Verdict, OSError):
        own = (each for each in _current(home) if same_folder(each.repository, repository))
        return next((pause.until for pause in own), None)
    return None


def store(home: str, repository: str, seconds: float) -> None:
    """Pause a repository from now on, or resume it with 0. The caller holds the turn for `FILE`."""
    pauses = [each for each in _current(home) if not same_folder(each.repository, repository)]
    if seconds:
        pauses.append(Pause(repository, now := time.time(), now + seconds))
    documents.write(home, FILE, FORMAT, pauses=[pause._asdict() for pause in pauses])


def sentence(end: float) -> str:
    """Say that a repository is paused until this time."""
    return (
        f"Protection is paused until {spoken_time(end)} ({spoken_span(max(0, end - time.time()))} "
        "from now): the hooks and the guard stop nothing, and work is still saved."
    )


def note(home: str, repository: str) -> str:
    """Give that sentence after a space, for a summary, or nothing if there is no pause."""
    return f" {sentence(end)}" if (end := until(home, repository)) else ""
