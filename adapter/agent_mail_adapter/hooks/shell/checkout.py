"""A checkout as the steps of one shell command leave it. Git is only asked, and never writes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_changes import Changes
from agent_mail_adapter.state.repository import Repository, git

_STATUS = ("status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all")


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


class Checkout:
    def __init__(self, repository: Repository, deadline: Deadline) -> None:
        self.repository, self.top, self._deadline = repository, repository.top, deadline

    def ask(self, *arguments: str, folder: str = "", given: str = "") -> str:
        """Run git in the folder, or at the top. A failure is an `OSError`."""
        options = ("--no-optional-locks", "-c", "core.fsmonitor=false")
        timeout, lines = self._deadline.remaining(), os.fsencode(given)
        return os.fsdecode(
            git(folder or self.top, *options, *arguments, timeout=timeout, given=lines)
        )

    def names(self, *arguments: str, folder: str = "", given: str = "") -> set[str]:
        return set(self.ask(*arguments, folder=folder, given=given).split("\0")) - {""}

    def listed(self, folder: str, *arguments: str) -> set[str]:
        return self.names("ls-files", "-z", "--full-name", *arguments, folder=folder)

    def path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.top, name))

    def on_disk(self, names: set[str]) -> set[str]:
        return {name for name in names if os.path.lexists(self.path(name))}

    def has_marker(self, *names: str) -> bool:
        """Tell whether git's folder has one of these files, as during a merge."""
        return any(os.path.exists(f"{self.repository.git_dir}/{name}") for name in names)

    @cached_property
    def _status(self) -> set[str]:
        # An entry that ends in a slash is another repository.
        return {entry for entry in self.names(*_STATUS) if not entry.endswith("/")}

    @cached_property
    def dirty(self) -> Dirty:
        """What is dirty now. Each step changes it as git would."""
        dirty = Dirty(set(), set(), set(), set())
        for entry in self._status:
            code, name = entry[:2], entry[3:]
            if code == "??":
                dirty.untracked.add(name)
            elif "U" in code or code in ("AA", "DD"):
                dirty.unmerged.add(name)
                dirty.unstaged.add(name)
            else:
                dirty.staged.update([name] if code[0] != " " else [])
                dirty.unstaged.update([name] if code[1] != " " else [])
        return dirty

    def matching(self, folder: str, pathspecs: Sequence[str]) -> set[str]:
        """List the dirty files that the pathspecs match: all of them, if there is none."""
        if not pathspecs:
            return self.dirty.files
        entries = self.names(*_STATUS, "--", *pathspecs, folder=folder)
        return {entry[3:] for entry in entries} & self.dirty.files

    def stage(self, names: set[str]) -> None:
        self.dirty.forget(names)
        self.dirty.staged.update(names)

    def unstage(self, names: set[str]) -> None:
        names = names & self.dirty.tracked
        new = {entry[3:] for entry in self._status if entry[:2].strip()[0] in "?A"}
        self.dirty.forget(names)
        self.dirty.unstaged.update(names - new)
        self.dirty.untracked.update(self.on_disk(names & new))

    def staged_by_merge(self) -> set[str]:
        if not self.has_marker("MERGE_HEAD"):
            return set()
        untouched = {entry[3:] for entry in self._status if entry[1] == " "}
        return untouched - Changes(self.top, self._deadline).staged()

    def object_named(self, name: str) -> str | None:
        with suppress(OSError):
            return self.ask("rev-parse", "-q", "--verify", "--end-of-options", name).strip()
        return None

    def differing(self, revision: str, folder: str = "", *arguments: str) -> set[str]:
        """List the files whose entry in the index is not what the revision has."""
        asked = ("diff-index", "--cached", "--name-only", "-z", "--ignore-submodules", revision)
        return self.names(*asked, *arguments, folder=folder)

    def stashed(self, stash: str) -> dict[str, str]:
        """Give the digest of each file in a stash. That of a deleted file is empty."""
        changes = self.ask("diff-tree", "-r", "-z", "--ignore-submodules", f"{stash}^", stash)
        fields = changes.split("\0")
        blobs = {
            name: line.split()[3] for line, name in zip(fields[::2], fields[1::2], strict=False)
        }
        if untracked := self.object_named(f"{stash}^3"):
            entries = (entry.split("\t", 1) for entry in self.names("ls-tree", "-rz", untracked))
            blobs |= {name: line.split()[2] for line, name in entries}
            with suppress(OSError):  # Git fails if none is ignored.
                for name in self.names("check-ignore", "-z", "--stdin", given="\0".join(blobs)):
                    del blobs[name]
        kept = {name: blob for name, blob in blobs.items() if blob.strip("0")}
        # Git would give each size as it was before the filters, so a mark divides the contents.
        mark = os.urandom(16).hex()
        lines = "".join(f"{blob} {name.replace(chr(10), '?')}\n" for name, blob in kept.items())
        contents = self.ask("cat-file", f"--batch={mark}%(rest)", "--filters", given=lines)
        digests = (
            sha256(os.fsencode(part.partition("\n")[2][:-1])).hexdigest()
            for part in contents.split(mark)[1:]
        )
        return dict.fromkeys(blobs, "") | dict(zip(kept, digests, strict=True))
