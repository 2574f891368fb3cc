"""Reads commits and uncommitted changes as changes between versions of files."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_reader import ABSENT, Git, Version, version_of

_LOG = (
    *("-c", "log.follow=false", "log", "--format=%x01%H%x01%ct%x01%ce%x01%at%x01%ae %s"),
    *("--no-show-signature", "--no-color", "--root", "-c", "--raw", "--no-abbrev", "--no-renames"),
    *("--no-relative", "-z", "--full-history", "--topo-order", "--ignore-submodules=none"),
)


class Change(NamedTuple):
    old: tuple[Version, ...]
    """One for each parent."""
    new: Version


class Commit(NamedTuple):
    id: str
    committed: int
    committer: str
    authored: int
    author_and_subject: str
    changes: dict[str, Change]

    def is_copy_of(self, other: "Commit") -> bool:
        """Compare what a rebase and a cherry-pick keep."""
        is_same_time = self.authored == other.authored
        return is_same_time and self.author_and_subject == other.author_and_subject


class History:
    """The history of the paths that `pathspecs` match, with the objects of the `other` clone."""

    def __init__(
        self, folder: str, pathspecs: Sequence[str], deadline: Deadline, other: str | None = None
    ) -> None:
        variables = {"GIT_NO_LAZY_FETCH": "1"}
        if other:
            objects = os.path.join(other, "objects").replace("\\", "\\\\").replace('"', '\\"')
            variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{objects}"'
        self._git, self._pathspecs = Git(folder, deadline, variables), pathspecs

    def _rev_list(self, revisions: Sequence[str], *options: str) -> list[str]:
        if not revisions:
            return []
        asked = ("rev-list", *options, "--stdin")
        return self._git.text(*asked, given=_lines(revisions)).splitlines()

    def head(self) -> list[str]:
        """List HEAD's commit, if there is one yet."""
        return self._rev_list(["HEAD"], "--ignore-missing", "--max-count=1")

    def branches(self) -> dict[str, str]:
        """Give the commit of each ref, local branches first."""
        shown = "--format=%(refname) %(objectname) %(symref)"
        lines = self._git.text("for-each-ref", shown, "refs/heads", "refs/remotes").split("\n")
        rows = (line.split(" ") for line in lines if line)
        return {name: commit for name, commit, target in rows if not target}

    def _log(self, revisions: Sequence[str], *options: str) -> list[Commit]:
        asked = (*_LOG, *options, "--stdin", "--", *self._pathspecs)
        commits: list[Commit] = []
        words = iter(self._git.text(*asked, given=_lines(revisions)).split("\0"))
        for word in (word.lstrip("\n") for word in words):
            if word.startswith("\x01"):
                id_, committed, committer, authored, rest = word[1:].split("\x01", 4)
                commits.append(Commit(id_, int(committed), committer, int(authored), rest, {}))
            elif word.startswith(":"):
                facts = word.lstrip(":").split()[:-1]
                half = len(facts) // 2
                *old, new = map(version_of, facts[:half], facts[half:])
                commits[-1].changes[next(words)] = Change(tuple(old), new)
        return [commit for commit in commits if commit.changes]

    def commits(self, ids: Sequence[str]) -> list[Commit]:
        """Read those of these commits that git still has, and that change one of the paths."""
        return self._log(ids, "--ignore-missing", "--no-walk") if ids else []

    def pruned(self, ids: Sequence[str]) -> set[str]:
        """Pick the commits that git no longer has."""
        return set(ids).difference(self._rev_list(ids, "--ignore-missing", "--no-walk"))

    def between(self, had: Sequence[str], tips: Sequence[str], since: int = 0) -> list[Commit]:
        """List the commits that `tips` have beyond `had`, newest first."""
        return self._log(_range(had, tips), *_since(since)) if tips else []

    def parents(self, had: Sequence[str], tips: Sequence[str], since: int) -> dict[str, list[str]]:
        """Give the parents of the same commits, whichever paths they change."""
        lines = self._rev_list(_range(had, tips), "--parents", *_since(since))
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def own_line(self, tips: Sequence[str], since: int) -> list[str]:
        """List the commits that did not come by a merge, oldest first."""
        options = ("--first-parent", "--no-merges", "--reverse", "--ignore-missing")
        return self._rev_list(tips, *options, *_since(since))

    def index(self) -> dict[str, Version]:
        entries = self._git.fields("ls-files", "--stage", "-z", "--", *self._pathspecs)
        pairs = (entry.split("\t", 1) for entry in entries)
        return {name: Version(*facts.split()[:2]) for facts, name in pairs}

    def uncommitted(self) -> dict[str, Change]:
        """Give the staged, unstaged and untracked changes."""
        changes: dict[str, Change] = {}
        for entry in self._git.status(self._pathspecs, ignore_submodules="dirty"):
            on_disk = Version(entry.mode, "", os.path.join(self._git.folder, entry.name))
            new = ABSENT if entry.mode == ABSENT.mode else on_disk
            new = entry.staged if entry.states.endswith(".") else new
            changes.setdefault(entry.name, Change((entry.committed,), new))
        return changes


def _lines(revisions: Iterable[str]) -> str:
    return "".join(f"{each}\n" for each in revisions)


def _range(had: Sequence[str], tips: Sequence[str]) -> list[str]:
    return [*tips, *(f"^{commit}" for commit in had)]


def _since(since: int) -> list[str]:
    return [f"--max-age={since}"] if since > 0 else []
