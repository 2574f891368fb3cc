"""Tells that no reservation changed, without a sweep. Calls in the queue share such reads.

Two witnesses must agree. The tested servers commit each reservation change to the archive before
they reply, which appends a line to git's log of HEAD. They also count each tool's calls and errors,
which shows a call that failed halfway, and a restart. Neither witness supplies a fact: they can
only make a remembered listing invalid.
"""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.backends.mcp.resources import Resources
from agent_mail_adapter.backends.mcp.tools import Offer, Tools
from agent_mail_adapter.backends.protocol import (
    Calls,
    Mark,
    Position,
    Project,
    Rejected,
    Reservation,
    Unsupported,
)
from agent_mail_adapter.models.clock import Instant, happened_since, instant
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import State

TOOL_NAMES = {
    "reserve": "file_reservation_paths",
    "renew": "renew_file_reservations",
    "release": "release_file_reservations",
}
_REGISTER = "register_agent"
_SUBJECT = b"\tfile_reservation: "
_REGISTRATION = b"\tagent: profile "
_ANCHOR_BYTES = 256
_LONGEST_TAIL = 1 << 20
# Less than a server takes to restart, so no other mailbox can have taken its place.
_LONGEST_SHARING = 1.0


def _calls(resources: Resources) -> dict[str, Calls]:
    try:
        metrics = resources.read("tooling/metrics")["tools"]
    except (Rejected, Unsupported):
        return {}
    return {tool["name"]: Calls(tool["calls"], tool["errors"]) for tool in metrics}


def _read_log(root: str, start: int | None) -> tuple[int, bytes]:
    """Read the log's size and its bytes from `start`, or its last few."""
    try:
        with open(os.path.join(root, ".git", "logs", "HEAD"), "rb") as log:
            if start is None:
                start = max(0, log.seek(0, os.SEEK_END) - _ANCHOR_BYTES)
            log.seek(start)
            tail = log.read(_LONGEST_TAIL)
    except OSError:
        return 0, b""
    return start + len(tail), tail


def _position(size: int, tail: bytes) -> Position | None:
    if not tail.endswith(b"\n") or len(tail) == _LONGEST_TAIL:
        return None
    return Position(size, tail[-_ANCHOR_BYTES:].hex())


def position(root: str) -> Position | None:
    """Find the end of the log."""
    return _position(*_read_log(root, None))


def _read_on(root: str, old: Position) -> tuple[Position | None, bytes]:
    """Find the end of the log, if it continues from `old`, and what it has gained."""
    anchor = bytes.fromhex(old.anchor)
    size, tail = _read_log(root, old.size - len(anchor))
    return _position(size, tail) if tail.startswith(anchor) else None, tail[len(anchor) :]


def nobody_registered(root: str, since: Position) -> bool:
    """Tell whether no agent registered in any project: the fork then retires namesakes."""
    end, gained = _read_on(root, since)
    return end is not None and _REGISTRATION not in gained


def is_quiet(root: str, since: Position, agent: str) -> bool:
    """Tell whether the log gained only registrations and others' reservations, so no mail."""
    end, gained = _read_on(root, since)
    lines = gained.split(b"\n")[:-1]
    is_known = all(_SUBJECT in line or _REGISTRATION in line for line in lines)
    return end is not None and is_known and _SUBJECT + f"{agent} ".encode() not in gained


def read_mark(resources: Resources, root: str) -> Mark | None:
    """Read both witnesses."""
    end, counted = position(root), instant()
    return Mark(end, _calls(resources), counted) if end else None


def recounted(resources: Resources, mark: Mark) -> Mark:
    counted = instant()
    return mark._replace(calls=_calls(resources), counted=counted)


def sound(mark: Mark | None) -> Mark | None:
    """Return the mark if it can be relied on.

    Counts start again at a restart, and a crash can leave a row that the log lacks. With a
    successful reserve or registration among them, they cannot return to these values without a
    line in the log.
    """
    return mark if mark and _restart_witness(mark) else None


def _restart_witness(mark: Mark) -> str | None:
    """Name the tool whose count shows a restart. A team that only has claims never reserves."""
    counts = ((name, mark.calls.get(name, Calls())) for name in (TOOL_NAMES["reserve"], _REGISTER))
    return next((name for name, calls in counts if calls.made > calls.failed), None)


def advance(root: str, old: Mark, write: str = "", own: Sequence[Reservation] = ()) -> Mark | None:
    """Ask the first witness: the log may have gained only `own`. The counts are a forecast."""
    end, gained = _read_on(root, old.position)
    lines = gained.split(b"\n")
    changes = Counter(line.partition(_SUBJECT)[2] for line in lines if _SUBJECT in line)
    if not end or changes != Counter(
        f"{reservation.agent} {reservation.stored}".encode() for reservation in own
    ):
        return None
    if _REGISTRATION in gained and _restart_witness(old) == _REGISTER:
        return None
    expected = dict(old.calls)
    if write:
        before = expected.get(TOOL_NAMES[write], Calls())
        expected[TOOL_NAMES[write]] = before._replace(made=before.made + 1)
    return old._replace(position=end, calls=expected)


def agrees(counted: Mark, forecast: Mark) -> bool:
    """Ask the second witness whether the server's counts are as forecast.

    Those of other tools may rise. A fall shows a restart, perhaps on a root with another log.
    """
    exact = _restart_witness(forecast)
    for name in counted.calls.keys() | forecast.calls.keys():
        now, then = counted.calls.get(name, Calls()), forecast.calls.get(name, Calls())
        if now != then if "reservation" in name or name == exact else now < then:
            return False
    return True


def is_recent(read: Instant, since: Instant) -> bool:
    return happened_since(read, since) and time.time() - read[0] < _LONGEST_SHARING


class _Reads(NamedTuple):
    project: Project
    offer: Offer
    skew: float
    began: Instant
    position: Position
    seal: str


_SHARED_READS = Cached("shared reads", _Reads)


class SharedReads:
    """The agents and the tools, as queued calls share them. Make it before reading either."""

    def __init__(self, tools: Tools, state: State, root: str, token: str | None) -> None:
        self._tools, self._state, self._root, self._token = tools, state, root, token
        self._began = instant()
        self._position = position(root)

    def _seal(self, began: Instant) -> str:
        """Digest the token, as a caller with another one has yet to be let in."""
        return hashlib.sha256(f"{began[0]} {self._token}".encode()).hexdigest()

    def adopt(self, since: Instant) -> Project | None:
        shared = self._state.cached(_SHARED_READS)
        if not (
            shared
            and is_recent(shared.began, since)
            and shared.seal == self._seal(shared.began)
            and nobody_registered(self._root, shared.position)
        ):
            return None
        self._tools.offer_if_read, self._tools.rpc.clock_skew = shared.offer, shared.skew
        return shared.project

    def share(self, project: Project) -> None:
        tools, began = self._tools, self._began
        if self._position and tools.capabilities.logs_changes:
            seen = (project, tools.offer, tools.rpc.clock_skew)
            shared = _Reads(*seen, began, self._position, self._seal(began))
            self._state.cache(_SHARED_READS, shared)


def forget(state: State) -> None:
    state.cache(_SHARED_READS, None)
