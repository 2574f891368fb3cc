"""One call's connection to one project on the server, and what it has seen there."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeVar

from agent_mail_adapter.backends.connect import open_backend
from agent_mail_adapter.backends.protocol import (
    UNSHOWN,
    Backend,
    Profile,
    Project,
    Recipient,
    Reservation,
)
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.write_log import Attempt, Intent
from agent_mail_adapter.models.clock import instant
from agent_mail_adapter.models.outcome import Verdict, degraded, refused
from agent_mail_adapter.state import unfinished
from agent_mail_adapter.state.tables import Table

_Kind = TypeVar("_Kind", bound=Intent["ServerContext"])
_SAME_MOMENT = 0.001
STAND_IN = "stand-in"
"""The program of a labelled stand-in. Its task is the real sender's address."""


class _KeptActive(NamedTuple):
    """An agent's last activity before and after this host registered it again."""

    agent: str
    active: float
    kept: float


_KEPT_ACTIVE = Table("kept_active", _KeptActive)


def _as_last_seen(agent: Profile, kept: _KeptActive | None) -> Profile:
    """Take off the activity that this host lent an agent, unless it has acted since."""
    if kept and abs(agent.active - kept.kept) < _SAME_MOMENT:
        return agent._replace(active=kept.active, kept=agent.active)
    return agent


class ServerContext(LocalContext):
    """A `LocalContext` and its backend. Only methods ask the server, and by default only once."""

    def __init__(self, local: LocalContext, backend: Backend) -> None:
        self.call, self.repository, self.bindings = local.call, local.repository, local.bindings
        self.paths, self.writes = local.paths, local.writes
        self.backend, self.binding, self.state = backend, backend.binding, backend.state
        self.began = instant()
        self.first_roster: Project | None = None
        self.known_roster: Project | None = None
        self.live_ids: set[int] | None = None
        """Of the reservations, as last seen."""
        self.losses_shown: list[Reservation] = []
        """The lost reservations that the call's own answer lists."""
        self.spares_listing = False
        """Set by a call whose answer the reply to its write proves."""
        self.recipients_told: dict[int, list[Recipient] | None] = {}
        self._projects: list[Project] | None = None

    def elsewhere(self, project: Project) -> "ServerContext":
        """Open another project on the same server. Writes there stay in this project's log."""
        if project.key == self.binding.project_key:
            return self
        identity = (project.key, project.fingerprint)
        same = (b.mailbox for b in self.bindings if (b.project_key, b.fingerprint) == identity)
        binding = self.binding._replace(
            project_key=project.key, slug=project.slug, fingerprint=project.fingerprint, prefix=None
        )
        self.backend.times_are_sound()  # What is known of the server's clock goes along.
        there = ServerContext(
            self, self.backend.at(binding, self.state.of(next(same, "#".join(identity))))
        )
        there.known_roster, there._projects = there.as_last_seen(project), self._projects
        return there

    def roster(self) -> Project:
        """Get the project with its agents, which proves that the bound mailbox is answering."""
        if self.known_roster is None:
            self.known_roster = self._bound(self.backend.roster(self.writes.queued_at()))
        return self.known_roster

    def reread_roster(self) -> Project:
        self.known_roster = self._bound(self.backend.roster(None))
        return self.known_roster

    def projects(self) -> list[Project]:
        """List the server's projects, without their agents."""
        if self._projects is None:
            self._projects = self.backend.projects()
        return self._projects

    def verify_mailbox(self) -> None:
        """Prove what `roster` does, at a cost that does not grow with the number of agents."""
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
        kept = {each.agent: each for each in self.state[_KEPT_ACTIVE].all()}
        agents = (_as_last_seen(agent, kept.get(agent.name)) for agent in project.agents)
        return project._replace(agents=tuple(agents))

    def note_kept(self, before: Profile, after: Profile) -> None:
        self.state[_KEPT_ACTIVE].put(_KeptActive(before.name, before.active, after.active))

    def by_server_clock(self, moment: float) -> float:
        return moment + self.backend.now() - time.time()

    def me(self) -> Profile:
        """Get the caller's profile, or refuse a caller that is not registered."""
        profile = self.roster().agent(self.call.agent or "")
        if profile is None:
            raise _not_registered(self.roster(), self.call.agent or "")
        if profile.program == STAND_IN:
            refuse_stand_in(self.roster(), profile.name)
        notice = f"{profile.name} is retired, until it runs `ama register`."
        if profile.is_retired and notice not in self.call.observed:
            self.call.observed.append(notice)
        self.call.agent = profile.name
        return profile

    @contextmanager
    def writing(
        self, intent: _Kind, *, key: str | None = None, thread: str | None = None
    ) -> Iterator[Attempt[_Kind]]:
        """Make a write to the server in this block: in turn, and journaled first.

        The write is done when the block ends, unless the block has settled it.
        """
        # Before the intent: a failure here must not pass for a write of unknown fate.
        self.backend.discover()
        call, writes, agent = self.call, self.writes, self.call.agent or ""
        with writes.turn():
            if writes.queued_at():  # A restore may have had the turn, and been killed.
                unfinished.require_none(self.binding.storage_root)
            context: dict[str, Any] = {"call": call.id, "project": self.binding.project_key}
            write = writes.begin(
                intent.operation, agent, intent.detail(), key=key, thread=thread, **context
            )
            attempt = Attempt(write, intent)
            with writes.sending(write, may_stick=intent.outlives_errors):
                yield attempt
            if write.id in call.unresolved:
                writes.finish(attempt)
                for earlier in writes.attempts(type(intent), agent):
                    if intent.replaces(earlier.intent):
                        writes.settle(earlier.write, "abandoned")

    def settle_unknown(self, attempts: Iterable[Attempt[_Kind]]) -> list[Attempt[_Kind]]:
        """Look for these writes, and return those that stay unknown. Needs the turn."""
        return self.writes.look_for(attempts, lambda each: each.intent.landed(self, each.write))


def enter(local: LocalContext) -> ServerContext:
    """Open the backend, which sends nothing yet. A kept server that is down is started.

    It refuses a root that has another owner, or half a mailbox.
    """
    binding = local.binding
    unfinished.require_none(binding.storage_root)
    if kept := local.kept_server():
        binding = binding._replace(url=kept.await_ready(local.call.deadline))
    backend = open_backend(binding, local.call.deadline, local.state, local.bindings)
    return ServerContext(local, local.call.cleanup.enter_context(closing(backend)))


def _not_registered(project: Project, name: str) -> Verdict:
    """Word the refusal. Registering a mistyped name would make a second agent."""
    from difflib import get_close_matches

    alike = get_close_matches(name, [agent.name for agent in project.agents], 1, cutoff=0.8)
    unless = f"unless you meant {alike[0]}, " if alike else ""
    advice = f"{unless}run `ama register` first"
    return refused("not_registered", f"{name} is not registered in this project; {advice}.")


def stands_for(project: Project, name: str) -> str | None:
    """Return the real sender's address, if this agent is a labelled stand-in."""
    agent = project.agent(name)
    return agent.task if agent and agent.program == STAND_IN and "@" in agent.task else None


def refuse_stand_in(project: Project, name: str) -> None:
    if sender := stands_for(project, name):
        raise refused(
            "name_in_use",
            f"In this project {name} stands in for {sender}, who gets its mail; register under "
            "another name.",
        )
