"""What a scripted model does, in words that hold for every client.

A script is a list of these. It may also hold a string, which ends the turn with that text, and a
function without arguments, which runs while the client waits for the model. The function may
return a step or a list of steps to take next. A relative path starts at the client's own folder.
"""

from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

WAIT_SECONDS = 120


@dataclass
class Edit:
    """Replaces the line `old`, after reading the file where the client demands that."""

    path: Path | str
    old: str
    new: str = "edited"


@dataclass
class Write:
    path: Path | str
    text: str = "written\n"


@dataclass
class Shell:
    command: str


@dataclass
class Mcp:
    tool: str
    arguments: dict = field(default_factory=dict)
    server: str = "ama"


@dataclass
class SubAgent:
    """Starts a sub-agent with a script of its own, and waits for it."""

    steps: list


@dataclass
class Compact:
    """Reports a full context, so that the client compacts it before the next step.

    Gemini CLI compacts only the turns before the current one, so there it needs a resumed session.
    """


@dataclass
class Refusal:
    """The model's service answers with an error, which ends the turn."""


@dataclass
class Call:
    """One tool call in a client's own words."""

    name: str
    arguments: dict | str  # A string is the input of a Codex freeform tool.
    namespace: str | None = None  # Codex only.
    tokens: int = 10  # The size of the context that the model reports.


class Pause:
    """A step that holds its agent until the test lets it go on."""

    def __init__(self):
        self._reached, self._released = Event(), Event()

    def __call__(self):
        self._reached.set()
        assert self._released.wait(WAIT_SECONDS), "The pause was never released."

    def wait(self):
        assert self._reached.wait(WAIT_SECONDS), "The agent never reached the pause."

    def release(self):
        self._released.set()
