"""Finds what a merge of each two sides would give, as far as git can show it."""

import hashlib
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from types import MappingProxyType
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.work.disk import Checkout, is_conclusive
from agent_mail_adapter.work.merges.change_finder import ChangeFinder
from agent_mail_adapter.work.merges.sides import Side, Sides
from agent_mail_adapter.work.merges.trial import Conflict, Trial, trial_in


class Pair(NamedTuple):
    ours: Side
    theirs: Side
    conflicts: Sequence[Conflict] = ()
    clean: Collection[str] = ()
    """Files that both have changed, and that merge."""
    undecided: Collection[str] = ()
    """Files that both have changed, and that only a merge driver or a submodule can judge."""
    old_names: Mapping[str, str] = MappingProxyType({})
    """The path that each file in conflict had before a side renamed it."""
    failure: str | None = None


class Survey:
    """Merges sides in pairs. One that cannot be read or merged hides nothing about the others."""

    def __init__(self, trial: Trial, sides: Sides, own: str) -> None:
        self._trial, self._changed = trial, cache(trial.changed)
        self._bases = cache(lambda *heads: trial.ask("merge-base", "--all", *heads).split())
        self.unread = sides.unreadable
        """Git's words for each checkout whose files are not compared."""
        checkouts = sorted(sides.checkouts, key=lambda side: side.worktree != own)
        self.commits = {side: self._snapshot(side) for side in checkouts}
        """Each side, with the commit that its uncommitted changes would give."""
        main = sides.main
        for side in sides.left_branches:
            if not (main and self._is_merged(side, main)):
                self.commits[side] = side.head
        if main and not any(self._stands_for(side, main) for side in self.commits):
            self.commits[main] = main.head

    def _stands_for(self, side: Side, main: Side) -> bool:
        """Tell whether a checkout is on the main branch, and changes no file that another does."""
        if (side.branch, side.head) != (main.branch, main.head):
            return False
        own = self._changed(main.head, self.commits[side]).keys()
        try:
            return not own or all(
                own.isdisjoint(self._changed(base, commit))
                for other, commit in self.commits.items()
                if other != side
                for base in self._bases(main.head, other.head)
            )
        except OSError:
            return False

    def _snapshot(self, side: Side) -> str:
        try:
            entries = self._trial.uncommitted_elsewhere(side.disk) if side.disk else {}
            return self._trial.commit(side.head, entries)
        except OSError as error:
            self.unread[side.disk or ""] = str(error)
            return side.head

    def _is_merged(self, side: Side, main: Side) -> bool:
        try:
            bases = self._bases(main.head, side.head)
            return bool(bases) and not ChangeFinder(self._trial).never_had(
                main.head, side.head, self._changed(bases[0], side.head)
            )
        except OSError:  # It stays, and its own merges report the failure.
            return False

    def pairs(self) -> Iterator[Pair]:
        return (self.pair(*two) for two in combinations(self.commits, 2))

    def pair(self, ours: Side, theirs: Side) -> Pair:
        try:
            return self._merged(ours, theirs)
        except OSError as error:
            return Pair(ours, theirs, failure=str(error))

    def _merged(self, ours: Side, theirs: Side) -> Pair:
        trial, changed, nothing = self._trial, self._changed, Pair(ours, theirs)
        one, other = self.commits[ours], self.commits[theirs]
        if one == other:
            return nothing
        if not (bases := self._bases(ours.head, theirs.head)):
            # Git merges no unrelated histories, but a shallow clone may only hide the relation.
            is_shallow = trial.ask("rev-parse", "--is-shallow-repository").strip() == "true"
            failure = "a shallow clone hides their base" if is_shallow else None
            return nothing._replace(failure=failure)
        changes = changed(bases[0], one), changed(bases[0], other)
        shared = changes[0].keys() & changes[1].keys()
        # Different files collide only if both sides add or remove names.
        if len(bases) == 1 and not shared and any(set(e.values()) <= {"M"} for e in changes):
            return nothing
        merge = trial.merge(one, other)
        gone = [path for path in shared if any(each[path] == "D" for each in changes)]
        if shared:
            shared &= changed(one, other).keys()
        if gone:  # A renamed file is merged under its new name.
            shared |= changed(one, merge.tree).keys() & changed(other, merge.tree).keys()
        undecided = trial.with_drivers(shared | merge.stages.keys())
        conflicts = []
        for path, hunks in trial.conflicts(merge):
            versions = [merge.stages[path].get(stage, "") for stage in (2, 3)]
            if all(versions) and trial.read(*versions) == [None, None]:  # A submodule's commits.
                undecided.add(path)
            else:
                conflicts.append(Conflict(path, hunks))
        blobs = trial.ids([f"{bases[0]}:{path}" for path in gone]) if gone and conflicts else []
        names = {blob: path for blob, path in zip(blobs, gone, strict=False) if blob}
        old_names = {
            path: names[stages[1]]
            for path, stages in merge.stages.items()
            if stages.get(1) in names
        }
        clean = shared.difference(merge.stages, undecided, gone)
        return Pair(ours, theirs, conflicts, clean, undecided, old_names)


class Merged(NamedTuple):
    ours: Side
    theirs: Side
    paths: list[str]
    """The files in conflict."""
    is_known: bool


class _Result(NamedTuple):
    paths: list[str]
    is_known: bool


class _Remembered(NamedTuple):
    stamps: list[str]
    """Of all sides."""
    compared: list[str]
    """Of those that count in a survey."""
    results: dict[str, _Result]
    """By the stamps of two sides."""


_REMEMBERED = Cached("conflicts between sides", _Remembered)


def _stamp(side: Side, settings: object, deadline: Deadline) -> str:
    """Return what differs after any change to a side."""
    files: list[object] = []
    if side.disk:
        checkout = Checkout(side.disk, deadline)
        try:
            stamps = {file: checkout.stamp(file) for file in checkout.dirty()}
            files = [(f, s if is_conclusive(s) else time.time()) for f, s in stamps.items()]
        except OSError as error:
            files = [str(error)]
    return hashlib.sha256(ascii((side, files, settings)).encode()).hexdigest()[:16]


def _merge_settings(local: LocalContext) -> list[object]:
    """Stamp the files that say how git merges."""
    common_dir, found = local.repository.common_dir, list[object]()
    names = (f"{common_dir}/{name}" for name in ("config", "info/attributes", "shallow"))
    for name in (*names, f"{local.repository.top}/.gitattributes"):
        with suppress(OSError):
            found.append((name, os.stat(name).st_ctime_ns))
    return found


def cached_merges(local: LocalContext, sides: Sides, deadline: Deadline) -> list[Merged]:
    """Merge each two sides, unless neither has changed. A later call does what time cut short."""
    every = [*sides.checkouts, *sides.left_branches, *filter(None, [sides.main])]
    settings = _merge_settings(local)
    stamps = {side: _stamp(side, settings, deadline) for side in every}
    known = local.state.cached(_REMEMBERED, local.repository.top) or _Remembered([], [], {})
    present = set(stamps.values())
    results = {key: each for key, each in known.results.items() if present >= set(key.split())}

    def paired(compared: list[Side]) -> dict[str, tuple[Side, Side]]:
        return {" ".join(stamps[side] for side in two): two for two in combinations(compared, 2)}

    pairs = paired([side for side in stamps if stamps[side] in known.compared])
    if set(known.stamps) != present or pairs.keys() - results.keys():
        with trial_in(local.repository, sides.repositories, deadline) as trial:
            survey = Survey(trial, sides, local.repository.top)
            compared = [side for side in stamps if side in survey.commits]
            for key, (ours, theirs) in (pairs := paired(compared)).items():
                if key not in results and deadline.remaining():
                    pair = survey.pair(ours, theirs)
                    if not (pair.failure or {ours.disk, theirs.disk} & survey.unread.keys()):
                        paths = [conflict.path for conflict in pair.conflicts]
                        results[key] = _Result(paths, not pair.undecided)
        known = _Remembered(list(present), [stamps[side] for side in compared], results)
        local.state.cache(_REMEMBERED, known, local.repository.top)
    return [Merged(*two, *results.get(key, _Result([], False))) for key, two in pairs.items()]
