"""The tools that agents are running, and which of them can have made a change."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work.agents import LAPSE_SECONDS, Agents
from agent_mail_adapter.work.disk import File

HOLD_SECONDS = 10.0
"""For this long a tool holds the files that it is about to write. A command that takes longer
leaves time for a person to write too."""


class Version(NamedTuple):
    file: File
    digest: str


class Stashed(NamedTuple):
    """A version of a file in a stash."""

    file: File
    digest: str
    stash: str


class Step(NamedTuple):
    """One use of a tool, from the hook before it until the hook after it."""

    session: str
    id: str
    asked: float
    """When its hook began to judge it. Of two that want a file, the earlier holds it."""
    began: float
    files: tuple[File, ...]
    """Those that it is foreseen to change."""
    taken: tuple[File, ...]
    """Those whose changes git is foreseen to discard, stash or bring back."""
    worktrees: tuple[str, ...]
    """Where it may change any file. An edit tool has none."""
    heads: tuple[str, ...] = ()
    """The commit of each of those as it began, or nothing before the first commit."""
    versions: tuple[Version, ...] = ()
    """Those of the watched files in its reach as it began."""
    stashed: tuple[Stashed, ...] = ()
    """What is in the stashes that it is foreseen to apply or drop."""

    def is_short(self, until: float) -> bool:
        return abs(until - self.began) < HOLD_SECONDS


class Ending(NamedTuple):
    """The step that a look is for."""

    step: Step
    has_result: bool
    """Without one the tool may never have run, and a person may have made any later change."""


class Cause(NamedTuple):
    """Who changed a file."""

    actors: tuple[str, ...] = ()
    """The agents that can have done it. None can for a change by a person or a watcher."""
    is_sure: bool = False
    is_foreseen: bool = False


_STEPS = Table("steps", Step)


def announce(
    local: LocalContext,
    session: str,
    id_: str,
    files: Iterable[File],
    taken: Iterable[File],
    stashed: Iterable[Stashed] = (),
) -> Step:
    """Hold a tool's files while it is judged. Until `begin`, no change counts as its own."""
    with transaction(local.state.connection):
        step = Step(
            session, id_, time.time(), 0, tuple(files), tuple(taken), (), stashed=(*stashed,)
        )
        local.state[_STEPS].put(step)
    return step


def announced(local: LocalContext, session: str, id_: str) -> Step:
    """Return the step that has yet to begin. One that needed no judging has no files."""
    found = local.state[_STEPS].get(session=session, id=id_, began=0)
    return found or Step(session, id_, time.time(), 0, (), (), ())


def begin(local: LocalContext, step: Step) -> None:
    local.state[_STEPS].put(step._replace(began=time.time()))


def close(local: LocalContext, step: Step) -> None:
    local.state[_STEPS].delete(session=step.session, id=step.id)


def of(local: LocalContext, **where: object) -> list[Step]:
    return local.state[_STEPS].all(**where)


class OpenSteps:
    """The steps that are open at one moment."""

    def __init__(self, local: LocalContext, agents: Agents, ending: Ending | None = None) -> None:
        self.agents, self._now = agents, time.time()
        self._ended = ending.step if ending and ending.has_result else None
        running = {each[:2]: each for each in of(local) if agents.is_at_work(each.session)}
        running |= {ending.step[:2]: ending.step} if ending else {}
        self._steps = sorted(running.values(), key=lambda each: each.asked)
        self._writers: dict[File, list[Step]] = {}
        self._takers: dict[File, list[Step]] = {}
        for step in self._steps:
            for file in step.files:
                self._writers.setdefault(file, []).append(step)
            for file in step.taken:
                self._takers.setdefault(file, []).append(step)

    def holder(self, file: File) -> tuple[str, float] | None:
        """Find who holds a file for a tool that has yet to end, and until when."""
        for step in self._writers.get(file, ()):
            until = (step.began or step.asked) + HOLD_SECONDS
            if 0 < until - self._now <= HOLD_SECONDS and self.agents.claims_until(step.session):
                return step.session, until
        return None

    def held(self) -> list[File]:
        return [file for file in self._writers if self.holder(file)]

    def cause(self, file: File, changed_at: float) -> Cause:
        """Find whose change this is."""
        for foreseeing in (self._writers, self._takers):
            foresaw = [step for step in foreseeing.get(file, ()) if step.began]
            # An edit that the person declined fires no event, and the person may then make it.
            timely = [step for step in foresaw if step.is_short(changed_at)]
            if self._ended and self._ended in foresaw and (self._ended in timely or not timely):
                timely.append(self._ended)
            if timely:
                is_foreseen = foreseeing is self._writers
                return Cause((timely[-1].session,), is_sure=True, is_foreseen=is_foreseen)
        commands = [
            step
            for step in self._steps
            if file.worktree in step.worktrees and 0 < step.began <= changed_at
            if step is self._ended or changed_at < step.began + LAPSE_SECONDS
        ]
        actors = tuple(dict.fromkeys(step.session for step in commands))
        return Cause(actors, len(actors) == 1 and commands[-1].is_short(self._now))
