"""Finds out whether a version of a file has a change, by a trial merge with the change's own base.

A merge of whole commits would also count what the change's author had only merged in.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.project.git_reader import ABSENT, Version, narrowed_to, version_of
from agent_mail_adapter.project.history.commits import Change
from agent_mail_adapter.work import lines
from agent_mail_adapter.work.merges.hunks import Hunk
from agent_mail_adapter.work.merges.trial import Entry, Trial

_FILE, _SUBMODULE = "100644", "160000"
_MOST_EARLIER = 20


class _Case(NamedTuple):
    old: Version
    new: Version
    version: Version


class _Result(NamedTuple):
    has: bool
    collision: Sequence[bytes] = ()
    """What the version has where it conflicts with the change, or a mark if it has its lines
    in another place."""


def _plain(case: _Case) -> _Result | None:
    """Decide a case that needs no merge."""
    old, new, version = case
    if version in (new, old) or new == ABSENT:
        return _Result(version == new)
    if version == ABSENT or _SUBMODULE in (each.mode for each in case):
        return _Result(False, [version.object.encode()])
    return _Result(False) if old != ABSENT and old.mode != new.mode != version.mode else None


def _is_kept(old: bytes, new: bytes, text: bytes, hunks: Sequence[Hunk]) -> bool:
    """Judge a text that conflicts with a change. Lines that were there before prove nothing."""
    gained, lost = lines.added(old, new), lines.added(new, old)
    if not hunks or not (gained or lost) or not lost <= lines.added(text, old):
        return False
    theirs = [hunk for hunk in hunks if hunk.theirs.text.strip()]
    has_lines = gained <= lines.added(old, text) or all(
        lines.is_rewrapped_in(hunk.ours.text, hunk.theirs.text) for hunk in theirs
    )
    return (
        has_lines and not lines.is_reformatted(old, new) and lines.Diff(old, new).is_kept_in(text)
    )


class ChangeFinder:
    """Looks for changes in versions of files, and remembers each answer."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._results = trial, dict[_Case, _Result]()

    def prepare(self, questions: Iterable[tuple[Change, Version]]) -> None:
        """Answer many questions with one merge, in which each is a file."""
        asked = (_Case(old, c.new, version) for c, version in questions for old in c.old)
        new = {case for case in asked if case not in self._results and not _plain(case)}
        if not (cases := {str(number): case for number, case in enumerate(new)}):
            return
        trial = self._trial.apart({v.object for case in new for v in case if v.object})

        def commit(parent: str, versions: Iterable[Version]) -> str:
            files = zip(cases, versions, strict=True)
            return trial.commit(
                parent, {name: None if v == ABSENT else Entry(_FILE, v.object) for name, v in files}
            )

        olds, news, versions = zip(*cases.values(), strict=True)
        base = commit("", olds)
        merge = trial.merge(commit(base, versions), commit(base, news))
        names = [f"{tree}:{name}" for tree in (merge.tree, merge.ours) for name in cases]
        trial.read(*names, *(v.object for case in new for v in case if v.object))
        conflicts = {each.path: each.hunks for each in trial.conflicts(merge)}
        for name, case in cases.items():
            old, made, text = ((v.object and trial.read(v.object)[0]) or b"" for v in case)
            if name not in merge.stages:
                merged, own = trial.read(f"{merge.tree}:{name}", f"{merge.ours}:{name}")
                has = merged == own
                # An import sorter puts the lines elsewhere, where a merge would add them again.
                is_moved = not has and lines.added(old, made) & lines.added(old, text)
                self._results[case] = _Result(has, [b"moved"] if is_moved else ())
                continue
            hunks = conflicts.get(name, ())
            collision = [hunk.ours.text for hunk in hunks] or [case.version.object.encode()]
            self._results[case] = _Result(_is_kept(old, made, text, hunks), collision)

    def _merged(self, change: Change, version: Version) -> list[_Result]:
        self.prepare([(change, version)])
        cases = (_Case(old, change.new, version) for old in change.old)
        return [_plain(case) or self._results[case] for case in cases]

    def has(self, change: Change, version: Version) -> bool:
        """Tell whether a version has all that leads from each old version to the new one."""
        return version not in change.old and all(r.has for r in self._merged(change, version))

    def _changes(self, paths: Collection[str], *asked: str) -> dict[str, list[Change]]:
        """List the changes to some files that a diff or a log shows."""
        options = ("-r", "-z", "--raw", "--no-abbrev", "--no-renames", "--format=")
        fields = self._trial.ask(*asked, *options, "--", *narrowed_to(paths)).split("\0")
        found: dict[str, list[Change]] = {}
        for facts, path in zip(fields[::2], fields[1::2], strict=False):
            old_mode, mode, old, new, _ = facts.lstrip("\n:").split()
            if path in paths:
                change = Change((version_of(old_mode, old),), version_of(mode, new))
                found.setdefault(path, []).append(change)
        return found

    def never_had(self, target: str, source: str, paths: Collection[str]) -> set[str]:
        """Pick the files in which one commit lacks what another did, however it might have come.

        The target may have reformatted the lines, or had them before it changed them again.
        """
        trial = self._trial
        if not (base := trial.ask("merge-base", target, source).strip()):
            return set(paths)
        made = {
            path: own for path, [own] in self._changes(paths, "diff-tree", base, source).items()
        }
        since = self._changes(made, "diff-tree", base, target) if made and base != target else {}
        self.prepare((made[path], now.new) for path, [now] in since.items())
        results = {path: self._merged(made[path], now.new)[0] for path, [now] in since.items()}
        had = {path for path, result in results.items() if result.has}
        if rewritten := {path for path in results.keys() - had if results[path].collision}:
            merge = trial.merge(target, source)
            if not (merge.stages or trial.changed(target, merge.tree)):  # It moved the files.
                return set()
            earlier = self._changes(rewritten, "log", "--reverse", target, f"^{source}")
            asked = [(path, e.new) for path in earlier for e in earlier[path][:_MOST_EARLIER]]
            self.prepare((made[path], version) for path, version in asked)
            had |= {path for path, version in asked if self.has(made[path], version)}
        return made.keys() - had

    def brings(self, edit: Change, change: Change) -> bool:
        """Tell whether it was this edit that put the change into the file."""
        return edit.new == change.new or (
            self.has(change, edit.new) and not all(self.has(change, old) for old in edit.old)
        )

    def rewrites(self, edit: Change, change: Change) -> bool:
        """Tell whether an edit put other lines in the place of the change's."""
        now, *before = (
            [text for result in self._merged(change, version) for text in result.collision]
            for version in (edit.new, *edit.old)
        )
        return bool(now) and now not in before

    def undoes(self, change: Change, version: Version) -> bool:
        """Tell whether a later version has just what was there before the change."""
        [result] = self._merged(Change((change.new,), change.old[0]), version)
        return result.has and not result.collision
