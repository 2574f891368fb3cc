"""Finds the work of earlier holders that one worktree lacks, for the receipts' `behind`."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import NamedTuple

from agent_mail_adapter.models.clock import DAY, Deadline
from agent_mail_adapter.project.git_reader import ABSENT, Version
from agent_mail_adapter.project.history import reflogs
from agent_mail_adapter.project.history.commits import Change, Commit, History
from agent_mail_adapter.project.history.reflogs import Worktree
from agent_mail_adapter.project.history.tenures import Tenure
from agent_mail_adapter.work.disk import between_git_commands
from agent_mail_adapter.work.merges.change_finder import ChangeFinder
from agent_mail_adapter.work.merges.sides import Sides
from agent_mail_adapter.work.merges.trial import Trial

_LOCAL = "refs/heads/"
# The clock that dates files lags by up to this.
_TICK = 0.02


class Holder(NamedTuple):
    tenure: Tenure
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
    rewritten: "Work | None" = None
    """The holder's own commit, if this one only has other lines in the place of that one's."""


class Comparison:
    """Compares the caller's worktree with one repository: its own, or another clone."""

    def __init__(
        self,
        caller: Worktree,
        common_dir: str,
        pathspecs: Sequence[str],
        deadline: Deadline,
        trial: Trial,
        doubt: Callable[[Iterable[str], object], None],
    ) -> None:
        """`doubt` is told whose work git cannot judge, and why."""
        self._caller, self._pathspecs, self._deadline = caller, pathspecs, deadline
        self._trial, self._finder, self._doubt = trial, ChangeFinder(trial), doubt
        self._since_parting = cache(self._edits_since_parting)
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
        """List the uncommitted work of the holders in one worktree, who come newest first."""
        worktree = holders[0].tenure.worktree
        if worktree.is_same(self._caller) or not (folder := worktree.folder()):
            return []
        read = partial(self._uncommitted_in, folder, holders)
        return self._lacked(between_git_commands(folder, self._deadline, read))

    def _uncommitted_in(self, folder: str, holders: Sequence[Holder]) -> list[Work]:
        found, branch = [], holders[0].tenure.worktree.branch()
        for file, change in History(folder, self._pathspecs, self._deadline).uncommitted().items():
            if last := next((each for each in holders if _has_changed(each, folder, file)), None):
                found.append(Work(file, last.tenure.agent, change, None, branch, folder))
        stored = self._stored(folder, {work.file: work.change.new for work in found})
        return [work._replace(change=Change(work.change.old, stored[work.file])) for work in found]

    def _stored(self, top: str, versions: dict[str, Version]) -> dict[str, Version]:
        """Give an object to each version that is only on disk."""
        on_disk = [file for file, version in versions.items() if version.on_disk]
        entries = self._trial.uncommitted(top, on_disk) if on_disk else {}
        return versions | {file: Version(*e) for file in on_disk if (e := entries.get(file))}

    def committed(self, holders: Sequence[Holder], recorded: set[str], sides: Sides) -> list[Work]:
        """List the committed work of some holders, who come newest first.

        `recorded` are the commits that any tenure accounts for.
        """
        tenures = [holder.tenure for holder in holders]
        gone = [tenure for tenure in tenures if self._left_no_log(tenure)]
        logs = gone[0].worktree.all_logs() if gone else []
        guessed = {s.id: self._without_a_reflog(s) + _on_renamed_branches(s, logs) for s in tenures}
        ids = [
            *dict.fromkeys(
                id_ for tenure in tenures for id_ in (*tenure.commits, *guessed[tenure.id])
            )
        ]
        made = {commit.id: commit for commit in self._theirs.commits(ids)}
        pruned = self._theirs.pruned([id_ for id_ in ids if id_ not in made])
        untraced = [
            tenure for tenure in tenures if tenure in gone or pruned.intersection(tenure.commits)
        ]
        if not (times := [*(c.committed for c in made.values()), *(s.since for s in untraced)]):
            return []
        since = int(min(times) - DAY)  # The clocks of those who commit differ.
        detached = (tenure.worktree.detached_at() for tenure in tenures)
        tips = list(dict.fromkeys([*self._branches.values(), *filter(None, detached), *made]))
        if not (lacking := self._theirs.between(self._head, tips, since)):
            return []
        parents = self._theirs.parents(self._head, tips, since)
        clone = self._folder if self._is_clone else None
        search = _Search(self._finder, self._branches, lacking, parents, clone)
        known = recorded | reflogs.made_in(logs)
        for tenure in gone:
            orphans = search.orphans(tenure, known)
            made |= {commit.id: commit for commit in orphans}
            guessed[tenure.id] += [commit.id for commit in orphans]

        found, suspected, taken = list[Work](), list[Work](), set[tuple[str, str]]()
        for holder in holders:
            tenure, own = holder.tenure, _by_file(holder, made, guessed[holder.tenure.id], taken)
            for file, commits in own.items():
                try:
                    found += search.places(tenure, file, commits)
                except OSError as error:
                    self._doubt([tenure.agent], error)
            if tenure in untraced and sides.main:
                traced = () if pruned.intersection(tenure.commits) else own
                suspected += search.suspects(holder, sides.main.head, traced)
        order = {commit.id: place for place, commit in enumerate(lacking)}
        found = [
            work
            for work in self._lacked(sorted(found, key=lambda work: order[work.commit or ""]))
            if not work.rewritten
            or ((work.file, work.commit) not in taken and self._lacked([work.rewritten]))
        ]
        taken |= {(work.file, work.commit or "") for work in found}
        if unsure := self._lacked([w for w in suspected if (w.file, w.commit) not in taken]):
            commit = f"{unsure[0].commit:.12}"
            cause = (
                f"git has lost track of its commits, and {commit} on the main branch may hold them"
            )
            self._doubt((work.agent for work in unsure), cause)
        return found

    def _without_a_reflog(self, tenure: Tenure) -> list[str]:
        """List all that is new on the holder's line, if git keeps no reflog to say more."""
        if any(tenure.marks.values()):
            return []
        since = int(tenure.since)
        if folder := tenure.worktree.folder():
            return History(folder, (), self._deadline).own_line(["HEAD"], since)
        return self._theirs.own_line([_LOCAL + name for name in tenure.branches()], since)

    def _left_no_log(self, tenure: Tenure) -> bool:
        worktree = tenure.worktree
        return not worktree.is_known_to_git() and not any(map(worktree.log, tenure.branches()))

    def _edits_since_parting(self, commit: str | None) -> dict[str, list[Change]]:
        """List the caller's committed changes that another commit lacks, newest first."""
        edits: dict[str, list[Change]] = {}
        for each in self._mine.between([commit], self._head) if commit else ():
            for file, change in each.changes.items():
                edits.setdefault(file, []).append(change)
        return edits

    def _lacked(self, candidates: Sequence[Work]) -> list[Work]:
        """Pick the work that is neither in the caller's files nor was brought into them."""
        if not candidates:
            return []
        index, uncommitted = self._present
        changed = {w.file: uncommitted[w.file].new for w in candidates if w.file in uncommitted}
        changed = self._stored(self._caller.top, changed)
        undecided = []
        for work in candidates:
            now = [index.get(work.file, ABSENT)]
            now += [changed[work.file]] if work.file in changed else []
            if work.change.old and work.change.new not in now:
                edits = self._since_parting(work.commit).get(work.file, [])
                is_untouched = work.commit and not edits and work.file not in changed
                undecided.append((work, [] if is_untouched else now, edits))
        try:
            self._finder.prepare(
                (work.change, version)
                for work, now, edits in undecided
                for version in (*now, *(v for edit in edits for v in (edit.new, *edit.old)))
            )
            return [work for work, now, edits in undecided if not self._had(work, now, edits)]
        except OSError as error:
            self._doubt((work.agent for work, now, _ in undecided if now), error)
            return [work for work, now, _ in undecided if not now]

    def _had(self, work: Work, now: Sequence[Version], edits: Sequence[Change]) -> bool:
        """Tell whether a file has the work, or an edit brought it and no later one a draft."""
        if any(self._finder.has(work.change, version) for version in now):
            return True
        for edit in edits:
            if self._finder.brings(edit, work.change):
                return True
            if any(self._finder.brings(edit, draft) for draft in work.drafts):
                return False
        return False


def _on_renamed_branches(tenure: Tenure, logs: Sequence[str]) -> list[str]:
    return [
        commit
        for name in tenure.branches()
        for log in logs
        if f"renamed {_LOCAL}{name} to " in log
        for commit in reflogs.written_after(log, tenure.marks[name] or tenure.marks[""])
    ]


def _has_changed(holder: Holder, folder: str, file: str) -> bool:
    """Tell whether a holder changed a file. An older change counts if it named that very file."""
    if not (patterns := holder.patterns_over(file)):
        return False
    path = os.path.join(folder, file)
    if not os.path.lexists(path) or any(f"/{each}".endswith(f"/{file}") for each in patterns):
        return True
    changed = os.lstat(path).st_ctime
    return changed >= (
        int(holder.tenure.since) if changed.is_integer() else holder.tenure.since - _TICK
    )


def _by_file(
    holder: Holder, made: dict[str, Commit], guessed: Sequence[str], taken: set[tuple[str, str]]
) -> dict[str, list[Commit]]:
    """List the holder's commits on each held file, oldest first, but for a later holder's."""
    under = cache(lambda pattern: {*holder.tenure.commits_under(pattern), *guessed})
    files: dict[str, list[Commit]] = {}
    for id_ in (*holder.tenure.commits, *guessed):
        for file in made[id_].changes if id_ in made else ():
            if (file, id_) not in taken and any(
                id_ in under(p) for p in holder.patterns_over(file)
            ):
                taken.add((file, id_))
                files.setdefault(file, []).append(made[id_])
    return files


class _Search:
    """Searches for where a holder's commits are now, among those that the caller lacks."""

    def __init__(
        self,
        finder: ChangeFinder,
        branches: dict[str, str],
        lacking: Sequence[Commit],
        parents: dict[str, list[str]],
        clone: str | None,
    ) -> None:
        self._finder, self._branches, self._parents = finder, branches, parents
        self._lacking, self._clone = lacking, clone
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

    def _lines(self, tenure: Tenure) -> Iterator[tuple[str | None, set[str]]]:
        """Yield each branch with its commits: the holder's own first, and then the main one."""
        if tenure.id not in self._tips:
            own = [_LOCAL + name for name in tenure.branches()]
            refs = [*own, "HEAD", f"{_LOCAL}main", f"{_LOCAL}master", *self._branches]
            commits = {**self._branches, "HEAD": tenure.worktree.detached_at()}
            self._tips[tenure.id] = [
                (ref.split("/", 2)[2] if ref != "HEAD" else None, tip)
                for ref in dict.fromkeys(refs)
                if (tip := commits.get(ref))
            ]
        return ((branch, self._reach(tip)) for branch, tip in self._tips[tenure.id])

    def orphans(self, tenure: Tenure, known: set[str]) -> list[Commit]:
        """List what a holder may have committed just before its worktree and branch went."""
        return [
            commit
            for commit in reversed(self._lacking)
            if commit.id not in known
            and commit.authored >= int(tenure.since)
            and commit.committer == tenure.email()
            and all(len(change.old) == 1 for change in commit.changes.values())
        ]

    def suspects(self, holder: Holder, main: str, traced: Collection[str]) -> list[Work]:
        """List what the main branch has gained since a holder came, on its untraced files."""
        return [
            Work(file, holder.tenure.agent, change, commit.id, None, None)
            for commit in self._lacking
            if commit.id in self._reach(main) and commit.committed >= int(holder.tenure.since)
            for file, change in commit.changes.items()
            if file not in traced and holder.patterns_over(file)
        ]

    def places(self, tenure: Tenure, file: str, made: Sequence[Commit]) -> Iterator[Work]:
        """Find the last of this work that was not given up: as it was made, or squashed."""
        lacking, own = self._by_file.get(file, []), {commit.id for commit in made}
        others = [each for each in lacking if each.id not in own]
        for last in reversed(made):
            if last.id not in self._parents:
                return
            wanted = last.changes[file]
            if found := self._on_a_branch(tenure, file, [c for c in lacking if c.is_copy_of(last)]):
                copy = next(each for each in lacking if each.id == found.commit)
                change, *drafts = self._whole(file, copy, made)
                yield found._replace(change=change, drafts=drafts)
                return
            edits = [each.changes[file] for each in others]
            self._finder.prepare((wanted, v) for edit in edits for v in (edit.new, *edit.old))
            squashes = [c for c in others if self._finder.brings(c.changes[file], wanted)]
            if found := self._on_a_branch(tenure, file, squashes):
                yield found
                return
            rewrites = [c for c in others if self._finder.rewrites(c.changes[file], wanted)]
            if found := self._on_a_branch(tenure, file, rewrites):
                yield found._replace(rewritten=found._replace(change=wanted, commit=last.id))

    def _on_a_branch(self, tenure: Tenure, file: str, commits: Sequence[Commit]) -> Work | None:
        """Pick the first of some commits that a branch has, and has not reverted."""
        for branch, line in self._lines(tenure) if commits else ():
            for commit in commits:
                if commit.id in line and not self._is_reverted(file, commit, line):
                    folder = self._clone if branch else tenure.worktree.folder() or self._clone
                    return Work(file, tenure.agent, commit.changes[file], commit.id, branch, folder)
        return None

    def _is_reverted(self, file: str, commit: Commit, line: set[str]) -> bool:
        on_line = (each for each in self._by_file[file] if each.id in line)
        newest = next(each for each in on_line if commit.id in self._reach(each.id))
        with suppress(OSError):  # The commit is missing all the same.
            change, now = commit.changes[file], newest.changes[file].new
            return newest is not commit and self._finder.undoes(change, now)
        return False

    def _whole(self, file: str, last: Commit, made: Sequence[Commit]) -> list[Change]:
        """Give the change from each version that the caller may have, then its earlier steps."""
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
