"""One call's writes: its turn, and each write's way through the states in `state/writes.py`."""

import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from agent_mail_adapter.backends.protocol import NotSent, Rejected
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import Instant, instant, spoken_time
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.state import locks
from agent_mail_adapter.state.writes import State, Write, Writes

# Twice the 60 s that the servers wait for their own archive lock. After this, a write that has not
# shown is taken as lost, unless it is a send: a second message cannot be taken back.
SETTLE_SECONDS = 120.0


class WriteLog(Writes):
    def __init__(
        self,
        call: Call,
        mailbox: str,
        place: str,
        doubled_by_a_repeat: Collection[str] = ("send", "reply", "renew"),
    ) -> None:
        """Writers to one `place` take turns. Without a key, a repeat of an operation that is
        `doubled_by_a_repeat` is told from a new call only by this log."""
        super().__init__(call.database(), mailbox)
        self._call, self._place, self._doubled = call, place, doubled_by_a_repeat
        self._awaiting_receipt: list[Write] = []

    @contextmanager
    def turn(self) -> Iterator[None]:
        """This host's one turn to write there."""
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
        """Set during a turn that was waited for. What this host read since is recent enough."""
        return self._call.turns.get(self._place)

    def _after_receipt(self, interruption: object, *_: object) -> None:
        with suppress(sqlite3.Error):
            for write in () if interruption else self._awaiting_receipt:
                self.move(write, "done")

    @contextmanager
    def sending(self, write: Write, *, may_stick: bool = False) -> Iterator[None]:
        """The write stays unknown unless the way in which the block ends settles it.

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
        if write.id in call.unresolved:
            self.settle(write, "done")

    def settle(self, write: Write, state: State, message: int | None = None) -> None:
        """A write that a repeat would double is only `landed` until its receipt is journaled."""
        doubles = self._call.operation in self._doubled and write.operation in self._doubled
        if state == "done" and doubles and not write.key:
            state = "landed"
            self._awaiting_receipt.append(write)
        self.move(write, state, message)
        self._call.unresolved.pop(write.id, None)

    def still_unknown(self, write: Write) -> Verdict:
        """The answer to a call that would repeat this write."""
        self._call.unresolved[write.id] = write
        lapse = f" (it lapses at {spoken_time(write.started + SETTLE_SECONDS)})"
        return degraded(
            "write_unknown",
            f"An earlier {write.operation} got no reply and may still land, so it was not "
            f"repeated; call again later{'' if write.operation == 'send' else lapse}, or give up "
            f"on it with `ama abandon --write {write.id}`.",
            not_observed=[f"The effect of {write.operation} {write.id} on the server."],
        )


def is_overdue(write: Write) -> bool:
    return time.time() > write.started + SETTLE_SECONDS
