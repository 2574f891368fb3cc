"""Whether a version of a file carries a change, by a trial merge with the change's own base.

A merge of whole commits would also count what the change's author had only merged in.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.project.history.git_history import ABSENT, Change, Version
from agent_mail_adapter.work import lines
from agent_mail_adapter.work.trial_merge import Entry, Trial

_FILE, _SUBMODULE = "100644", "160000"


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


class Carrying:
    """Each answer is kept."""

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
            has = trial.has(merge.ours, merge.theirs, name)
            if name in merge.stages:
                hunks = conflicts.get(name, ())
                collision = [hunk.ours.text for hunk in hunks] or [case.version.object.encode()]
            else:  # An import sorter puts the lines elsewhere, where a merge would add them again.
                old, made, text = ((v.object and trial.read(v.object)[0]) or b"" for v in case)
                is_moved = not has and lines.added(old, made) & lines.added(old, text)
                collision = [b"moved"] if is_moved else []
            self._results[case] = _Result(has, collision)

    def _merged(self, change: Change, version: Version) -> list[_Result]:
        self.prepare([(change, version)])
        cases = (_Case(old, change.new, version) for old in change.old)
        return [_plain(case) or self._results[case] for case in cases]

    def has(self, change: Change, version: Version) -> bool:
        """Tell whether a version has all that leads from each old version to the new one."""
        return version not in change.old and all(r.has for r in self._merged(change, version))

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
