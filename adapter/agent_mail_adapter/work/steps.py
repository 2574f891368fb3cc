"""The tools that agents are running, and which of them can have made a change."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.disk import File

HOLD_SECONDS = 10.0
"""For this long a tool holds the files that it is about to write. A command that takes longer
leaves time for a person to write too."""


class Step(NamedTuple):
    """One use of a tool, from the hook before it until the hook after it."""

    session: str
    id: str
    asked: float
    """When its hook began to judge it. Of two that want a file, the earlier holds it."""
    began: float
    files: tuple[File, ...]
    """Those that it is foreseen to change."""
    worktrees: tuple[str, ...]
    """Where it may change any file. An edit tool has none."""

    def is_short(self, until: float) -> bool:
        return abs(until - self.began) < HOLD_SECONDS


class Cause(NamedTuple):
    """Who changed a file."""

    actors: tuple[str, ...] = ()
    """The agents that can have done it. None can for a change by a person or a watcher."""
    is_sure: bool = False
    is_foreseen: bool = False


_STEPS = Table("steps", Step)


def announce(
    site: Site, session: str, id_: str, files: Iterable[File], worktrees: Iterable[str]
) -> Step:
    """Hold a tool's files while it is judged. Until `begin`, no change counts as its own."""
    with transaction(site.state.connection):
        step = Step(session, id_, time.time(), 0, tuple(files), tuple(worktrees))
        site.state[_STEPS].put(step)
    return step


def begin(site: Site, step: Step) -> None:
    site.state[_STEPS].put(step._replace(began=time.time()))


def close(site: Site, step: Step) -> None:
    site.state[_STEPS].delete(session=step.session, id=step.id)


def of(site: Site, session: str, **where: object) -> list[Step]:
    return site.state[_STEPS].all(session=session, **where)


class OpenSteps:
    """The steps that are open at one moment. `ending` is the one whose result has just come."""

    def __init__(self, site: Site, agents: Agents, ending: Step | None = None) -> None:
        self._agents, self._ending, self._now = agents, ending, time.time()
        others = (each for each in site.state[_STEPS].all() if each[:2] != (ending or ())[:2])
        running = [each for each in others if agents.is_at_work(each.session)]
        self._steps = sorted([*running, *filter(None, [ending])], key=lambda each: each.asked)
        self._by_file: dict[File, list[Step]] = {}
        for step in self._steps:
            for file in step.files:
                self._by_file.setdefault(file, []).append(step)

    def holder(self, file: File) -> tuple[str, float] | None:
        """Find who holds a file for a tool that has yet to end, and until when."""
        for step in self._by_file.get(file, ()):
            until = (step.began or step.asked) + HOLD_SECONDS
            if 0 < until - self._now <= HOLD_SECONDS and self._agents.claims_until(step.session):
                return step.session, until
        return None

    def held(self) -> list[File]:
        return [file for file in self._by_file if self.holder(file)]

    def cause(self, file: File, changed_at: float) -> Cause:
        """Find whose change this is."""
        foresaw = [step for step in self._by_file.get(file, ()) if step.began]
        # An edit that the person declined fires no event, and the person may then make it.
        timely = [step for step in foresaw if step.is_short(changed_at)]
        if self._ending and self._ending in foresaw and (self._ending in timely or not timely):
            timely.append(self._ending)
        if timely:
            return Cause((timely[-1].session,), is_sure=True, is_foreseen=True)
        commands = [
            step
            for step in self._steps
            if file.worktree in step.worktrees and 0 < step.began <= changed_at
        ]
        actors = tuple(dict.fromkeys(step.session for step in commands))
        return Cause(actors, len(actors) == 1 and commands[-1].is_short(self._now))
