"""The work of earlier holders that one worktree lacks."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from agent_mail_adapter.models.clock import DAY, Deadline
from agent_mail_adapter.project.history.containment import brings, is_in, was_brought
from agent_mail_adapter.project.history.git_history import ABSENT, Change, Commit, History, Version
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.project.history.stays import Stay

_LOCAL = "refs/heads/"
# The clock that dates files lags by up to this.
_TICK = 0.02


class Holder(NamedTuple):
    stay: Stay
    patterns_over: Callable[[str], list[str]]
    """Those of its patterns that cover a file, if the file was asked about."""


class Work(NamedTuple):
    file: str
    agent: str
    change: Change
    commit: str | None
    branch: str | None
    folder: str | None
    """The worktree or other clone to get it from, unless it is on a branch of this repository."""
    drafts: Sequence[Change] = ()
    """The holder's earlier steps."""


class Comparison:
    """Of the caller's worktree with one repository: its own, or another clone."""

    def __init__(
        self, caller: Worktree, common_dir: str, pathspecs: Sequence[str], deadline: Deadline
    ) -> None:
        self._caller, self._pathspecs, self._deadline = caller, pathspecs, deadline
        # What a clone pushed before it was deleted may have been fetched here.
        self._is_clone = common_dir != caller.common_dir and os.path.isdir(common_dir)
        self._mine = History(
            caller.top, pathspecs, deadline, common_dir if self._is_clone else None
        )
        self._theirs = self._mine
        if self._is_clone:
            self._folder = common_dir.removesuffix(f"{os.sep}.git")
            self._theirs = History(self._folder, pathspecs, deadline, caller.common_dir)

    @cached_property
    def _head(self) -> list[str]:
        return self._mine.head()

    @cached_property
    def _branches(self) -> dict[str, str]:
        return self._theirs.branches()

    @cached_property
    def _present(self) -> tuple[dict[str, Version], dict[str, Change]]:
        return self._mine.index(), self._mine.uncommitted()

    def uncommitted(self, holders: Sequence[Holder]) -> list[Work]:
        """`holders` have one worktree, and come newest first."""
        worktree = holders[0].stay.worktree
        if worktree.is_same(self._caller) or not (folder := worktree.folder()):
            return []
        found, branch = [], worktree.branch()
        for file, change in History(folder, self._pathspecs, self._deadline).uncommitted().items():
            if last := next((each for each in holders if _left(each, folder, file)), None):
                found.append(Work(file, last.stay.agent, change, None, branch, folder))
        return self._lacked(found)

    def committed(self, holders: Sequence[Holder], recorded: set[str]) -> list[Work]:
        """`holders` come newest first. `recorded` are the commits that any stay accounts for."""
        stays = [holder.stay for holder in holders]
        guessed = {stay.id: self._without_a_reflog(stay) for stay in stays}
        ids = [id_ for stay in stays for id_ in (*stay.commits, *guessed[stay.id])]
        made = {commit.id: commit for commit in self._theirs.commits(list(dict.fromkeys(ids)))}
        gone = [stay for stay in stays if self._left_no_log(stay)]
        if not made and not gone:
            return []
        # A day earlier, as the clocks of those who commit differ.
        since = int(min([*(c.committed for c in made.values()), *(s.since for s in gone)]) - DAY)
        detached = (stay.worktree.detached_at() for stay in stays)
        tips = list(dict.fromkeys([*self._branches.values(), *filter(None, detached), *made]))
        if not (lacking := self._theirs.between(self._head, tips, since)):
            return []
        parents = self._theirs.parents(self._head, tips, since)
        search = _Search(self._theirs, self._branches, lacking, parents)
        for stay in gone:
            orphans = search.orphans(stay, recorded)
            made |= {commit.id: commit for commit in orphans}
            guessed[stay.id] += [commit.id for commit in orphans]

        found, taken = [], set[tuple[str, str]]()
        for holder in holders:
            for file, commits in _by_file(holder, made, guessed[holder.stay.id], taken).items():
                if place := search.place(holder.stay, file, commits):
                    commit, branch, (change, *drafts) = place
                    folder = self._folder if self._is_clone else None
                    folder = folder if branch else holder.stay.worktree.folder() or folder
                    found.append(
                        Work(file, holder.stay.agent, change, commit, branch, folder, drafts)
                    )
        order = {commit.id: place for place, commit in enumerate(lacking)}
        return self._lacked(sorted(found, key=lambda work: order[work.commit or ""]))

    def _without_a_reflog(self, stay: Stay) -> list[str]:
        """Where git keeps none that can be read, all that is new on the holder's line counts."""
        if any(stay.marks.values()):
            return []
        since = int(stay.since)
        if folder := stay.worktree.folder():
            return History(folder, (), self._deadline).own_line(["HEAD"], since)
        return self._theirs.own_line([_LOCAL + name for name in stay.branches()], since)

    def _left_no_log(self, stay: Stay) -> bool:
        worktree = stay.worktree
        return not worktree.is_known_to_git() and not any(map(worktree.log, stay.branches()))

    def _lacked(self, candidates: Sequence[Work]) -> list[Work]:
        """The caller may have edited on, so what it did since the two sides parted counts too."""

        @cache
        def since_parting(commit: str) -> dict[str, list[Change]]:
            edits: dict[str, list[Change]] = {}
            for each in self._mine.between([commit], self._head):
                for file, change in each.changes.items():
                    edits.setdefault(file, []).append(change)
            return edits

        undecided, to_read = [], set[Version]()
        for work in candidates:
            index, uncommitted = self._present
            now = [index.get(work.file, ABSENT)]
            now += [uncommitted[work.file].new] if work.file in uncommitted else []
            if work.change.new not in now:
                edits = since_parting(work.commit).get(work.file, []) if work.commit else []
                undecided.append((work, now, edits))
                if edits or not set(now) <= set(work.change.old):
                    changes = (work.change, *work.drafts, *edits)
                    to_read.update(now, *((each.new, *each.old) for each in changes))
        self._mine.load(to_read)
        return [
            work
            for work, now, edits in undecided
            if not is_in(self._mine, work.change, now)
            and not was_brought(self._mine, work.change, work.drafts, edits)
        ]


def _left(holder: Holder, folder: str, file: str) -> bool:
    """A change from before the holder came is not its work, unless it named that very file."""
    if not (patterns := holder.patterns_over(file)):
        return False
    path = os.path.join(folder, file)
    if not os.path.lexists(path) or any(f"/{each}".endswith(f"/{file}") for each in patterns):
        return True
    changed = os.lstat(path).st_ctime
    return changed >= (
        int(holder.stay.since) if changed.is_integer() else holder.stay.since - _TICK
    )


def _by_file(
    holder: Holder, made: dict[str, Commit], guessed: Sequence[str], taken: set[tuple[str, str]]
) -> dict[str, list[Commit]]:
    """The holder's commits on each file that it held, oldest first, unless a later one has them."""
    under = cache(lambda pattern: {*holder.stay.commits_under(pattern), *guessed})
    files: dict[str, list[Commit]] = {}
    for id_ in (*holder.stay.commits, *guessed):
        for file in made[id_].changes if id_ in made else ():
            if (file, id_) not in taken and any(
                id_ in under(p) for p in holder.patterns_over(file)
            ):
                taken.add((file, id_))
                files.setdefault(file, []).append(made[id_])
    return files


class _Search:
    """For where a holder's commits are now, among those that the caller lacks."""

    def __init__(
        self,
        history: History,
        branches: dict[str, str],
        lacking: Sequence[Commit],
        parents: dict[str, list[str]],
    ) -> None:
        self._history, self._branches, self._parents = history, branches, parents
        self._lacking = lacking
        self._by_file: dict[str, list[Commit]] = {}
        for commit in lacking:
            for file in commit.changes:
                self._by_file.setdefault(file, []).append(commit)
        self._reached: dict[str, set[str]] = {}
        self._tips: dict[str, list[tuple[str | None, str]]] = {}

    def _reach(self, tip: str) -> set[str]:
        if tip not in self._reached:
            seen, waiting = set(), [tip]
            while waiting:
                if (commit := waiting.pop()) not in seen and commit in self._parents:
                    seen.add(commit)
                    waiting += self._parents[commit]
            self._reached[tip] = seen
        return self._reached[tip]

    def _places(self, stay: Stay) -> Iterator[tuple[str | None, set[str]]]:
        """Each branch with its commits: the holder's own first, and then the main one."""
        if stay.id not in self._tips:
            own = [_LOCAL + name for name in stay.branches()]
            refs = [*own, "HEAD", f"{_LOCAL}main", f"{_LOCAL}master", *self._branches]
            commits = {**self._branches, "HEAD": stay.worktree.detached_at()}
            self._tips[stay.id] = [
                (ref.split("/", 2)[2] if ref != "HEAD" else None, tip)
                for ref in dict.fromkeys(refs)
                if (tip := commits.get(ref))
            ]
        return ((branch, self._reach(tip)) for branch, tip in self._tips[stay.id])

    def orphans(self, stay: Stay, recorded: set[str]) -> list[Commit]:
        """What a holder may have committed last, before its worktree and branch were removed."""
        known = recorded | stay.worktree.commits_in_any_log()
        return [
            commit
            for commit in reversed(self._lacking)
            if commit.id not in known
            and commit.authored >= int(stay.since)
            and commit.committer == stay.email()
            and all(len(change.old) == 1 for change in commit.changes.values())
        ]

    def place(
        self, stay: Stay, file: str, made: Sequence[Commit]
    ) -> tuple[str, str | None, list[Change]] | None:
        """The commit and branch with the last of this work that was not given up.

        With them come the whole change, and then its drafts.
        """
        lacking = self._by_file.get(file, [])
        for last in reversed(made):
            if last.id not in self._parents:
                return None
            copies = [each for each in lacking if each.is_copy_of(last)]
            for branch, commits in self._places(stay) if copies else ():
                if copy := next((each for each in copies if each.id in commits), None):
                    return copy.id, branch, self._whole(file, copy, made)
            wanted = last.changes[file]
            others = (each for each in lacking if each.id not in {step.id for step in made})
            for squash in (c for c in others if brings(self._history, c.changes[file], wanted)):
                for branch, commits in self._places(stay):
                    if squash.id in commits:
                        return squash.id, branch, [squash.changes[file]]
        return None

    def _whole(self, file: str, last: Commit, made: Sequence[Commit]) -> list[Change]:
        """From each version that the caller may have been left with, to the last one."""
        change, line = last.changes[file], self._reach(last.id)
        steps = [
            each.changes[file]
            for each in self._by_file[file]
            if each.id in line and any(map(each.is_copy_of, made))
        ]
        amended = [each.changes[file] for each in made if each.changes[file].old == change.old]
        old = dict.fromkeys([*(o for step in steps for o in step.old), *(a.new for a in amended)])
        whole = Change(tuple(each for each in old if each != change.new), change.new)
        return [whole, *(each for each in dict.fromkeys((*steps, *amended)) if each != change)]
