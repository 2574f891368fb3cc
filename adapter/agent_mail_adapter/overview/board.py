"""The board of `ama status`: a line for each agent. This host's part of it needs no server."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from agent_mail_adapter.backends.protocol import Profile, Reservation
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import STAND_IN
from agent_mail_adapter.models.clock import DAY, Deadline
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.wording import encodable, quoted
from agent_mail_adapter.project import sessions, worktrees
from agent_mail_adapter.project.gone_agents import PERSON
from agent_mail_adapter.project.history import tenures
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.reservations import queue
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import records, watching
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.merges.all_conflicts import cached_merges
from agent_mail_adapter.work.merges.sides import Side, Sides

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_FILES_SHOWN = 10
_TIME_FOR_MERGES = 1 / 3
"""Their share of the call's time, as the server has yet to be asked."""


@dataclass
class _Line:
    agent: str | None
    client: str | None = None
    state: Literal["at_work", "idle", "ended"] | None = None
    worktree: str | None = None
    files: set[str] = field(default_factory=set)
    waits_for: list[str] = field(default_factory=list)
    owes: list[int] = field(default_factory=list)
    conflicts_with: set[str] = field(default_factory=set)
    has_unknown_merges: bool = False
    is_present: bool = False
    """It runs, was active lately or holds a reservation, so it is listed even with nothing open."""

    def is_listed(self) -> bool:
        return any((self.is_present, self.files, self.waits_for, self.owes, self.conflicts_with))

    def shown(self) -> "typed.Standing":
        worktree = Worktree.of(Repository(self.worktree)) if self.worktree else None
        branch = worktree.branch() if worktree and worktree.top == self.worktree else None
        return {
            "agent": self.agent,
            "client": self.client,
            "state": self.state,
            "worktree": self.worktree and encodable(self.worktree),
            "branch": branch and encodable(branch),
            "files": [encodable(path) for path in sorted(self.files)[:_FILES_SHOWN]],
            "file_count": len(self.files),
            "waits_for": self.waits_for,
            "owes": self.owes,
            "conflicts_with": sorted(map(encodable, self.conflicts_with)),
            "has_unknown_merges": self.has_unknown_merges,
        }


class Board:
    """Gathers the lines from this host's hooks and checkouts, and then from the server."""

    def __init__(self, local: LocalContext) -> None:
        self._local, self._agents = local, Agents(local)
        self._lines: dict[str, _Line] = {}
        for key in self._agents.running():
            self._of_session(key).is_present = True
        self._add_work()
        waiters = queue.waiters(local)
        for waiter in queue.shown(waiters, waiters):
            line = self._named(waiter["agent"])
            line.waits_for = list(dict.fromkeys([*line.waits_for, *waiter["waits_for"]]))
        for agent, top in worktrees.writers(local):
            line = self._named(agent)
            line.worktree = line.worktree or top
        for tenure in (each for each in tenures.load(local) if each.agent):
            line = self._named(tenure.agent)
            line.worktree = line.worktree or tenure.worktree.folder()
        if local.repository.common_dir and any(line.worktree for line in self._lines.values()):
            try:
                self._add_conflicts()
            except OSError as error:
                local.call.not_observed.append(f"Any merge: {quoted(str(error))}.")
                for line in self._lines.values():
                    line.has_unknown_merges = bool(line.worktree)

    def _named(self, name: str) -> _Line:
        if name_key(name) not in self._lines:
            key = self._agents.named(name)
            self._lines[name_key(name)] = self._new(name, key) if key else _Line(name)
        return self._lines[name_key(name)]

    def _of_session(self, key: str) -> _Line:
        if name := self._agents.name(key):
            return self._named(name)
        return self._lines.setdefault(key, self._new(None, key))

    def _new(self, name: str | None, key: str) -> _Line:
        session, agents = sessions.load(self._local, key), self._agents
        return _Line(name, session and session.client, agents.state(key), agents.worktree(key))

    def _add_work(self) -> None:
        watching.try_refresh(self._local, {each.file for each in records.work(self._local)})
        for work in sorted(records.surviving_work(self._local), key=lambda each: each.since):
            line = self._of_session(self._agents.owner(work.session))
            line.files.add(work.file.path)
            line.worktree = work.file.worktree

    def _add_conflicts(self) -> None:
        """Note whom each line would conflict with: the other side's author, or else its branch."""
        sides = Sides(self._local)
        deadline = Deadline(self._local.call.deadline.remaining() * _TIME_FOR_MERGES)

        def author(side: Side, path: str) -> _Line | None:
            key, name = (None, None) if side == sides.main else sides.author(side, path)
            return self._of_session(key) if key else self._named(name) if name else None

        def working_in(side: Side) -> list[_Line]:
            there = (e for e in self._lines.values() if e.worktree and e.worktree == side.worktree)
            return [line for line in there if line.state != "ended"]

        for merged in cached_merges(self._local, sides, deadline):
            for ours, theirs in ((merged.ours, merged.theirs), (merged.theirs, merged.ours)):
                for line in () if merged.is_known else working_in(ours):
                    line.has_unknown_merges = True
                for path in merged.paths:
                    writer, other = author(ours, path), author(theirs, path)
                    name = other.agent if other and other is not writer else None
                    for line in [writer] if writer else working_in(ours):
                        line.conflicts_with.add(name or theirs.branch or theirs.worktree or "")

    def add_from_server(
        self,
        agents: Iterable[Profile],
        reservations: Sequence[Reservation],
        debts: "Iterable[typed.Pending]",
    ) -> None:
        """Add the agents that no hook here has seen, and the acknowledgements that each owes."""
        for agent in agents:
            line = self._named(agent.name)
            line.agent, line.client = agent.name, line.client or agent.program
            is_recent = agent.active > time.time() - DAY and agent.program not in (PERSON, STAND_IN)
            line.is_present |= is_recent and line.state != "ended"
        for reservation in reservations:
            if not reservation.is_claim:
                self._named(reservation.agent).is_present = True
        for debt in debts:
            self._named(debt["recipient"]).owes.append(debt["message"])

    def shown(self) -> "list[typed.Standing]":
        """List the lines by name, without those of agents that are gone and left nothing open."""
        lines = filter(_Line.is_listed, self._lines.values())
        return [line.shown() for line in sorted(lines, key=lambda e: (not e.agent, e.agent or ""))]
