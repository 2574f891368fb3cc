"""Records on this host who held which patterns in which worktree, and what they committed."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.project.history import reflogs
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

KEPT_SECONDS = 14 * DAY
MOST_TENURES = 200
MOST_PATTERNS = 5000
MOST_COMMITS = 200
_REFRESH_SECONDS = 3600
_OWN_LOG = ""
_RECENT_LOG = 50_000
"""The characters at a reflog's end that are searched for what one command did."""


class Tenure(NamedTuple):
    """One agent's time on one branch of one worktree."""

    id: str
    agent: str
    """Empty if it had no name yet. Such a tenure has no patterns."""
    worktree: Worktree
    prefix: str | None
    branch: str | None
    since: float
    last_held: float
    patterns: dict[str, tuple[str | None, list[str]]]
    """For each, the last commit made before it was held, and how the paths that it covers start."""
    commits: list[str]
    """Made in the worktree since the tenure began, oldest first."""
    marks: dict[str, str]
    """How far each reflog is read: the worktree's, and those of the branches seen in it."""

    def branches(self) -> list[str]:
        return [name for name in reversed(self.marks) if name != _OWN_LOG]

    def email(self) -> str | None:
        return reflogs.email_at(self.marks.get(_OWN_LOG, ""))

    def commits_under(self, pattern: str) -> list[str]:
        """List the commits that were made since a pattern was first held."""
        before = self.patterns[pattern][0]
        return self.commits[self.commits.index(before) + 1 if before in self.commits else 0 :]

    def near(self, is_near: Callable[[str], bool]) -> list[str]:
        return [name for name, (_, own) in self.patterns.items() if any(map(is_near, own))]


_TENURES = Table("tenures", Tenure)


def near_to(starts: Collection[str]) -> Callable[[str], bool]:
    """Make a quick test for whether a pattern with some start can share a path with these."""
    whole, stems = tuple(starts), {start[:end] for start in starts for end in range(len(start))}
    return lambda start: start in stems or start.startswith(whole)


def load(local: LocalContext, **where: object) -> list[Tenure]:
    """List the tenures, newest first."""
    found = local.state[_TENURES].all(**where)
    oldest = time.time() - KEPT_SECONDS
    return sorted((each for each in found if each.last_held > oldest), key=lambda s: -s.since)


def _caught_up(tenure: Tenure) -> Tenure:
    """Add the commits that the reflogs show, as those go with their worktree or branch."""
    worktree, marks, commits = tenure.worktree, dict(tenure.marks), list(tenure.commits)
    branch = worktree.branch()
    has_own_log = worktree.is_known_to_git()
    left = reflogs.branches_left_after(worktree.log(), marks.get(_OWN_LOG, ""))
    for name in dict.fromkeys([*marks, *left, *filter(None, [branch])]):
        if log := worktree.log(name):
            if (name == _OWN_LOG) == has_own_log:
                commits += reflogs.written_after(log, marks[name])
            marks[name] = reflogs.end_of(log)
        marks.setdefault(name, "")
    return tenure._replace(commits=list(dict.fromkeys(commits))[-MOST_COMMITS:], marks=marks)


def catch_up(local: LocalContext, tenures: Iterable[Tenure], *, held: bool = False) -> list[Tenure]:
    """Add and store the commits that were made since. With `held`, they were held until now."""
    fresh = []
    for tenure in tenures:
        now = _caught_up(tenure)
        if now != tenure or (held and time.time() - tenure.last_held > _REFRESH_SECONDS):
            with transaction(local.call.database()):
                if stored := local.state[_TENURES].get(
                    id=tenure.id
                ):  # Another call may have added.
                    now = _caught_up(stored)
                    now = now._replace(last_held=time.time()) if held else now
                    local.state[_TENURES].put(now)
        fresh.append(now)
    return fresh


def note_branches_left(
    local: LocalContext, agent: str, worktree: Worktree, since: float
) -> dict[str, str]:
    """Record the branches that a command has committed on and left. Give where each began."""
    found = reflogs.branches_left_after(worktree.log()[-_RECENT_LOG:], "", int(since))
    left = {}
    for branch, start in found.items():
        tenure = _begun(local, agent, worktree, branch)
        end, known = tenure.marks[branch], load(local, git_dir=worktree.git_dir)
        # A reflog counts whole seconds, so it may show the command before this one too.
        if end and not any(each.marks.get(branch) == end for each in known):
            with transaction(local.call.database()):
                _store(local, tenure)
            left[branch] = start
    return left


def note_commits(local: LocalContext, agent: str, worktree: Worktree) -> None:
    """Record what an agent has just committed under its patterns, before the worktree can go."""
    passed_on: set[str] = set()
    for tenure in load(local, git_dir=worktree.git_dir):
        if name_key(tenure.agent) == name_key(agent) and tenure.patterns.keys() - passed_on:
            catch_up(local, [tenure])
        passed_on.update(tenure.patterns)


def _begun(local: LocalContext, agent: str, worktree: Worktree, branch: str | None) -> Tenure:
    marks = {name: reflogs.end_of(worktree.log(name)) for name in (_OWN_LOG, branch or "")}
    id_, prefix, now = os.urandom(8).hex(), local.binding.prefix, time.time()
    return Tenure(id_, agent, worktree, prefix, branch, now, now, {}, [], marks)


def _to_continue(
    tenures: Iterable[Tenure], agent: str, worktree: Worktree, starts: Collection[str]
) -> Tenure | None:
    """Find the agent's tenure, unless another has held these paths there since."""
    here, is_near = (name_key(agent), worktree.branch()), near_to(starts)
    for tenure in tenures:
        if tenure.worktree.is_same(worktree):
            if (name_key(tenure.agent), tenure.branch) == here:
                return tenure
            if tenure.near(is_near):
                break
    return None


def note(
    local: LocalContext, agent: str, worktree: Worktree, patterns: Mapping[str, list[str]]
) -> None:
    """Record that an agent holds these patterns in a worktree, each with how its paths start."""
    if _extended(local, agent, worktree, patterns):  # Most edits add nothing, and take no lock.
        with transaction(local.call.database()):
            if tenure := _extended(local, agent, worktree, patterns):
                _store(local, tenure)


def _extended(
    local: LocalContext, agent: str, worktree: Worktree, patterns: Mapping[str, list[str]]
) -> Tenure | None:
    """Make the tenure that has these patterns, unless the stored one will do."""
    starts, now = {start for each in patterns.values() for start in each}, time.time()
    if known := _to_continue(load(local, git_dir=worktree.git_dir), agent, worktree, starts):
        tenure = _caught_up(known)
    else:
        tenure = _begun(local, agent, worktree, worktree.branch())
    last = tenure.commits[-1] if tenure.commits else None
    added = {name: (last, own) for name, own in patterns.items() if name not in tenure.patterns}
    if tenure == known and not added and now - tenure.last_held < _REFRESH_SECONDS:
        return None
    held = dict([*tenure.patterns.items(), *added.items()][-MOST_PATTERNS:])
    return tenure._replace(patterns=held, last_held=now)


def _store(local: LocalContext, latest: Tenure) -> None:
    """Store a tenure, and forget the oldest ones that are then past the limits."""
    local.state[_TENURES].put(latest)
    tenures, patterns = load(local), 0
    for count, tenure in enumerate(sorted(tenures, key=lambda each: -each.last_held), 1):
        patterns += len(tenure.patterns)
        if count > MOST_TENURES or patterns > MOST_PATTERNS:
            local.state[_TENURES].delete(id=tenure.id)
