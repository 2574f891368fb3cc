"""Asks git about a checkout, and parses its status. Nothing here writes to a repository."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import git

_MOST_PATHSPECS = 200
_NO_FILE = "000000"
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",  # A lock would make another agent's git fail.
    **{f"GIT_{kind}_PATHSPECS": "0" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")},
}


class Version(NamedTuple):
    """One version of a file: an object of git's, or else a file on disk."""

    mode: str
    object: str = ""
    on_disk: str = ""


ABSENT = Version(_NO_FILE)


def version_of(mode: str, object_id: str) -> Version:
    return ABSENT if mode == _NO_FILE else Version(mode, object_id)


class StatusEntry(NamedTuple):
    """A file that is not clean. One that was taken out of the index is also listed as untracked."""

    name: str
    """From the top of the checkout."""
    states: str
    """Git's letters for the index and the disk, where "." is unchanged. "??" is untracked."""
    committed: Version = ABSENT
    staged: Version = ABSENT
    mode: str = "100644"
    """On disk. Git does not give that of an untracked file."""
    is_unmerged: bool = False
    is_submodule: bool = False

    @property
    def is_untracked(self) -> bool:
        return self.states == "??"


def narrowed_to(names: Collection[str]) -> list[str]:
    """Make pathspecs for exactly these names. Of very many, git is quicker to list everything."""
    return [f":(top,literal){name}" for name in names] if len(names) <= _MOST_PATHSPECS else []


def read_objects(run: Callable[..., bytes], names: Sequence[str]) -> dict[str, bytes | None]:
    """Read objects with one process. `run` starts git, and a missing object is None."""
    given = os.fsencode("".join(f"{name}\n" for name in names))
    stream = BytesIO(run("cat-file", "--batch=%(objectsize)", given=given))
    return {
        name: stream.read(int(size) + 1)[:-1] if size.isdigit() else None
        for name, size in zip(names, map(bytes.strip, stream), strict=True)
    }


class Git:
    """Runs git in one folder, until a deadline. A failure is an `OSError` with git's words."""

    def __init__(
        self,
        folder: str,
        deadline: Deadline,
        variables: Mapping[str, str] = {},
        *,
        uses_monitor: bool = False,
    ) -> None:
        """A file system monitor makes `git status` quick, but runs a hook or starts a daemon."""
        self.folder, self.deadline, self._variables = folder, deadline, {**_VARIABLES, **variables}
        self._settings = () if uses_monitor else ("-c", "core.fsmonitor=false")

    def run(self, *arguments: str, given: bytes = b"", fine: Collection[int] = (0,)) -> bytes:
        words, timeout = (*self._settings, *arguments), self.deadline.remaining()
        return git(
            self.folder, *words, timeout=timeout, variables=self._variables, given=given, fine=fine
        )

    def text(self, *arguments: str, given: str = "", fine: Collection[int] = (0,)) -> str:
        return os.fsdecode(self.run(*arguments, given=os.fsencode(given), fine=fine))

    def fields(self, *arguments: str, given: str = "", fine: Collection[int] = (0,)) -> list[str]:
        """Run a command that has `-z`, and split its output."""
        return self.text(*arguments, given=given, fine=fine).split("\0")[:-1]

    def names_changed(self, old: str, new: str) -> list[str]:
        """List the files that differ between two commits."""
        return self.fields("diff-tree", "-r", "-z", "--name-only", old, new, "--")

    def stashes(self) -> list[str]:
        """List the commits of the stashes, newest first."""
        return self.text("stash", "list", "--format=%H").split()

    def ignored(self, names: Iterable[str]) -> set[str]:
        """Pick the names that git ignores, or would ignore if they were there."""
        given = "\0".join(f"./{name}" for name in names)  # So that none is read as magic.
        with suppress(OSError):  # Git also fails if it ignores none.
            found = self.fields("check-ignore", "-z", "--stdin", given=given)
            return {name.removeprefix("./") for name in found}
        return set()

    def status(self, pathspecs: Sequence[str], *, ignore_submodules: str) -> list[StatusEntry]:
        """List the files that are not clean. A rename counts at both ends."""
        options = ("-z", "-uall", "--no-renames", f"--ignore-submodules={ignore_submodules}")
        entries = []
        for line in self.fields("status", "--porcelain=v2", *options, "--", *pathspecs):
            if line.startswith("1 "):
                _, states, kind, old_mode, new_mode, mode, old, new, name = line.split(" ", 8)
                versions = version_of(old_mode, old), version_of(new_mode, new)
                entries.append(StatusEntry(name, states, *versions, mode, False, kind[0] == "S"))
            elif line.startswith("u "):
                _, states, kind, _, our_mode, _, mode, _, ours, _, name = line.split(" ", 10)
                versions = version_of(our_mode, ours), ABSENT
                entries.append(StatusEntry(name, states, *versions, mode, True, kind[0] == "S"))
            elif line.startswith("? ") and not line.endswith("/"):  # That is another repository.
                entries.append(StatusEntry(line[2:], "??"))
        return entries
