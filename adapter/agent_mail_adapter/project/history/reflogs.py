"""Reads which commits were made in a worktree: from git's files, or by git from a reftable.

A branch also gains commits by fast-forward and rebase. Only a reflog tells those from its own.
"""

import glob
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from agent_mail_adapter.state.repository import Repository, file_text, git

# Not compiled here, as most calls read no entry.
_WRITTEN = r"(commit|cherry-pick|revert|am)\b|[^:]*\((reword|fixup|squash|continue)\):"
_COPIED = r"[^:]*\((pick|edit)\):"
_ENTRY = re.compile(r"(?m)^\w+ (\w+) .*?<(.*?)> (\d+) [-+]\d+\t?(.*)$")
_REFLOG = (
    *("log", "--walk-reflogs", "--ignore-missing", "--no-show-signature", "--date=raw"),
    "--format=%gD%x00%H <%ge>%x00%gs",
)
_GIT_SECONDS = 10


def _text(*path: str) -> str:
    try:
        return file_text(os.path.join(*path))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""


def _stamp(git_dir: str) -> list[int]:
    """Give what differs for a new worktree of the same name: git writes `commondir` only once."""
    pointer = os.path.join(git_dir, "commondir")
    if os.path.isfile(pointer):
        found = os.stat(pointer)
        return [found.st_ino, found.st_mtime_ns]
    return [os.stat(git_dir).st_ino] if os.path.isdir(git_dir) else []


@lru_cache(maxsize=64)
def _answer(git_dir: str, _tables: str, *arguments: str) -> str:
    """Ask git about refs. The answer holds until the list of `_tables` changes."""
    found = git(git_dir, "--git-dir=.", *arguments, timeout=_GIT_SECONDS, fine=(0, 1))
    return os.fsdecode(found).rstrip("\n")


class Worktree(NamedTuple):
    """One worktree, which may since have been moved or removed."""

    top: str
    git_dir: str
    common_dir: str
    stamp: list[int]

    @classmethod
    def of(cls, repository: Repository) -> "Worktree | None":
        if repository.git_dir is None or repository.common_dir is None:
            return None
        git_dir = repository.git_dir
        return cls(repository.top, git_dir, repository.common_dir, _stamp(git_dir))

    def is_same(self, other: "Worktree") -> bool:
        return (self.git_dir, self.stamp) == (other.git_dir, other.stamp)

    def is_known_to_git(self) -> bool:
        return _stamp(self.git_dir) == self.stamp

    def folder(self) -> str | None:
        """Find where its files are now."""
        if not self.is_known_to_git():
            return None
        pointer = _text(self.git_dir, "gitdir")
        top = os.path.dirname(os.path.join(self.git_dir, pointer)) if pointer else self.top
        return os.path.realpath(top) if os.path.exists(os.path.join(top, ".git")) else None

    def _has_reftable(self) -> bool:
        return os.path.isdir(os.path.join(self.common_dir, "reftable"))

    def _ask(self, git_dir: str, *arguments: str) -> str:
        tables = (_text(each, "reftable", "tables.list") for each in (git_dir, self.common_dir))
        return _answer(git_dir, "".join(tables), *arguments)

    def _head(self) -> str:
        """Read the name of its branch's ref, or else its commit."""
        if not self.is_known_to_git():
            return ""
        if not self._has_reftable():
            return _text(self.git_dir, "HEAD").removeprefix("ref: ")
        ref = self._ask(self.git_dir, "symbolic-ref", "--quiet", "HEAD")
        return ref or self._ask(self.git_dir, "rev-parse", "HEAD")

    def branch(self) -> str | None:
        return self._head().partition("refs/heads/")[2] or None

    def detached_at(self) -> str | None:
        head = self._head()
        return head if head.isalnum() else None

    def _reftable_logs(self, git_dir: str, refs: str) -> list[str]:
        """Write out some reflogs as their files would have them."""
        logs: dict[str, list[str]] = {}
        listed = self._ask(git_dir, *_REFLOG, refs, "--")
        for ref, time, who, why in reversed(re.findall(r"(.*)@\{(.*)\}\0(.*)\0(.*)", listed)):
            logs.setdefault(ref, []).append(f"0 {who} {time}\t{why}")
        return ["\n".join(entries) for entries in logs.values()]

    def log(self, branch: str | None = None) -> str:
        """Read the reflog of a branch, or else of this worktree."""
        if not branch and not self.is_known_to_git():
            return ""
        folder = self.common_dir if branch else self.git_dir
        ref = f"refs/heads/{branch}" if branch else "HEAD"
        if self._has_reftable():
            return "".join(self._reftable_logs(folder, ref))
        return _text(folder, "logs", ref)

    def all_logs(self) -> list[str]:
        """Read the reflogs of all worktrees and branches of its repository."""
        if self._has_reftable():
            return self._reftable_logs(self.common_dir, "--all")
        patterns = ("logs/HEAD", "worktrees/*/logs/HEAD", "logs/refs/heads/**")
        return [
            _text(self.common_dir, name)
            for pattern in patterns
            for name in glob.glob(pattern, root_dir=self.common_dir, recursive=True)
        ]


def made_in(logs: Iterable[str]) -> set[str]:
    """Pick the commits whose origin these reflogs show."""
    entries = (entry for log in logs for entry in _ENTRY.findall(log))
    return {new for new, _, _, why in entries if re.match(f"{_WRITTEN}|{_COPIED}", why)}


def end_of(log: str) -> str:
    """Make a mark, from which `written_after` goes on."""
    return log.rpartition("\n")[2]


def email_at(mark: str) -> str | None:
    return entry[2] if (entry := _ENTRY.match(mark)) else None


def _entries_after(log: str, mark: str, since: int = 0) -> list[tuple[str, str]]:
    """List the commit and the reason of each entry since the mark and the time, oldest first."""
    if mark and mark in log:
        log = log.partition(mark)[2]
    elif entry := _ENTRY.match(mark):  # Git has expired that entry.
        since = int(entry[3])
    return [(new, why) for new, _, time, why in _ENTRY.findall(log) if int(time) >= since]


def written_after(log: str, mark: str) -> list[str]:
    """List the commits that were written since the mark, oldest first."""
    return [new for new, why in _entries_after(log, mark) if re.match(_WRITTEN, why)]


def branches_left_after(log: str, mark: str, since: int = 0) -> dict[str, str]:
    """Find the branches that a worktree has written a commit on and then left, since the mark.

    Each has the commit at which it was checked out, if the entries show that.
    """
    left, start, has_written = dict[str, str](), "", False
    for new, why in _entries_after(log, mark, since):
        if moved := re.match(r"checkout: moving from (\S+) to ", why):
            if has_written:
                left.setdefault(moved[1], start)
            start, has_written = new, False
        has_written |= bool(re.match(_WRITTEN, why))
    return left
