"""This host's record of who held which patterns in which worktree, and what they committed."""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.project.history import reflogs
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

KEPT_SECONDS = 14 * DAY
MOST_STAYS = 200
MOST_PATTERNS = 5000
MOST_COMMITS = 200
_REFRESH_SECONDS = 3600
_OWN_LOG = ""


class Stay(NamedTuple):
    """One agent's time on one branch of one worktree."""

    id: str
    agent: str
    worktree: Worktree
    prefix: str | None
    branch: str | None
    since: float
    last_held: float
    patterns: dict[str, tuple[str | None, list[str]]]
    """For each, the last commit made before it was held, and how the paths that it covers start."""
    commits: list[str]
    """Made in the worktree since the stay began, oldest first."""
    marks: dict[str, str]
    """How far each reflog is read: the worktree's, and those of the branches seen in it."""

    def branches(self) -> list[str]:
        return [name for name in reversed(self.marks) if name != _OWN_LOG]

    def email(self) -> str | None:
        return reflogs.email_at(self.marks.get(_OWN_LOG, ""))

    def commits_under(self, pattern: str) -> list[str]:
        before = self.patterns[pattern][0]
        return (
            self.commits[self.commits.index(before) + 1 :]
            if before in self.commits
            else self.commits
        )

    def near(self, is_near: Callable[[str], bool]) -> list[str]:
        return [name for name, (_, own) in self.patterns.items() if any(map(is_near, own))]


_STAYS = Table("stays", Stay)


def near_to(starts: Collection[str]) -> Callable[[str], bool]:
    """Two patterns can share a path only if the start of one starts that of the other."""
    whole, stems = tuple(starts), {start[:end] for start in starts for end in range(len(start))}
    return lambda start: start in stems or start.startswith(whole)


def load(site: Site) -> list[Stay]:
    """Newest first."""
    found = site.state[_STAYS].all()
    oldest = time.time() - KEPT_SECONDS
    return sorted((each for each in found if each.last_held > oldest), key=lambda s: -s.since)


def _caught_up(stay: Stay) -> Stay:
    """A reflog goes with its worktree or branch, so what it shows is copied at every chance."""
    worktree, marks, commits = stay.worktree, dict(stay.marks), list(stay.commits)
    branch = worktree.branch()
    has_own_log = worktree.is_known_to_git()
    for name in [*marks, *([branch] if branch and branch not in marks else [])]:
        if log := worktree.log(name):
            if (name == _OWN_LOG) == has_own_log:
                commits += reflogs.written_after(log, marks[name])
            marks[name] = reflogs.end_of(log)
        marks.setdefault(name, "")
    return stay._replace(commits=list(dict.fromkeys(commits))[-MOST_COMMITS:], marks=marks)


def catch_up(site: Site, stays: Iterable[Stay], *, held: bool = False) -> list[Stay]:
    fresh = []
    for stay in stays:
        now = _caught_up(stay)
        if now != stay or (held and time.time() - stay.last_held > _REFRESH_SECONDS):
            with transaction(site.call.database()):
                if stored := site.state[_STAYS].get(id=stay.id):  # Another call may have added.
                    now = _caught_up(stored)
                    now = now._replace(last_held=time.time()) if held else now
                    site.state[_STAYS].put(now)
        fresh.append(now)
    return fresh


def _to_continue(
    stays: Iterable[Stay], agent: str, worktree: Worktree, starts: Collection[str]
) -> Stay | None:
    """None once another has held these paths in the worktree: a commit is the last holder's."""
    here, is_near = (name_key(agent), worktree.branch()), near_to(starts)
    for stay in stays:
        if stay.worktree.is_same(worktree):
            if (name_key(stay.agent), stay.branch) == here:
                return stay
            if stay.near(is_near):
                break
    return None


def note(site: Site, agent: str, worktree: Worktree, patterns: Mapping[str, list[str]]) -> None:
    """The agent holds these patterns in the worktree. Each comes with how its paths start."""
    starts = {start for each in patterns.values() for start in each}
    with transaction(site.call.database()):
        stays, now = load(site), time.time()
        if known := _to_continue(stays, agent, worktree, starts):
            stay = _caught_up(known)
        else:
            branch = worktree.branch()
            marks = {name: reflogs.end_of(worktree.log(name)) for name in (_OWN_LOG, branch or "")}
            id_, prefix = os.urandom(8).hex(), site.binding.prefix
            stay = Stay(id_, agent, worktree, prefix, branch, now, now, {}, [], marks)
        last = stay.commits[-1] if stay.commits else None
        added = {name: (last, own) for name, own in patterns.items() if name not in stay.patterns}
        if stay == known and not added and now - stay.last_held < _REFRESH_SECONDS:
            return
        held = dict([*stay.patterns.items(), *added.items()][-MOST_PATTERNS:])
        stay = stay._replace(patterns=held, last_held=now)
        site.state[_STAYS].put(stay)
        if added:
            _forget_the_oldest(site, [stay, *(each for each in stays if each.id != stay.id)])


def _forget_the_oldest(site: Site, stays: list[Stay]) -> None:
    kept, patterns = set(), 0
    for stay in sorted(stays, key=lambda each: -each.last_held)[:MOST_STAYS]:
        if (patterns := patterns + len(stay.patterns)) <= MOST_PATTERNS:
            kept.add(stay.id)
    for stay in stays:
        if stay.id not in kept:
            site.state[_STAYS].delete(id=stay.id)
