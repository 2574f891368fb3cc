"""Which merge conflicts one change has introduced, against work that the main branch lacks."""

import hashlib
import os
import posixpath
import time
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.work import records, saved
from agent_mail_adapter.work.disk import File, content_of
from agent_mail_adapter.work.sides import Side, Sides
from agent_mail_adapter.work.trial_merge import Conflict, Entry, Merge, Trial, trial_in

ACTIVE_SECONDS = 7 * DAY
_CHANGED = Cached("changed between commits", dict[str, str])


class Change(NamedTuple):
    """What one tool did in one checkout."""

    paths: Sequence[str]
    head: str | None
    """What HEAD was before, if the tool committed."""
    digests: dict[str, str]
    """Those of the files that had uncommitted changes before."""


class Finding(NamedTuple):
    kind: Literal["conflict", "overlap", "unknown"]
    side: Side
    conflict: Conflict
    """For the other kinds it only names the file."""


def found_by(site: Site, sides: Sides, change: Change, known: Collection[str]) -> list[Finding]:
    """Compare the site's checkout with the others. Overlaps on the `known` files are left out."""
    own = next((each for each in sides.checkouts if each.worktree == site.repository.top), None)
    others = [each for each in (*sides.checkouts, *sides.left_branches) if each != own]
    if not (own and others):
        return []
    with trial_in(site.repository, sides.repositories, site.call.deadline) as trial:
        comparison = _Comparison(site, trial, own, (sides.main or own).head, change)
        near = comparison.near(others)
        return [each for side in near for each in comparison.against(side, near[side], known)]


def _is_blob(file: File, blob: str | None) -> bool:
    """Tell, without git, whether a file is as it was committed. A filter makes it differ."""
    now = content_of(file)
    if now.data is None or blob is None:
        return not (now.digest or blob)
    kind = "sha1" if len(blob) == 40 else "sha256"
    forms = (now.data, now.data.replace(b"\r\n", b"\n"))
    return any(hashlib.new(kind, b"blob %d\0%s" % (len(e), e)).hexdigest() == blob for e in forms)


class _Comparison:
    def __init__(self, site: Site, trial: Trial, own: Side, main: str, change: Change) -> None:
        self._site, self._trial, self._own, self._main = site, trial, own, main
        self._top, self._change, self._paths = site.repository.top, change, set(change.paths)
        self._mine, self._earlier_entry = cache(self._snapshot), cache(self._stored)

    def _changed(self, old: str, new: str, *, since_parting: bool = False) -> dict[str, str]:
        key = f"{old} {new} {since_parting}"
        found = {} if old == new else self._site.state.cached(_CHANGED, key)
        if found is None:
            base = self._trial.ask("merge-base", old, new).strip() if since_parting else old
            found = self._trial.changed(base, new) if base else {}
            self._site.state.cache(_CHANGED, found, key)
        return found

    def _blobs(self, wanted: dict[Side, set[str]]) -> dict[tuple[str, str], str | None]:
        names = list({(side.head, path) for side in wanted for path in wanted[side]})
        return dict(zip(names, self._trial.ids([":".join(each) for each in names]), strict=True))

    def _renamed_from(self, side: Side, new: set[str]) -> set[str]:
        """List the side's names that may be in the way of files which it does not have."""
        committed = self._changed(self._main, side.head, since_parting=True)
        lacked = {p for p, how in self._changed(side.head, self._own.head).items() if how == "D"}
        deleted = records.watched(self._site, worktree=self._top, digest="")
        lacked |= {each.file.path for each in deleted}
        folders = set(map(posixpath.dirname, new)) - {""}
        return {path for path in lacked if committed.get(path) != "A"} | {
            path
            for path, how in committed.items()
            if path in folders or (how == "D" and posixpath.dirname(path) in folders)
        }

    def near(self, sides: Sequence[Side]) -> dict[Side, set[str]]:
        """Find the files that matter and that each side has changed, at little cost for none."""
        wanted = {side: set(self._paths) for side in sides}
        blobs = self._blobs(wanted)
        for side in sides:
            if new := {path for path in self._paths if not blobs[side.head, path]}:
                wanted[side] |= self._renamed_from(side, new)
        if any(paths != self._paths for paths in wanted.values()):
            blobs = self._blobs(wanted)
        near = {}
        for side, paths in wanted.items():
            touched = paths & self._changed(self._main, side.head, since_parting=True).keys()
            for path in paths - touched if side.disk else ():
                if not _is_blob(File(side.disk or "", path), blobs[side.head, path]):
                    touched.add(path)
            if touched:
                near[side] = touched
        return near

    def _snapshot(self, *, is_whole: bool) -> tuple[str, dict[str, Entry | None]]:
        entries = self._trial.uncommitted(self._top, None if is_whole else self._paths)
        return self._trial.commit(self._own.head, entries), entries

    def _stored(self, path: str) -> dict[str, Entry | None]:
        """Store the uncommitted version that a file had before the change, if that was saved."""
        if not (digest := self._change.digests[path]):
            return {path: None}
        copies = saved.of_file(self._site, File(self._top, path), digest=digest)
        if not copies or (data := saved.content(self._site, digest)) is None:
            return {}
        return {path: self._trial.entry(self._top, path, data, copies[0].mode)}

    def _before(self, entries: dict[str, Entry | None], contested: Collection[str]) -> str:
        earlier = {path: entry for path, entry in entries.items() if path not in self._paths}
        for path, digest in self._change.digests.items():
            if path not in earlier and (path in contested or path in self._paths or not digest):
                earlier |= self._earlier_entry(path)
        return self._trial.commit(self._change.head or self._own.head, earlier)

    def _is_active(self, side: Side, uncommitted: Collection[str]) -> bool:
        since = time.time() - ACTIVE_SECONDS
        for path in uncommitted:
            file = File(side.disk or "", path).absolute
            if not os.path.lexists(file) or os.lstat(file).st_mtime > since:
                return True
        return int(self._trial.ask("log", "-1", "--format=%ct", side.head)) > since

    def against(self, side: Side, touched: set[str], known: Collection[str]) -> Iterator[Finding]:
        trial, tops = self._trial, filter(None, (self._top, side.disk))
        # Only a file that is missing somewhere can have been renamed.
        is_whole = touched - self._paths or not all(
            os.path.lexists(File(top, path).absolute) for top in tops for path in touched
        )
        is_whole = bool(is_whole) or None in trial.ids([f"{self._own.head}:{p}" for p in touched])
        entries = trial.uncommitted(side.disk, None if is_whole else touched) if side.disk else {}
        if not (
            self._is_active(side, entries) and trial.ask("merge-base", self._own.head, side.head)
        ):
            return
        mine, own_entries = self._mine(is_whole=is_whole)
        merge = trial.merge(mine, theirs := trial.commit(side.head, entries))

        def is_unmerged(path: str) -> bool:
            """A conflict has the name that a rename gave, which the side may not know."""
            names = {path} & touched or touched
            return not all(trial.ever_had(self._main, theirs, name) for name in names)

        for conflict in self._introduced(merge, own_entries) if merge.stages else ():
            if is_unmerged(conflict.path):
                yield Finding("conflict", side, conflict)
        shared = sorted((touched & self._paths).difference(known))
        unknown = trial.with_drivers(shared)
        for path in shared:
            may_be_clean = path in unknown or path not in merge.stages
            if may_be_clean and not trial.has(mine, theirs, path) and is_unmerged(path):
                yield Finding("unknown" if path in unknown else "overlap", side, Conflict(path, ()))

    def _introduced(self, merge: Merge, entries: dict[str, Entry | None]) -> Iterator[Conflict]:
        """Leave out what conflicted before, and lines that the side has from the main branch."""
        trial = self._trial

        def conflicts_of(ours: str, theirs: str) -> dict[str, Conflict]:
            return {c.path: c for c in trial.conflicts(trial.merge(ours, theirs), merge.stages)}

        earlier = conflicts_of(self._before(entries, merge.stages), merge.theirs)
        for path, hunks in trial.conflicts(merge):
            old = earlier.get(path)
            new = [
                h for h in hunks if not (old and any(h.theirs.meets(o.theirs) for o in old.hunks))
            ]
            if new and (of_main := conflicts_of(merge.ours, self._main).get(path)):
                mains = {(hunk.ours, hunk.theirs.text) for hunk in of_main.hunks}
                new = [hunk for hunk in new if (hunk.ours, hunk.theirs.text) not in mains]
            if new or not (hunks or old):
                yield Conflict(path, new)
