"""Exporting the journal: whole entries in order, each once, for as long as the reader wants."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Generator, Mapping
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from agent_mail_adapter.audit.entries import EntryFilter, Selection, entries_counted
from agent_mail_adapter.engine.call import Call, Names
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import record, run_step, validated
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.models.request import FieldsDisagree, Flag, Option
from agent_mail_adapter.state import database, journal, moved, origin
from agent_mail_adapter.state.journal import Exported

POLL_SECONDS = 0.2
_OPERATION = "audit export"
_BATCH = 100


class ExportRequest(EntryFilter):
    limit: Annotated[int | None, Option(metavar="N")] = Field(
        None, ge=1, lt=2**31, description="Only this many of the newest; all by default."
    )
    after: Annotated[int | None, Option(metavar="SEQ")] = Field(
        None, ge=0, lt=2**63, description="Begin after the entry with this seq, such as your last."
    )
    follow: Flag = Field(False, description="Go on with each new entry, until Ctrl-C.")

    @model_validator(mode="after")
    def _skips_nothing(self) -> Self:
        if self.limit and self.after is not None:
            raise FieldsDisagree("$limit would skip entries, so it cannot go with $after")
        return self


class Feed:
    """One export. Its reader calls `fill`, then `delivered` for each entry, and last `finish`.

    While it waits it keeps nothing open, so it sees the file that is the journal now.
    """

    def __init__(
        self,
        fields: Mapping[str, Any],
        home: str,
        names: Names | None = None,
        *,
        is_one_call: bool = False,
    ) -> None:
        """The timeout is for each batch, as the reader sets the pace, unless it `is_one_call`."""
        self._home, self._names = home, names
        self._request: ExportRequest | Verdict
        self._deadline: Deadline | None = None
        try:
            self._request = validated(ExportRequest, fields, names)
            if is_one_call:
                self._deadline = Deadline(self._request.timeout_seconds)
        except Verdict as objection:
            self._request = objection
        self._call = Call(_OPERATION, home, names)
        self._selection: Selection | None = None
        self._lock = threading.Lock()
        self._source = self._entries()
        self._ready: deque[Exported] = deque()
        self._failure: Exception | None = None
        self._count = self._last = 0
        self.is_over = False

    def fill(self) -> deque[Exported]:
        """Give the next entries: none if it is over, or if the journal has no more just now."""
        with self._lock:
            if self._call.request and not self._deadline:
                self._call.deadline = Deadline(self._call.request.timeout_seconds)
            try:
                self.is_over = True
                for found in islice(self._source, _BATCH):
                    self.is_over = False
                    if found is None:
                        break
                    self._ready.append(found)
            except Exception as error:
                self._failure = error
            self.is_over = self.is_over and not self._ready
            return self._ready

    def delivered(self) -> None:
        """Note that the reader has the first of the entries that `fill` gave."""
        self._count, self._last = self._count + 1, self._ready.popleft().seq

    def progress(self) -> str:
        last = f", up to entry {self._last}" if self._last else ""
        return f"Exported {entries_counted(self._count)}{last}"

    def finish(self, cut_short: Verdict | None = None) -> Receipt:
        """End the export, and journal its one receipt."""
        with self._lock:
            self._source.close()
        if isinstance(self._request, Verdict):
            return record(
                _OPERATION, self._request, home=self._home, names=self._names, reads_journal=True
            )

        def conclude(call: Call, _: ExportRequest) -> Verdict:
            call.agent, call.binding = None, self._call.binding
            if cut_short:
                return cut_short
            if self._failure and not self._ready:
                call.observed.append(f"{self.progress()}.")
                raise self._failure
            if self._selection:
                return self._selection.verdict(self.progress())
            return ok(f"{self.progress()}.")

        row = Operation(_OPERATION, ExportRequest, conclude, reads_journal=True)
        return run_step(row, self._request, home=self._home, deadline=None, names=self._names)

    def _entries(self) -> Generator[Exported | None, None, None]:
        """Yield the entries, and `None` whenever all there is has been given."""
        if isinstance(request := self._request, Verdict):
            return
        read: tuple[int, str | None] | None = None
        while True:
            is_last = not request.follow or bool(
                request.until and request.until.timestamp() < time.time()
            )
            if not database.exists(self._home):
                raise origin.no_journal(self._home)
            call, binding = Call(_OPERATION, self._home, self._names), self._call.binding
            call.begin(request, self._deadline or Deadline(request.timeout_seconds))
            self._call, call.binding = call, binding
            with call.cleanup:
                end = journal.last_seq(call.database())
                head = moved.hash_at(call.database(), end)
                if read != (end, head):
                    self._require_same_journal(call.database(), request, read, end)
                    yield from self._look(request, read[0] if read else request.after, end)
                    read = end, head
            if is_last:
                return
            yield None

    def _look(
        self, request: ExportRequest, after: int | None, end: int
    ) -> Generator[Exported, None, None]:
        """Yield the entries up to `end`. It selects afresh, as worktrees and bindings change."""
        selection = Selection(self._call, request, after=after, end=end)
        self._selection = self._selection or selection  # The first says what was left out.
        for content, entry, _ in selection.oldest_first(request.limit if after is None else None):
            if request.follow and selection.unreadable:
                break  # Its reader would hear of the hole only at an end that may never come.
            yield Exported(entry.seq, entry.hash, content)
        if request.follow and selection.unreadable:
            raise selection.verdict(f"The export stopped at entry {min(selection.unreadable)}")

    def _require_same_journal(
        self,
        connection: sqlite3.Connection,
        request: ExportRequest,
        read: tuple[int, str | None] | None,
        end: int,
    ) -> None:
        """Fail if the journal is not the one that was `read` from, or that `after` is of."""
        if read and read[0] and (read[0] > end or moved.hash_at(connection, read[0]) != read[1]):
            cause = f"was replaced or cut, and no longer has the entry {read[0]} that was read"
        elif not read and request.after and request.after > end:
            cause = f"ends at entry {end}, so entry {request.after} is from another one"
        elif not read and request.after and origin.is_replaced(self._home, connection):
            cause = f"took another's place (to accept it, delete {origin.FILE} there)"
        else:
            return
        raise degraded(
            "journal_replaced", f"The journal in {self._home} {cause}; export it from its start."
        )


def each(feed: Feed) -> Generator[Exported, None, None]:
    """Yield a feed's entries, and raise at the end unless its receipt is `ok`."""
    try:
        while (ready := feed.fill()) or not feed.is_over:
            if not ready:
                time.sleep(POLL_SECONDS)
            while ready:
                found = ready[0]
                feed.delivered()
                yield found
    finally:
        receipt = feed.finish()
    receipt.raise_for_outcome()


async def each_async(feed: Feed) -> AsyncGenerator[Exported, None]:
    """Do as `each`, reading in a thread."""
    from anyio import CancelScope, CapacityLimiter, sleep, to_thread

    limiter = CapacityLimiter(2)
    try:
        while (ready := await to_thread.run_sync(feed.fill, limiter=limiter)) or not feed.is_over:
            if not ready:
                await sleep(POLL_SECONDS)
            while ready:
                found = ready[0]
                feed.delivered()
                yield found
    finally:
        with CancelScope(shield=True):
            receipt = await to_thread.run_sync(feed.finish, limiter=limiter)
    receipt.raise_for_outcome()
