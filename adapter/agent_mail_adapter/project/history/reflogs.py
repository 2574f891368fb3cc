"""Which commits were made in a worktree, read from git's own files: no git is started.

A branch also gains commits by fast-forward and rebase. Only a reflog tells those from its own.
"""

import glob
import os
import re
from typing import NamedTuple

from agent_mail_adapter.state.repository import Repository

# Not compiled here, as most calls read no entry.
_WRITTEN = r"(commit|cherry-pick|revert|am)\b|[^:]*\((reword|fixup|squash|continue)\):"
_COPIED = r"[^:]*\((pick|edit)\):"
_ENTRY = r"(?m)^\w+ (\w+) .*?<(.*?)> (\d+) [-+]\d+\t?(.*)$"


def _text(*path: str) -> str:
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read()).rstrip("\r\n")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return ""


def _stamp(git_dir: str) -> list[int]:
    """Differs for a new worktree of the same name. Git writes a linked one's `commondir` once."""
    pointer = os.path.join(git_dir, "commondir")
    if os.path.isfile(pointer):
        found = os.stat(pointer)
        return [found.st_ino, found.st_mtime_ns]
    return [os.stat(git_dir).st_ino] if os.path.isdir(git_dir) else []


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
        """Where its files are now."""
        if not self.is_known_to_git():
            return None
        pointer = _text(self.git_dir, "gitdir")
        top = os.path.dirname(os.path.join(self.git_dir, pointer)) if pointer else self.top
        return os.path.realpath(top) if os.path.exists(os.path.join(top, ".git")) else None

    def _head(self) -> str:
        return _text(self.git_dir, "HEAD") if self.is_known_to_git() else ""

    def branch(self) -> str | None:
        _, found, name = self._head().partition("ref: refs/heads/")
        return name if found and name != ".invalid" else None  # That stands in for a reftable.

    def detached_at(self) -> str | None:
        head = self._head()
        return head if head.isalnum() else None

    def log(self, branch: str | None = None) -> str:
        """The reflog of a branch, or else of this worktree."""
        if branch:
            return _text(self.common_dir, "logs", "refs", "heads", branch)
        return _text(self.git_dir, "logs", "HEAD") if self.is_known_to_git() else ""

    def commits_in_any_log(self) -> set[str]:
        """Those of its repository whose origin git still knows."""
        patterns = ("logs/HEAD", "worktrees/*/logs/HEAD", "logs/refs/heads/**")
        names = (
            n for p in patterns for n in glob.glob(p, root_dir=self.common_dir, recursive=True)
        )
        entries = (
            each for name in names for each in re.findall(_ENTRY, _text(self.common_dir, name))
        )
        return {
            new for new, _, _, why in entries if re.match(_WRITTEN, why) or re.match(_COPIED, why)
        }


def end_of(log: str) -> str:
    """A mark, from which `written_after` goes on."""
    return log.rpartition("\n")[2]


def email_at(mark: str) -> str | None:
    return entry[2] if (entry := re.match(_ENTRY, mark)) else None


def written_after(log: str, mark: str) -> list[str]:
    """The commits that were written since the mark, oldest first."""
    since = 0
    if mark and mark in log:
        log = log.partition(mark)[2]
    elif entry := re.match(_ENTRY, mark):  # Git has expired that entry.
        since = int(entry[3])
    return [
        new
        for new, _, time, why in re.findall(_ENTRY, log)
        if int(time) >= since and re.match(_WRITTEN, why)
    ]
