"""The files of a ledger's checkouts that a tool's plan names, wherever its paths really lead."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.hooks.plan import GitAction, Plan, Taken
from agent_mail_adapter.project.worktrees import checkout_of
from agent_mail_adapter.work.disk import File
from agent_mail_adapter.work.steps import Stashed


class Targets(NamedTuple):
    files: dict[File, bool]
    """Each file to check, and whether the tool is expected to write it."""
    taken: list[tuple[File, Taken]]

    @property
    def written(self) -> list[File]:
        return [file for file, is_written in self.files.items() if is_written]

    @property
    def stashed(self) -> list[Stashed]:
        return [Stashed(file, each.digest, each.stash) for file, each in self.taken if each.stash]

    def checking(self, files: Iterable[File]) -> "Targets":
        return self._replace(files=self.files | {f: False for f in files if f not in self.files})

    def taken_by(self, *actions: GitAction) -> list[File]:
        return [file for file, taken in self.taken if taken.how in actions]


def _touched(edit: Edit) -> Iterator[tuple[str, bool]]:
    """Yield each real path that an edit may change, and whether it is expected to write there."""
    # A client may drop `x/..` before the system follows the link `x`, or not.
    for path in dict.fromkeys((edit.path, os.path.normpath(edit.path))):
        folder, name = os.path.split(path)
        entry = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        target = entry if edit.removes else os.path.realpath(entry)
        yield target, edit.is_likely
        if target != entry:  # Saving by rename replaces the link itself.
            yield entry, False


def targets_of(local: LocalContext, plan: Plan) -> Targets:
    top_of = cache(lambda folder: checkout_of(local, folder))

    def inside(edit: Edit) -> Iterator[tuple[File, bool]]:
        for path, is_written in _touched(edit):
            if top := top_of(os.path.dirname(path)):
                yield File(top, os.path.relpath(path, top).replace(os.sep, "/")), is_written

    taken = [(file, each) for each in plan.taken for file, _ in inside(each.as_edit)]
    files: dict[File, bool] = {}
    for edit in plan.edits:
        for file, is_written in inside(edit):
            files[file] = is_written or files.get(file, False)
    return Targets(files, taken)
