"""Finds the merge conflicts that one change introduces, against work that the main branch lacks."""

import hashlib
import os
import posixpath
import time
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work import records, saved
from agent_mail_adapter.work.disk import File, content_of, folders_of
from agent_mail_adapter.work.merges.change_finder import ChangeFinder
from agent_mail_adapter.work.merges.sides import Side, Sides
from agent_mail_adapter.work.merges.trial import Conflict, Entry, Merge, Trial, trial_in

ACTIVE_SECONDS = 7 * DAY
_CHANGED = Cached("changed between commits", dict[str, str])


class Change(NamedTuple):
    """What one tool did in one checkout."""

    paths: Sequence[str]
    head: str | None
    """What HEAD was before, if the tool committed."""
    digests: dict[str, str]
    """Those of the files that had uncommitted changes before."""
    left_branch: str | None = None
    """The branch that has the change, if the tool then left it."""

    def side(self, sides: Sides, repository: Repository) -> Side | None:
        if not self.left_branch:
            return next((e for e in sides.checkouts if e.worktree == repository.top), None)
        wanted = (repository.common_dir, self.left_branch)
        return next((e for e in sides.left_branches if (e.common_dir, e.branch) == wanted), None)


class Finding(NamedTuple):
    kind: Literal["conflict", "overlap", "unknown"]
    side: Side
    conflict: Conflict
    """It has the editor's name of the file. For the other kinds it has nothing else."""
    their_path: str


class Comparison(NamedTuple):
    findings: Sequence[Finding] = ()
    failure: OSError | None = None
    """Why some side could not be compared, which hides nothing about the others."""


def compare(
    local: LocalContext, sides: Sides, change: Change, known: Collection[str]
) -> Comparison:
    """Compare the caller's checkout with the others. Overlaps on the `known` files are left out."""
    own = change.side(sides, local.repository)
    others = [each for each in (*sides.checkouts, *sides.left_branches) if each != own]
    if not (own and others):
        return Comparison()
    findings, failure = list[Finding](), None
    with trial_in(local.repository, sides.repositories, local.call.deadline) as trial:
        merges = _Merges(local, trial, own, (sides.main or own).head, change)
        for side, touched in merges.near(others).items():
            try:
                findings += merges.against(side, touched, known)
            except OSError as error:
                failure = error
    return Comparison(findings, failure)


def _modified(file: str) -> float:
    """Give the time of a file's last change, or that of its folder's if it is gone."""
    return os.lstat(file).st_mtime if os.path.lexists(file) else _modified(os.path.dirname(file))


def _missing_folders(top: str, paths: Collection[str]) -> set[str]:
    """List the folders of some files that a checkout lacks, perhaps because they have moved."""
    parents = set(map(posixpath.dirname, paths)) - {""}
    return {each for each in parents if not os.path.lexists(File(top, each).absolute)}


def _is_blob(file: File, blob: str | None) -> bool:
    """Tell, without git, whether a file is as it was committed. A filter makes it differ."""
    now = content_of(file)
    if now.data is None or blob is None:
        return not (blob or os.path.lexists(file.absolute))
    kind = "sha1" if len(blob) == 40 else "sha256"
    return hashlib.new(kind, b"blob %d\0%s" % (len(now.data), now.data)).hexdigest() == blob


class _Merges:
    """The trial merges for one change."""

    def __init__(
        self, local: LocalContext, trial: Trial, own: Side, main: str, change: Change
    ) -> None:
        self._local, self._trial, self._own, self._main = local, trial, own, main
        self._top, self._change, self._paths = local.repository.top, change, set(change.paths)
        self._finder = ChangeFinder(trial)
        self._mine, self._earlier_entry = cache(self._snapshot), cache(self._stored)

    def _changed(self, old: str, new: str, *, since_parting: bool = False) -> dict[str, str]:
        key = f"{old} {new} {since_parting}"
        found = {} if old == new else self._local.state.cached(_CHANGED, key)
        if found is None:
            base = self._trial.ask("merge-base", old, new).strip() if since_parting else old
            found = self._trial.changed(base, new) if base else {}
            self._local.state.cache(_CHANGED, found, key)
        return found

    def _blobs(self, wanted: dict[Side, set[str]]) -> dict[tuple[str, str], str | None]:
        names = list(
            {(at, p) for side in wanted for p in wanted[side] for at in (side.head, self._main)}
        )
        return dict(zip(names, self._trial.ids([":".join(each) for each in names]), strict=True))

    def _in_the_way(self, side: Side, new: set[str]) -> set[str]:
        """List the side's names that may collide with files which it does not have."""
        committed = self._changed(self._main, side.head, since_parting=True)
        since = self._changed(side.head, self._own.head, since_parting=True)
        deleted = records.watched(self._local, worktree=self._top, digest="")
        moved = {path for path, how in since.items() if how == "D"} | {e.file.path for e in deleted}
        folders = {folder for path in new for folder in folders_of(path)}
        files = {e for e in folders if side.disk and os.path.isfile(File(side.disk, e).absolute)}
        parents = set(map(posixpath.dirname, new)) - {""}
        emptied = {
            p for p, how in committed.items() if how == "D" and posixpath.dirname(p) in parents
        }
        missing = _missing_folders(side.disk, new) if side.disk else set()
        return moved | files | missing | emptied | (folders & committed.keys())

    def near(self, sides: Sequence[Side]) -> dict[Side, set[str]]:
        """Find the files that matter and that each side has changed, at little cost for none."""
        removed = _missing_folders(self._top, self._paths)
        wanted = {side: self._paths.union(removed) for side in sides}
        blobs = self._blobs(wanted)
        for side in sides:
            if new := {path for path in self._paths if not blobs[side.head, path]}:
                wanted[side] |= self._in_the_way(side, new)
        if any(paths != self._paths for paths in wanted.values()):
            blobs = self._blobs(wanted)
        near = {}
        for side, paths in wanted.items():
            touched = {path for path in paths if blobs[side.head, path] != blobs[self._main, path]}
            if touched:
                touched &= self._committed(side)
            for path in paths - touched if side.disk else ():
                if not _is_blob(File(side.disk or "", path), blobs[side.head, path]):
                    touched.add(path)
            if touched:
                near[side] = touched
        return near

    def _committed(self, side: Side) -> set[str]:
        """List the files, and their folders, that a side has changed since it left main."""
        paths = self._changed(self._main, side.head, since_parting=True)
        return {*paths, *(folder for path in paths for folder in folders_of(path))}

    def _snapshot(self, *, is_whole: bool) -> tuple[str, dict[str, Entry | None]]:
        if self._change.left_branch:
            return self._own.head, {}
        entries = self._trial.uncommitted(self._top, None if is_whole else self._paths)
        return self._trial.commit(self._own.head, entries), entries

    def _stored(self, path: str) -> dict[str, Entry | None]:
        """Store the uncommitted version that a file had before the change, if that was saved."""
        if not (digest := self._change.digests[path]):
            return {path: None}
        copies = saved.of_file(self._local, File(self._top, path), digest=digest)
        if not copies or (data := saved.content(self._local, digest)) is None:
            return {}
        return {path: self._trial.entry(self._top, path, data, copies[0].mode)}

    def _before(self, entries: dict[str, Entry | None], contested: Collection[str]) -> str:
        """Make the commit that the checkout would have given before the change."""
        earlier = {path: entry for path, entry in entries.items() if path not in self._paths}
        for path, digest in self._change.digests.items():
            if path not in earlier and (path in contested or path in self._paths or not digest):
                earlier |= self._earlier_entry(path)
        return self._trial.commit(self._change.head or self._own.head, earlier)

    def _is_active(self, side: Side, uncommitted: Collection[str]) -> bool:
        since, top = time.time() - ACTIVE_SECONDS, side.disk or ""
        return (
            any(each.claimed > since for each in records.work(self._local, worktree=top))
            or any(_modified(File(top, path).absolute) > since for path in uncommitted)
            or int(self._trial.ask("log", "-1", "--format=%ct", side.head)) > since
        )

    def _may_be_moved(self, side: Side, touched: set[str]) -> bool:
        """Tell whether other files matter. Only one that is missing somewhere can have moved."""
        tops = filter(None, (self._top, side.disk))
        files = (File(top, path).absolute for top in tops for path in touched)
        if not (touched <= self._paths and all(map(os.path.lexists, files))):
            return True
        return None in self._trial.ids([f"{self._own.head}:{path}" for path in touched])

    def against(self, side: Side, touched: set[str], known: Collection[str]) -> Iterator[Finding]:
        """Merge with one side, and yield what the change has brought about in its files."""
        trial = self._trial
        entries = trial.uncommitted_elsewhere(side.disk, touched) if side.disk else {}
        if not (
            (entries or touched & self._committed(side))
            and self._is_active(side, entries)
            and trial.ask("merge-base", self._own.head, side.head)
        ):
            return
        if (is_whole := self._may_be_moved(side, touched)) and side.disk:
            entries = trial.uncommitted_elsewhere(side.disk)
        mine, own_entries = self._mine(is_whole=is_whole)
        merge = trial.merge(mine, theirs := trial.commit(side.head, entries))
        conflicts = list(self._introduced(merge, own_entries)) if merge.stages else []
        shared = (touched & self._paths).difference(known)
        if not self._change.head:  # Taking a change back makes no overlap.
            shared &= own_entries.keys()
        if not (conflicts or shared):
            return
        folders = tuple(f"{path}/" for path in touched)
        inside = {path for path in (*entries, *self._committed(side)) if path.startswith(folders)}
        unmerged = self._finder.never_had(self._main, theirs, touched | inside)
        own_names, their_names = (self._names(merge, stage, touched) for stage in (2, 3))
        for path, hunks in conflicts:
            their_path = their_names.get(path, path)
            if their_path in unmerged or (unmerged and (inside or their_path not in touched)):
                own = Conflict(own_names.get(path, path), hunks)
                yield Finding("conflict", side, own, their_path)
        if shared := shared & unmerged:
            gained, unknown = trial.changed(mine, merge.tree), trial.with_drivers(shared)
            for path in sorted(shared & gained.keys()):
                if path in unknown:
                    yield Finding("unknown", side, Conflict(path, ()), path)
                elif not merge.stages or (gained[path] == "M" and path not in merge.stages):
                    yield Finding("overlap", side, Conflict(path, ()), path)

    def _names(self, merge: Merge, stage: int, touched: set[str]) -> dict[str, str]:
        """Find our (2) or their (3) name of each file in conflict that the other has renamed."""
        commit, paths = merge.ours if stage == 2 else merge.theirs, sorted(touched | self._paths)
        if merge.stages.keys() <= touched and len(paths) == 1:  # Spare the usual case a process.
            return {}
        found = self._trial.ids([f"{commit}:{path}" for path in (*paths, *merge.stages)])
        blobs = dict(zip((*paths, *merge.stages), found, strict=True))
        names = {blob: path for path, blob in blobs.items() if blob}
        return {
            path: names[stages[stage]]
            for path, stages in merge.stages.items()
            if not blobs[path] and stages.get(stage) in names
        }

    def _introduced(self, merge: Merge, entries: dict[str, Entry | None]) -> Iterator[Conflict]:
        """Leave out what conflicted before, and lines that the side has from the main branch."""
        trial = self._trial

        @cache
        def conflicts_of(ours: str, theirs: str) -> dict[str, Conflict]:
            """List another merge's conflicts by their present names: a rename keeps the base."""
            other = trial.merge(ours, theirs)
            names = {
                e[1]: path
                for path, e in merge.stages.items()
                if 1 in e and path not in other.stages
            }
            moved = {p: e.get(1, "") for p, e in other.stages.items() if p not in merge.stages}
            return {names.get(moved.get(c.path, ""), c.path): c for c in trial.conflicts(other)}

        earlier = conflicts_of(self._before(entries, merge.stages), merge.theirs)
        alone = {
            each for stages in merge.stages.values() if len(stages) == 1 for each in stages.items()
        }
        for path, hunks in trial.conflicts(merge):
            # Git also lists both new names of a file that the two have renamed.
            stages = merge.stages[path]
            if 1 not in stages and any({(2, e), (3, e)} <= alone for e in stages.values()):
                continue
            if not hunks and stages == trial.merge(merge.ours, self._main).stages.get(path):
                continue
            old = earlier.get(path)
            new = [
                h for h in hunks if not (old and any(h.theirs.meets(o.theirs) for o in old.hunks))
            ]
            if new and (of_main := conflicts_of(merge.ours, self._main).get(path)):
                mains = {(hunk.ours, hunk.theirs.text) for hunk in of_main.hunks}
                new = [hunk for hunk in new if (hunk.ours, hunk.theirs.text) not in mains]
            if new or not (hunks or old):
                yield Conflict(path, new)
