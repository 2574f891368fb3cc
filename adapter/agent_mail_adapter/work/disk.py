"""What the disk and git show of a checkout's files. Nothing here writes to a repository."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import Repository, git

LARGEST_FILE = 10 << 20
MOST_PATHSPECS = 200
"""With more, git is asked about all files."""
_CLOCK_TICK = 0.02
"""A file's times come from a clock that can lag this much."""
_MERGING = (
    *("MERGE_HEAD", "MERGE_MSG", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("rebase-merge", "rebase-apply"),
)
_MOVING = ("index", "logs/HEAD", "reftable/tables.list")
"""What git rewrites when it stages or commits. A commit can leave the index as its hooks saw it."""
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class File(NamedTuple):
    worktree: str
    path: str
    """Relative to the worktree, also for a file in a submodule."""

    @property
    def absolute(self) -> str:
        return os.path.join(self.worktree, *self.path.split("/"))


def by_worktree(files: Iterable[File]) -> dict[str, list[File]]:
    groups: dict[str, list[File]] = {}
    for file in dict.fromkeys(files):
        groups.setdefault(file.worktree, []).append(file)
    return groups


class Change(NamedTuple):
    """How git sees a file that is not clean."""

    base: str = ""
    """The file's object in HEAD, if it is there."""
    is_deleted: bool = False
    is_merged: bool = False
    """Git has staged it in a merge that is not finished."""
    is_unmerged: bool = False


class Content(NamedTuple):
    digest: str = ""
    """Empty for a file that is not there."""
    data: bytes | None = None
    """None if it is not there, or too large to save."""
    mode: int = 0

    @property
    def is_too_large(self) -> bool:
        return bool(self.digest) and self.data is None


def content_of(file: File) -> Content:
    """Read a file, or the text of a symbolic link."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found = os.lstat(file.absolute)
        if stat.S_ISLNK(found.st_mode):
            data = os.fsencode(os.readlink(file.absolute))
        elif not stat.S_ISREG(found.st_mode):
            return Content()
        elif found.st_size > LARGEST_FILE or not os.access(file.absolute, os.R_OK):
            return Content(f"{found.st_size} bytes at {found.st_mtime_ns}")
        else:
            with open(file.absolute, "rb") as stream:
                data = stream.read()
        return Content(hashlib.sha256(data).hexdigest(), data, found.st_mode)
    return Content()


def _stamp(path: str) -> str | None:
    """Return what differs after any change, or None while one could still keep the same times."""
    try:
        found = os.lstat(path)
    except OSError:
        return "absent"
    if abs(time.time() - found.st_ctime) < _CLOCK_TICK:
        return None
    return f"{found.st_ino} {found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"


def is_merging(repository: Repository) -> bool:
    """Tell whether a merge, a rebase or one of their kin is under way."""
    folder = repository.git_dir
    return folder is not None and any(os.path.exists(f"{folder}/{name}") for name in _MERGING)


class Checkout:
    """One worktree with its submodules, during one look."""

    def __init__(self, top: str, deadline: Deadline) -> None:
        self.top, self._deadline = top, deadline
        self._repository_at = cache(Repository)
        self._git_stamps = cache(lambda git_dir: [_stamp(f"{git_dir}/{n}") for n in _MOVING])
        self._moved_at = cache(self._last_move)

    def exists(self) -> bool:
        return os.path.lexists(os.path.join(self.top, ".git"))

    def holder(self, file: File) -> tuple[Repository, str] | None:
        """Find the innermost repository around a file, and the file's name in it."""
        found = self._repository_at(os.path.dirname(file.absolute))
        is_inside = found.git_dir and f"{found.top}{os.sep}".startswith(f"{self.top}{os.sep}")
        if not (is_inside and file.absolute.startswith(found.top + os.sep)):
            return None
        return found, file.absolute[len(found.top) + 1 :].replace(os.sep, "/")

    def git(self, top: str, *arguments: str, given: bytes = b"") -> bytes:
        quiet = ("--no-optional-locks", "--literal-pathspecs")  # A lock would fail others' git.
        timeout = self._deadline.remaining()
        return git(top, *quiet, *arguments, timeout=timeout, given=given)

    def head(self) -> str:
        listed = self.git(self.top, "rev-list", "--ignore-missing", "-1", "HEAD", "--")
        return listed.decode().strip()

    def committed_since(self, head: str) -> list[File]:
        """List the files of the commits that were just made here. A merge or a pull makes none."""
        if not head or self.head() in ("", head):
            return []
        how = self.git(self.top, "log", "-g", "-1", "--format=%gs", "--no-show-signature", "--")
        if how.strip() and not re.match(rb"(commit|commit \(amend\)|cherry-pick|revert|am):", how):
            return []
        names = self.git(self.top, "diff-tree", "-r", "-z", "--name-only", head, "HEAD", "--")
        return [File(self.top, name) for name in os.fsdecode(names).split("\0")[:-1]]

    def stamp(self, file: File) -> str | None:
        """Return what differs when the file changes, or is committed."""
        holder = self.holder(file)
        parts = _stamp(file.absolute), *self._git_stamps(holder and holder[0].git_dir)
        return None if None in parts else str(parts)

    def changes(self, files: Collection[File] | None = None) -> dict[File, Change]:
        """Ask git which of these files, or of all, are not clean. Ignored ones never are."""
        names: dict[str, list[str]] = {self.top: []} if files is None else {}
        for repository, name in filter(None, map(self.holder, files or ())):
            names.setdefault(repository.top, []).append(name)
        found: dict[File, Change] = {}
        for top, own in names.items():
            pathspecs = own if len(own) <= MOST_PATHSPECS else []
            for file, change in self._status(self._repository_at(top), pathspecs):
                # A file that was taken out of the index is listed again as untracked.
                found[file] = change._replace(base=found.get(file, change).base)
        return found if files is None else {file: found[file] for file in files if file in found}

    def _status(self, repository: Repository, names: list[str]) -> Iterator[tuple[File, Change]]:
        options = ("--porcelain=v2", "-z", "-uall", "--no-renames", "--ignore-submodules=none")
        listed = os.fsdecode(self.git(repository.top, "status", *options, "--", *names))
        start, merging = repository.top[len(self.top) + 1 :], is_merging(repository)
        for line in listed.split("\0"):
            if line[:1] not in _FIELDS_BEFORE_PATH:
                continue
            kind, *facts, name = line.split(" ", _FIELDS_BEFORE_PATH[line[0]])
            file = File(self.top, f"{start.replace(os.sep, '/')}/{name}".lstrip("/"))
            if kind == "?":
                if not name.endswith("/"):  # That is a repository of its own.
                    yield file, Change()
            elif facts[1].startswith("S"):
                inner = self._repository_at(file.absolute)
                yield from self._status(inner, []) if inner.top == file.absolute else ()
            elif kind == "u":
                yield file, Change(is_unmerged=True)
            else:
                base, states = facts[5] if facts[5].strip("0") else "", facts[0]
                yield file, Change(base, "D" in states, merging and states.endswith("."))

    def changed_at(self, file: File, *, is_new: bool) -> float:
        """Return the latest that a file can have changed, gone, or come with a moved folder."""
        path = file.absolute
        while not os.path.lexists(path):
            path = os.path.dirname(path)
        with suppress(OSError):
            changed = os.lstat(path).st_ctime
            lag = _CLOCK_TICK / 2 if changed % 1 else 2  # Some file systems keep whole seconds.
            return lag + max(changed, self._moved_at(os.path.dirname(path)) if is_new else 0)
        return time.time()

    def _last_move(self, folder: str) -> float:
        if len(folder) <= len(self.top):
            return 0
        found = os.lstat(folder)
        moved = found.st_ctime if found.st_ctime_ns != found.st_mtime_ns else 0
        return max(moved, self._moved_at(os.path.dirname(folder)))

    def ignored(self, files: Iterable[File]) -> set[File]:
        """Pick the files that git ignores, or would ignore if they were there."""
        asked: dict[str, dict[bytes, File]] = {}
        for file in files:
            if holder := self.holder(file):
                asked.setdefault(holder[0].top, {})[os.fsencode(f"./{holder[1]}")] = file
        found = set()
        for top, names in asked.items():
            with suppress(OSError):  # Git also fails if it ignores none.
                given, timeout = b"\0".join(names), self._deadline.remaining()
                listed = git(top, "check-ignore", "-z", "--stdin", timeout=timeout, given=given)
                found |= {names[name] for name in listed.split(b"\0") if name in names}
        return found
