"""What the disk and git show of a checkout's files. Nothing here writes to a repository."""

import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple, TypeVar

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_reader import Git, narrowed_to
from agent_mail_adapter.state.repository import Repository, file_text

LARGEST_FILE = 10 << 20
_CLOCK_TICK = 0.02
"""A file's times come from a clock that can lag this much."""
_MERGING = (
    *("MERGE_HEAD", "MERGE_MSG", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("rebase-merge", "rebase-apply"),
)
_MOVING = ("index", "logs/HEAD", "reftable/tables.list")
"""What git rewrites when it stages or commits. A commit can leave the index as its hooks saw it."""
_RECENT = " recent"
"""Ends the stamp of a file that is so new that a further change could keep its times."""
_LOCK_SECONDS = 2.0
"""An older lock on the index is that of a commit's hooks, or of a git that was killed."""
_HEAD_SECONDS = 0.3
"""A merge or a checkout writes the index first, and moves HEAD within this time."""
_COMMITTING = r"(commit|commit \(amend\)|cherry-pick|revert|am):"

_Found = TypeVar("_Found")


class File(NamedTuple):
    worktree: str
    path: str
    """Relative to the worktree, also for a file in a submodule."""

    @property
    def absolute(self) -> str:
        return os.path.join(self.worktree, *self.path.split("/"))


def folders_of(path: str) -> list[str]:
    """List the folders around a relative path, the outermost first."""
    return list(accumulate(path.split("/")[:-1], "{}/{}".format))


def by_worktree(files: Iterable[File]) -> dict[str, list[File]]:
    groups: dict[str, list[File]] = {}
    for file in dict.fromkeys(files):
        groups.setdefault(file.worktree, []).append(file)
    return groups


class Status(NamedTuple):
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


def _stamp(path: str) -> str:
    try:
        found = os.lstat(path)
    except OSError:
        return "absent"
    facts = (found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return f"{facts}{_RECENT if abs(time.time() - found.st_ctime) < _CLOCK_TICK else ''}"


def _git_stamp(git_dir: str | None) -> str | None:
    stamp = " ".join(_stamp(f"{git_dir}/{name}") for name in _MOVING)
    return None if _RECENT in stamp else stamp


def is_conclusive(stamp: str | None) -> bool:
    """Tell whether any later change to the file would give another stamp."""
    return stamp is not None and not stamp.endswith(_RECENT)


def is_merging(repository: Repository) -> bool:
    """Tell whether a merge, a rebase or the like is under way."""
    folder = repository.git_dir
    return folder is not None and any(os.path.exists(f"{folder}/{name}") for name in _MERGING)


def _ctime(path: str) -> float:
    with suppress(OSError):
        return os.stat(path).st_ctime
    return 0


def between_git_commands(top: str, deadline: Deadline, read: Callable[[], _Found]) -> _Found:
    """Read another checkout's changes, and again if git was at work there meanwhile.

    Half-way through a merge or a checkout, files differ from HEAD that nobody has changed.
    """
    git_dir, patience = (
        Repository(top).git_dir,
        Deadline(min(_LOCK_SECONDS, deadline.remaining() / 2)),
    )

    def times() -> list[float]:
        return [_ctime(f"{git_dir}/{name}") for name in ("index.lock", *_MOVING)]

    def is_busy() -> bool:
        (lock, index, *head), now = times(), time.time()
        is_ahead_of_head = index > max(head) and abs(now - index) < _HEAD_SECONDS
        return is_ahead_of_head or abs(now - lock) < _LOCK_SECONDS

    while patience.remaining():
        before = times()
        try:
            if not (found := read()) or (times() == before and not is_busy()):
                return found
        except OSError:  # A file may have gone while it was read.
            if times() == before and not is_busy():
                raise
        while is_busy() and patience.remaining():
            time.sleep(_CLOCK_TICK)
    return read()


class Checkout:
    """One worktree with its submodules, during one look."""

    def __init__(self, top: str, deadline: Deadline) -> None:
        self.top, self._deadline = top, deadline
        self._repository_at = cache(Repository)
        self._git_stamp = cache(_git_stamp)
        self._moved_at = cache(self._last_move)

    def exists(self) -> bool:
        return os.path.lexists(os.path.join(self.top, ".git"))

    def repository_of(self, file: File) -> tuple[Repository, str] | None:
        """Find the innermost repository around a file, and the file's name in it."""
        found = self._repository_at(os.path.dirname(file.absolute))
        is_inside = found.git_dir and f"{found.top}{os.sep}".startswith(f"{self.top}{os.sep}")
        if not (is_inside and file.absolute.startswith(found.top + os.sep)):
            return None
        return found, file.absolute[len(found.top) + 1 :].replace(os.sep, "/")

    def is_nested(self, file: File) -> bool:
        """Tell whether a file lies in a submodule, or in another repository inside this one."""
        found = self.repository_of(file)
        return found is not None and found[0].top != self.top

    def _by_repository(self, files: Iterable[File]) -> dict[str, dict[str, File]]:
        groups: dict[str, dict[str, File]] = {}
        for file in files:
            if found := self.repository_of(file):
                groups.setdefault(found[0].top, {})[found[1]] = file
        return groups

    def git(self, top: str) -> Git:
        return Git(top, self._deadline, uses_monitor=True)

    @cached_property
    def head(self) -> str:
        """Give HEAD's commit, if it has one. Git's usual files show that without a process."""
        repository = self._repository_at(self.top)
        with suppress(OSError):
            head = file_text(f"{repository.git_dir}/HEAD")
            if head.startswith("ref: refs/heads/"):
                head = file_text(f"{repository.common_dir}/{head.removeprefix('ref: ')}")
            if head.isalnum():
                return head
        return self.git(self.top).text("rev-list", "--ignore-missing", "-1", "HEAD", "--").strip()

    def committed_since(self, head: str) -> list[File]:
        """List the files of the commits that were just made here. A merge or a pull makes none."""
        if not head or self.head in ("", head):
            return []
        git = self.git(self.top)
        how = git.text("log", "-g", "-1", "--format=%gs", "--no-show-signature", "--")
        if how.strip() and not re.match(_COMMITTING, how):
            return []
        return [File(self.top, name) for name in git.names_changed(head, "HEAD")]

    def stamp(self, file: File) -> str | None:
        """Give what differs after a file has changed or was committed, where that is known."""
        found = self.repository_of(file)
        of_git = self._git_stamp(found[0].git_dir if found else None)
        return of_git and f"{of_git} {_stamp(file.absolute)}"

    def is_unchanged(self, file: File, stamp: str | None, digest: str) -> bool:
        """Tell, without git, whether a file is still as it was seen, and still uncommitted."""
        now = self.stamp(file)
        if not (stamp and now) or stamp.removesuffix(_RECENT) != now.removesuffix(_RECENT):
            return False
        return is_conclusive(stamp) or content_of(file).digest == digest

    def dirty(self, files: Collection[File] | None = None) -> dict[File, Status]:
        """Ask git which of these files, or of all, are not clean. Ignored ones never are."""
        groups = {self.top: {}} if files is None else self._by_repository(files)
        found: dict[File, Status] = {}
        for top, names in groups.items():
            for file, status in self._status(self._repository_at(top), names):
                # A file that was taken out of the index is listed again as untracked.
                found[file] = status._replace(base=found.get(file, status).base)
        return found if files is None else {file: found[file] for file in files if file in found}

    def _status(self, inner: Repository, names: Collection[str]) -> Iterator[tuple[File, Status]]:
        start, merging = inner.top[len(self.top) + 1 :].replace(os.sep, "/"), is_merging(inner)
        for entry in self.git(inner.top).status(narrowed_to(names), ignore_submodules="none"):
            file = File(self.top, f"{start}/{entry.name}".lstrip("/"))
            if entry.is_submodule:
                submodule = self._repository_at(file.absolute)
                yield from self._status(submodule, ()) if submodule.top == file.absolute else ()
            elif entry.is_unmerged:
                yield file, Status(is_unmerged=True)
            else:
                is_merged = merging and entry.states.endswith(".")
                yield file, Status(entry.committed.object, "D" in entry.states, is_merged)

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
        groups = self._by_repository(files).items()
        return {own[name] for top, own in groups for name in self.git(top).ignored(own)}
