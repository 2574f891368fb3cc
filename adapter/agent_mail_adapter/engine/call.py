"""One request on its way to a receipt. It knows no project: a `LocalContext` adds that."""

import os
import sqlite3
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING, Any

from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline, Instant, moment
from agent_mail_adapter.models.outcome import RECEIPT_SCHEMA, Outcome, Verdict
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state import cleanup, database, journal, origin
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.cache import Cache
from agent_mail_adapter.state.tables import State
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models.request import Request

Names = Mapping[str, str]
"""What the caller typed for each field, where that is not the schema's name."""

_WRITE_IN_DOUBT = "Whether all of the change was made; `ama status` shows what the server has now."
_NO_RESULT = "A complete result, for the cause in the summary; try again once that is mended."


class Call:
    """The state of one request: its deadline, its open files, and what its receipt will say."""

    def __init__(
        self, operation: str, home: str, names: Names | None = None, within: "Call | None" = None
    ) -> None:
        """Begin a call. One `within` another uses the files that the other has open."""
        self.id = os.urandom(12).hex()
        self.operation = operation
        self.home = home
        self.names = names or {}
        self.within = within
        self.cleanup = ExitStack()
        """Closed after the receipt is journaled."""
        self.request: Request | None = None
        self.plain_request: dict[str, Any] = {}
        """What the journal keeps of a call that has no `request`. It has no private text."""
        self.timeout = DEFAULT_TIMEOUT
        """The seconds that the request allows. A wait has them for each look."""
        self.deadline = Deadline(DEFAULT_TIMEOUT)
        self.keeps_place_for = 0.0
        """For how many seconds a wait that runs out keeps its place in the queue."""
        self.turns: dict[str, Instant | None] = {}
        """The turns in hand, each with the time of arrival if it was waited for."""
        self._database: sqlite3.Connection | None = None
        self.cache: Cache = (
            within.cache if within else self.cleanup.enter_context(closing(Cache(home)))
        )

        # What the receipt says, whichever way the call ends.
        self.agent: str | None = None
        """The caller's name, in the server's spelling once that is known."""
        self.binding: Binding | None = None
        self.wrote = False
        self.unresolved: dict[int, Write] = {}
        self.observed: list[str] = []
        self.not_observed: list[str] = []
        self.for_person: list[str] = []
        """Sentences for the person at the client whose hook this is."""

    def begin(self, request: "Request", deadline: Deadline) -> None:
        self.request, self.agent, self.deadline = request, request.agent, deadline
        self.timeout = request.timeout_seconds

    def named(self, field: str) -> str:
        """Spell a field of the request, as this caller would type it."""
        return self.names.get(field, field)

    def database(self) -> sqlite3.Connection:
        if self.within:
            return self.within.database()
        if self._database is None:
            self._database = self.cleanup.enter_context(closing(database.connect(self.home)))
            self.cleanup.callback(cleanup.run_if_due, self._database, self.cache)
        return self._database

    def state(self, scope: str) -> State:
        return State(self.database(), self.cache, scope)

    def receipt_content(self, verdict: Verdict, started: float) -> dict[str, Any]:
        """Join the verdict with what the call has noted on its way, as the fields of a receipt."""
        outcome, fields = verdict.outcome, verdict.fields
        if outcome is Outcome.UNAVAILABLE and self.wrote:
            outcome = Outcome.DEGRADED
        not_observed = [*self.not_observed, *(fields.get("not_observed") or ())]
        if outcome is Outcome.DEGRADED and not not_observed:
            not_observed = [_WRITE_IN_DOUBT if self.wrote else _NO_RESULT]
        given = self.request.project if self.request else self.plain_request.get("project")
        content = {
            "project": self.binding.project_key if self.binding else given,
            "agent": self.agent,
            "unresolved": [write.unresolved() for write in self.unresolved.values()] or None,
            **fields,
            "schema": RECEIPT_SCHEMA,
            "id": self.id,
            "operation": self.operation,
            "outcome": outcome,
            "code": "timeout" if verdict.code == "nothing_sent" and self.wrote else verdict.code,
            "summary": printable(verdict.summary),
            "started_at": moment(started),
            "finished_at": moment(time.time()),
            "observed": [*self.observed, *(fields.get("observed") or ())] or None,
            "not_observed": not_observed or None,
        }
        return {name: value for name, value in content.items() if value is not None}

    def journal_receipt(self, request: dict[str, Any] | None, receipt: dict[str, Any]) -> None:
        """Append a receipt to the journal. Both have digests in place of any private text."""
        mailbox = self.binding.mailbox if self.binding else None
        journal.append(
            self.database(), "receipt", mailbox=mailbox, request=request, receipt=receipt
        )
        with suppress(sqlite3.Error, OSError, Verdict):  # The next call tries again.
            origin.keep(self.home, self.database())
