"""Makes writes in turn, and settles those whose fate is unknown.

Each kind of write is an `Intent`, which knows how to look for its effect. `WriteLog.look_for` is
the one loop that turns what is seen into a state of `state/writes.py`.
"""

import sqlite3
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
    get_type_hints,
)

from agent_mail_adapter.backends.protocol import NotSent, Rejected, Unknown, Unsupported
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import Instant, instant, spoken_time
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.state import locks, records
from agent_mail_adapter.state.writes import State, Write, Writes

# Twice the 60 s that the servers wait for their own archive lock.
SETTLE_SECONDS = 120.0

WriteName = Literal[
    "register", "refresh", "retire",
    "reserve", "renew", "release", "force-release",
    "send", "ack", "mark-read", "label",
    "contact request", "contact respond", "contact policy",
    "product ensure", "product link", "slot acquire", "slot renew", "slot release",
]  # fmt: skip
_Server = TypeVar("_Server", contravariant=True)


class Intent(Protocol[_Server]):
    """A kind of write. Subclass it as a dataclass, whose fields are the stored detail.

    The detail is a released format. A field named `in_` is stored as `in`, and one with a default
    is left out while it is None.
    """

    operation: ClassVar[WriteName]
    doubled_by: ClassVar[tuple[str, ...]]
    """The operations whose repeat would make it twice. It is `landed` until one has reported it."""
    lapses: ClassVar[Literal["never", "when_overdue", "at_once"]]
    """When a look that does not find it ends it."""
    outlives_errors: ClassVar[bool] = False
    """Whether it may be stored although the server answers with an error."""

    @abstractmethod
    def landed(self, server: _Server, write: Write, /) -> bool | None:
        """Look at the server for all of the write's effect. None means that no read shows it."""

    def replaces(self, earlier: Self, /) -> bool:
        """Tell whether this write, once made, makes the agent's earlier one of no matter."""
        return False

    def detail(self) -> dict[str, Any]:
        return {
            name.rstrip("_"): value
            for name, value in vars(self).items()
            if value is not None or not hasattr(type(self), name)
        }

    @classmethod
    def stored_in(cls, write: Write) -> Self:
        fields = {
            name: records.reader(hint)(write.detail.get(name.rstrip("_")))
            for name, hint in get_type_hints(cls).items()
            if name not in Intent.__annotations__
        }
        return cls(**fields)


_Kind = TypeVar("_Kind", bound=Intent[Any], covariant=True)


class Attempt(NamedTuple, Generic[_Kind]):
    """One journaled write, with what it meant to do."""

    write: Write
    intent: _Kind


class WriteLog(Writes):
    """One call's access to the writes of a mailbox. Writers to one `place` take turns."""

    def __init__(self, call: Call, mailbox: str, place: str) -> None:
        super().__init__(call.database(), mailbox)
        self._call, self._place = call, place
        self._awaiting_receipt: list[Write] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold this host's one turn to write there."""
        call = self._call
        if self._place in call.turns:
            yield
            return
        with ExitStack() as held:
            arrived = instant()
            waited = held.enter_context(locks.turn(call.home, self._place, call.deadline))
            call.turns[self._place] = arrived if waited else None
            held.callback(call.turns.pop, self._place)
            yield
            # The turn lasts until the receipt, so that no other call takes the write for its own.
            if self._awaiting_receipt:
                call.cleanup.push(held.pop_all())
                call.cleanup.push(self._after_receipt)

    def queued_at(self) -> Instant | None:
        """Return when this call began to wait for the turn, if it had to."""
        return self._call.turns.get(self._place)

    def _after_receipt(self, interruption: object, *_: object) -> None:
        with suppress(sqlite3.Error):
            for write in () if interruption else self._awaiting_receipt:
                self.move(write, "done")

    def attempts(
        self, kind: type[_Kind], agent: str | None, states: tuple[State, ...] = ("unknown",)
    ) -> list[Attempt[_Kind]]:
        """List the writes of one kind in these states. `agent` is None for those of every agent."""
        writes = (w for w in self.in_state(*states, agent=agent) if w.operation == kind.operation)
        return [Attempt(write, kind.stored_in(write)) for write in writes]

    @contextmanager
    def sending(self, write: Write, *, may_stick: bool = False) -> Iterator[None]:
        """Count the write as unresolved, and as failed if the block ends in a refusal.

        With `may_stick` an error from the server settles nothing, as the write may outlive it.
        """
        call = self._call
        call.unresolved[write.id] = write
        wrote_before, call.wrote = call.wrote, True
        try:
            yield
        except NotSent:
            call.wrote = wrote_before
            self.settle(write, "failed")
            raise
        except Rejected:
            if not may_stick:
                self.settle(write, "failed")
            raise

    def settle(self, write: Write, state: State, message: int | None = None) -> None:
        """Store the write's state, and take it out of what the receipt calls unresolved."""
        self.move(write, state, message)
        self._call.unresolved.pop(write.id, None)

    def finish(self, attempt: Attempt[Intent[Any]], message: int | None = None) -> None:
        """Settle a write that happened, and that this call reports. Needs the turn."""
        doubles = self._call.operation in attempt.intent.doubled_by
        self.report(attempt.write, message, doubles=doubles)

    def report(self, write: Write, message: int | None = None, *, doubles: bool) -> None:
        """Mark a write done, or only `landed` until the receipt if a repeat would double it."""
        must_wait = doubles and not write.key
        if must_wait:
            self._awaiting_receipt.append(write)
        self.settle(write, "landed" if must_wait else "done", message)

    def look_for(
        self, attempts: Iterable[Attempt[_Kind]], look: Callable[[Attempt[_Kind]], bool | None]
    ) -> list[Attempt[_Kind]]:
        """Settle unknown writes by what `look` sees, and return those that stay unknown.

        It needs the turn: without that, an unknown write may merely be under way.
        """
        unknown = []
        for attempt in attempts:
            write, intent = attempt
            name = f"{write.operation} {write.id}"
            landed, why = None, ": no read shows it."
            try:
                landed = look(attempt)
            except Verdict as failure:
                why = f". {failure.summary}"
                is_outage = isinstance(failure, NotSent | Unknown) or failure.code == "server_error"
                if (is_outage and not isinstance(failure, Unsupported)) or not _has_lapsed(attempt):
                    self._call.not_observed.append(f"Whether {name} landed{why}")
                    unknown.append(attempt)
                    continue
            if landed:
                self.settle(write, "landed" if intent.doubled_by else "done")
            elif not _has_lapsed(attempt):
                unknown.append(attempt)
            elif landed is None:
                self._call.not_observed.append(f"Whether {name} landed{why}")
                self.settle(write, "abandoned")
            else:
                self.settle(write, "failed")
        return unknown

    def still_unknown(self, attempt: Attempt[Intent[Any]]) -> Verdict:
        """Word the answer to a call that would repeat this write."""
        write, intent = attempt
        self._call.unresolved[write.id] = write
        lapse = f" (it lapses at {spoken_time(write.started + SETTLE_SECONDS)})"
        return degraded(
            "write_unknown",
            f"An earlier {write.operation} got no reply and may still land, so it was not "
            f"repeated; call again later{'' if intent.lapses == 'never' else lapse}, or give up "
            f"on it with `ama abandon --write {write.id}`.",
            not_observed=[f"The effect of {write.operation} {write.id} on the server."],
        )


def _has_lapsed(attempt: Attempt[Intent[Any]]) -> bool:
    write, intent = attempt
    is_overdue = time.time() > write.started + SETTLE_SECONDS
    return intent.lapses == "at_once" or (intent.lapses == "when_overdue" and is_overdue)
