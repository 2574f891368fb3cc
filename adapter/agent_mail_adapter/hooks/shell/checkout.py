"""A checkout as the steps of one shell command leave it. Git is only asked, and never writes."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_changes import Changes
from agent_mail_adapter.project.git_reader import Git, StatusEntry, narrowed_to
from agent_mail_adapter.state.repository import Repository


class Dirty(NamedTuple):
    """The files with uncommitted changes, by their names from the top."""

    staged: set[str]
    unstaged: set[str]
    untracked: set[str]
    unmerged: set[str]
    """These count as unstaged too."""

    @property
    def tracked(self) -> set[str]:
        return self.staged | self.unstaged

    @property
    def files(self) -> set[str]:
        return self.tracked | self.untracked

    def forget(self, names: set[str]) -> None:
        for kind in self:
            kind.difference_update(names)


class PredictedCheckout:
    def __init__(self, repository: Repository, deadline: Deadline, paths: Collection[str]) -> None:
        """`paths` are all that the command can take. With none it can take any file."""
        self.repository, self.top, self._paths = repository, repository.top, paths
        self.git = Git(self.top, deadline)

    def git_in(self, folder: str) -> Git:
        return Git(folder, self.git.deadline)

    def listed(self, folder: str, *arguments: str) -> set[str]:
        return set(self.git_in(folder).fields("ls-files", "-z", "--full-name", *arguments))

    def name(self, path: str) -> str:
        return os.path.relpath(path, self.top).replace(os.sep, "/")

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.top, name))

    def on_disk(self, names: set[str]) -> set[str]:
        return {name for name in names if os.path.lexists(self.path(name))}

    def has_marker(self, *names: str) -> bool:
        """Tell whether git's folder has one of these files, as during a merge."""
        return any(os.path.exists(f"{self.repository.git_dir}/{name}") for name in names)

    @cached_property
    def _status(self) -> list[StatusEntry]:
        inside = [self.name(each) for each in self._paths if each.startswith(self.top + os.sep)]
        is_whole = any((self.top + os.sep).startswith(each + os.sep) for each in self._paths)
        return self.git.status([] if is_whole else narrowed_to(inside), ignore_submodules="all")

    @cached_property
    def dirty(self) -> Dirty:
        """What is dirty now. Each step changes it as git would."""
        tracked = [each for each in self._status if not each.is_untracked]
        return Dirty(
            staged={e.name for e in tracked if e.states[0] != "." and not e.is_unmerged},
            unstaged={each.name for each in tracked if each.states[1] != "."},
            untracked={each.name for each in self._status if each.is_untracked},
            unmerged={each.name for each in tracked if each.is_unmerged},
        )

    def matching(self, folder: str, pathspecs: Sequence[str]) -> set[str]:
        """List the dirty files that the pathspecs match: all of them, if there is none."""
        if not pathspecs:
            return self.dirty.files
        entries = self.git_in(folder).status(pathspecs, ignore_submodules="all")
        return {each.name for each in entries} & self.dirty.files

    def stage(self, names: set[str]) -> None:
        self.dirty.forget(names)
        self.dirty.staged.update(names)

    def unstage(self, names: set[str]) -> None:
        names = names & self.dirty.tracked
        new = {each.name for each in self._status if each.states.strip(".")[0] in "?A"}
        self.dirty.forget(names)
        self.dirty.unstaged.update(names - new)
        self.dirty.untracked.update(self.on_disk(names & new))

    def staged_by_merge(self) -> set[str]:
        if not self.has_marker("MERGE_HEAD"):
            return set()
        untouched = {each.name for each in self._status if each.states[1] == "."}
        return untouched - Changes(self.top, self.git.deadline).staged()

    def object_named(self, name: str) -> str | None:
        with suppress(OSError):
            return self.git.text("rev-parse", "-q", "--verify", "--end-of-options", name).strip()
        return None

    def differing(self, revision: str, folder: str = "", *arguments: str) -> set[str]:
        """List the files whose entry in the index is not what the revision has."""
        asked = ("diff-index", "--cached", "--name-only", "-z", "--ignore-submodules", revision)
        return set(self.git_in(folder or self.top).fields(*asked, *arguments))

    def stashed(self, stash: str) -> dict[str, str]:
        """Give the digest of each file in a stash. That of a deleted file is empty."""
        fields = self.git.fields("diff-tree", "-r", "-z", "--ignore-submodules", f"{stash}^", stash)
        blobs = {
            name: line.split()[3] for line, name in zip(fields[::2], fields[1::2], strict=False)
        }
        if untracked := self.object_named(f"{stash}^3"):
            entries = (each.split("\t", 1) for each in self.git.fields("ls-tree", "-rz", untracked))
            blobs |= {name: line.split()[2] for line, name in entries}
            for name in self.git.ignored(blobs):
                del blobs[name]
        kept = {name: blob for name, blob in blobs.items() if blob.strip("0")}
        # Git would give each size as it was before the filters, so a mark divides the contents.
        mark = os.urandom(16).hex()
        lines = "".join(f"{blob} {name.replace(chr(10), '?')}\n" for name, blob in kept.items())
        contents = self.git.text("cat-file", f"--batch={mark}%(rest)", "--filters", given=lines)
        digests = (
            sha256(os.fsencode(part.partition("\n")[2][:-1])).hexdigest()
            for part in contents.split(mark)[1:]
        )
        return dict.fromkeys(blobs, "") | dict(zip(kept, digests, strict=True))
