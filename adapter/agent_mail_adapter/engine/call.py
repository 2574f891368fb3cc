"""Everything one call can reach. Each part is opened on first use, in the order that causes rank:
the request, the binding, ownership, then the backend."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import Any

from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.protocol import (
    UNSHOWN,
    Backend,
    NotSent,
    Profile,
    Project,
    Recipient,
    Rejected,
)
from agent_mail_adapter.engine.paths import Paths
from agent_mail_adapter.models.clock import Instant, instant
from agent_mail_adapter.models.outcome import degraded, invalid, refused
from agent_mail_adapter.models.request import Request
from agent_mail_adapter.storage import bindings, database, unfinished
from agent_mail_adapter.storage.bindings import Binding
from agent_mail_adapter.storage.locks import turn
from agent_mail_adapter.storage.memory import Memory
from agent_mail_adapter.storage.repository import Repository
from agent_mail_adapter.storage.writes import State, Write, Writes

# Without a key, a repeat of one of these is told from a new call only by the journal.
_DOUBLED_BY_A_REPEAT = ("send", "reply", "renew")
_SAME_MOMENT = 0.001
STAND_IN = "stand-in"
"""The program of a labelled stand-in. Its task is the real sender's address."""


def _as_last_seen(agent: Profile, kept: Sequence[float] | None) -> Profile:
    """Without the activity that this host lent it, unless it has done something since."""
    if kept and abs(agent.active - kept[1]) < _SAME_MOMENT:
        return agent._replace(active=kept[0], kept=agent.active)
    return agent


class Call(Paths):
    request: Request

    def __init__(self, operation: str, home: str) -> None:
        self.id = os.urandom(12).hex()
        self.operation = operation
        self.home = home
        self.cleanup = ExitStack()
        self.agent: str | None = None
        """The caller's name, in the server's spelling once that is known."""
        self.wrote = False
        self.unresolved: dict[int, Write] = {}
        self.observed: list[str] = []
        self.not_observed: list[str] = []
        self.queued_at: Instant | None = None
        """Set during a turn that was waited for. What this host read since is recent enough."""
        self.recipients_told: dict[int, list[Recipient] | None] = {}
        self.first_roster: Project | None = None
        self.known_roster: Project | None = None
        self._projects: list[Project] | None = None
        self.live_ids: set[int] | None = None
        """Of the reservations, as this call last saw them."""
        self.is_borrowing = False
        self._has_turn = False
        self._awaiting_receipt: list[Write] = []

    @cached_property
    def database(self) -> sqlite3.Connection:
        return self.cleanup.enter_context(closing(database.connect(self.home)))

    @cached_property
    def repository(self) -> Repository:
        if not os.path.isdir(self.request.project):
            raise invalid("project", f"{self.request.project} is not a folder")
        repository = Repository(self.request.project)
        if repository.path != repository.top:
            raise refused(
                "not_project_root",
                f"{self.request.project} lies inside the repository {repository.top}; name that "
                "folder as the project.",
            )
        return repository

    @cached_property
    def bindings(self) -> list[Binding]:
        return bindings.load(self.home)

    @cached_property
    def binding(self) -> Binding:
        repository = self.repository
        if found := bindings.find(self.bindings, repository):
            return found
        raise refused("not_bound", f"{repository.main} is not bound; run `ama bind` first.")

    @cached_property
    def memory(self) -> Memory:
        mailbox = self.binding.mailbox
        return Memory(self.database, mailbox)

    @cached_property
    def writes(self) -> Writes:
        return Writes(self.database, self.binding.mailbox)

    @cached_property
    def backend(self) -> Backend:
        unfinished.require_none(self.binding.storage_root)
        backend = open_backend(self.binding, self.deadline, self.memory, self.bindings)
        return self.cleanup.enter_context(closing(backend))

    # No property asks the server. These methods do, once unless told otherwise.

    def roster(self) -> Project:
        """The ledger and its agents. Reading it proves that the bound mailbox is answering."""
        if self.known_roster is None:
            self.known_roster = self._bound(self.backend.roster(self.queued_at))
        return self.known_roster

    def reread_roster(self) -> Project:
        self.known_roster = self._bound(self.backend.roster(None))
        return self.known_roster

    def projects(self) -> list[Project]:
        """Those that the server lists, without their agents."""
        if self._projects is None:
            self._projects = self.backend.projects()
        return self._projects

    def verify_mailbox(self) -> None:
        """The same proof as `roster`, at a cost that does not grow with the number of agents."""
        if self.known_roster is None:
            expected = (self.binding.project_key, self.binding.fingerprint)
            listed = ((project.key, project.fingerprint) for project in self.projects())
            if self.binding.fingerprint == UNSHOWN or expected not in listed:
                self.roster()

    def _bound(self, project: Project | None) -> Project:
        expected = (self.binding.project_key, self.binding.fingerprint)
        if project and project.fingerprint == UNSHOWN != self.binding.fingerprint:
            raise degraded(
                "mailbox_unproven",
                "The server no longer shows which mailbox this is; if it is the same one, an "
                "operator can say so with `ama-admin rebind`.",
            )
        if project is None or (project.key, project.fingerprint) != expected:
            raise degraded(
                "mailbox_changed",
                "A different mailbox now answers for this project, so earlier ids and keys mean "
                "nothing there; an operator can accept it with `ama-admin rebind`.",
            )
        project = self.as_last_seen(project)
        self.first_roster = self.first_roster or project
        return project

    def as_last_seen(self, project: Project) -> Project:
        kept = self.memory.all("kept")
        agents = (_as_last_seen(agent, kept.get(agent.name)) for agent in project.agents)
        return project._replace(agents=tuple(agents))

    def note_kept(self, before: Profile, after: Profile) -> None:
        self.memory.set("kept", (before.active, after.active), before.name)

    def me(self) -> Profile:
        profile = self.roster().agent(self.agent or "")
        if profile is None:
            raise refused(
                "not_registered",
                f"{self.agent} is not registered in this project; run `ama register` first.",
            )
        if profile.program == STAND_IN:
            refuse_stand_in(self.roster(), profile.name)
        self.agent = profile.name
        return profile

    @contextmanager
    def turn(self) -> Iterator[None]:
        """This host's one turn to write to the storage root."""
        if self._has_turn:
            yield
            return
        with ExitStack() as held:
            arrived = instant()
            waited = held.enter_context(turn(self.home, self.binding.storage_root, self.deadline))
            self._has_turn, self.queued_at = True, arrived if waited else None
            held.callback(self._end_turn)
            yield
            # The turn lasts until the receipt, so that no other call takes the write for its own.
            if self._awaiting_receipt:
                self.cleanup.push(held.pop_all())
                self.cleanup.push(self._after_receipt)

    def _end_turn(self) -> None:
        self._has_turn, self.queued_at = False, None

    def _after_receipt(self, interruption: object, *_: object) -> None:
        with suppress(sqlite3.Error):
            for write in () if interruption else self._awaiting_receipt:
                self.writes.settle(write, "done")

    @contextmanager
    def writing(
        self,
        operation: str,
        detail: dict[str, Any],
        *,
        key: str | None = None,
        thread: str | None = None,
        may_stick: bool = False,
    ) -> Iterator[Write]:
        """Journal a write's intent, then its fate: it stays unknown unless an answer settles it.

        With `may_stick` an error from the server settles nothing, as the write may outlive it.
        """
        if "backend" in vars(self):
            # Read before the intent: a failure here must not pass for a write of unknown fate.
            self.backend.discover()
        with self.turn():
            context: dict[str, Any] = {"call": self.id, "project": self.binding.project_key}
            write = self.writes.begin(
                operation, self.agent or "", detail, key=key, thread=thread, **context
            )
            self.unresolved[write.id] = write
            wrote_before, self.wrote = self.wrote, True
            try:
                yield write
            except NotSent:
                self.wrote = wrote_before
                self.settle(write, "failed")
                raise
            except Rejected:
                if not may_stick:
                    self.settle(write, "failed")
                raise
            if write.id in self.unresolved:
                self.settle(write, "done")

    def settle(self, write: Write, state: State, message: int | None = None) -> None:
        """A write that a repeat would double is only `landed` until its receipt is journaled."""
        doubles = {self.operation, write.operation}.issubset(_DOUBLED_BY_A_REPEAT)
        if state == "done" and doubles and not write.key:
            state = "landed"
            self._awaiting_receipt.append(write)
        self.writes.settle(write, state, message)
        self.unresolved.pop(write.id, None)


def stands_for(project: Project, name: str) -> str | None:
    """The real sender's address, if this agent is a labelled stand-in."""
    agent = project.agent(name)
    return agent.task if agent and agent.program == STAND_IN and "@" in agent.task else None


def refuse_stand_in(project: Project, name: str) -> None:
    if sender := stands_for(project, name):
        raise refused(
            "name_in_use",
            f"In this project {name} stands in for {sender}, who gets its mail; register under "
            "another name.",
        )
