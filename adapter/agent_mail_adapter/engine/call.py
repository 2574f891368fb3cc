"""One request on its way to a receipt. It knows no project: `site.py` and `visit.py` find that."""

import os
import sqlite3
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline, Instant
from agent_mail_adapter.state import cleanup, database
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.cache import Cache
from agent_mail_adapter.state.tables import State
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models.request import Request

Names = Mapping[str, str]
"""What the caller typed for each field, where that is not the schema's name."""


class Call:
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
        """A field of the request, as this caller would type it."""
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
