"""Reading commits, versions of files and uncommitted changes, without writing to the repository."""

import os
from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from typing import NamedTuple

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import git

_READ_ONLY = {"GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1"}
_PLAIN_PATHSPECS = {f"GIT_{kind}_PATHSPECS": "0" for kind in ("LITERAL", "GLOB", "NOGLOB", "ICASE")}
_SETTINGS = ("-c", "core.fsmonitor=false", "-c", "log.follow=false")
_LOG = (
    *("log", "--format=%x01%H%x01%ct%x01%ce%x01%at%x01%ae %s", "--no-show-signature", "--no-color"),
    *("--root", "-c", "--raw", "--no-abbrev", "--no-renames", "--no-relative", "-z"),
    *("--full-history", "--topo-order", "--ignore-submodules=none"),
)
_NO_FILE = "000000"


class Version(NamedTuple):
    """Of one file: an object of git's, or else a file on disk."""

    mode: str
    object: str = ""
    on_disk: str = ""


ABSENT = Version(_NO_FILE)


def version_of(mode: str, object_id: str) -> Version:
    return ABSENT if mode == _NO_FILE else Version(mode, object_id)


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
        """A rebase and a cherry-pick keep these."""
        return (self.authored, self.author_and_subject) == (
            other.authored,
            other.author_and_subject,
        )


def read_objects(run: Callable[..., bytes], names: Sequence[str]) -> dict[str, bytes | None]:
    """Read objects with one process. `run` starts git, and a missing object is None."""
    given = os.fsencode("".join(f"{name}\n" for name in names))
    stream = BytesIO(run("cat-file", "--batch=%(objectsize)", given=given))
    return {
        name: stream.read(int(size) + 1)[:-1] if size.isdigit() else None
        for name, size in zip(names, map(bytes.strip, stream), strict=True)
    }


class History:
    """Of the paths that `pathspecs` match. It also sees the objects of the `other` clone."""

    def __init__(
        self, folder: str, pathspecs: Sequence[str], deadline: Deadline, other: str | None = None
    ) -> None:
        self._folder, self._paths, self._deadline = folder, ("--", *pathspecs), deadline
        self._variables = _READ_ONLY | _PLAIN_PATHSPECS
        if other:
            objects = os.path.join(other, "objects").replace("\\", "\\\\").replace('"', '\\"')
            self._variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f'"{objects}"'

    def _git(self, *arguments: str, lines: Iterable[str] = ()) -> str:
        output = git(
            self._folder,
            *_SETTINGS,
            *arguments,
            timeout=self._deadline.remaining(),
            variables=self._variables,
            given=os.fsencode("".join(f"{line}\n" for line in lines)),
        )
        return os.fsdecode(output)

    def head(self) -> list[str]:
        """Empty before the first commit."""
        return self._git("rev-list", "--ignore-missing", "--max-count=1", "HEAD", "--").split()

    def branches(self) -> dict[str, str]:
        """The commit of each ref, local branches first."""
        shown = "--format=%(refname) %(objectname) %(symref)"
        lines = self._git("for-each-ref", shown, "refs/heads", "refs/remotes").split("\n")
        return {
            each[0]: each[1] for each in (line.split(" ") for line in lines if line) if not each[2]
        }

    def _log(self, revisions: Sequence[str], *options: str) -> list[Commit]:
        output = self._git(*_LOG, *options, "--stdin", *self._paths, lines=revisions)
        commits: list[Commit] = []
        words = iter(output.split("\0"))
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
        """Those that git still has, and that change one of the paths."""
        return self._log(ids, "--ignore-missing", "--no-walk") if ids else []

    def pruned(self, ids: Sequence[str]) -> set[str]:
        """Pick the commits that git no longer has."""
        asked = ("rev-list", "--ignore-missing", "--no-walk", "--stdin")
        return set(ids) - set(self._git(*asked, lines=ids).split()) if ids else set()

    def between(self, had: Sequence[str], tips: Sequence[str], since: int = 0) -> list[Commit]:
        """The commits that `tips` have beyond `had`, newest first."""
        return self._log(_range(had, tips), *_since(since)) if tips else []

    def parents(self, had: Sequence[str], tips: Sequence[str], since: int) -> dict[str, list[str]]:
        """Of the same commits, whichever paths they change."""
        lines = self._git(
            "rev-list", "--parents", *_since(since), "--stdin", lines=_range(had, tips)
        )
        return {commit: parents for commit, *parents in map(str.split, lines.splitlines())}

    def own_line(self, tips: Sequence[str], since: int) -> list[str]:
        """The commits that did not come by a merge, oldest first."""
        options = ("--first-parent", "--no-merges", "--reverse", "--ignore-missing", *_since(since))
        return self._git("rev-list", *options, "--stdin", lines=tips).split() if tips else []

    def index(self) -> dict[str, Version]:
        entries = self._git("ls-files", "--stage", "-z", *self._paths).split("\0")[:-1]
        pairs = (entry.split("\t", 1) for entry in entries)
        return {name: Version(*facts.split()[:2]) for facts, name in pairs}

    def uncommitted(self) -> dict[str, Change]:
        """Staged, unstaged and untracked. A rename counts at both ends."""
        options = ("--porcelain=v2", "--untracked-files=all", "--ignore-submodules=dirty", "-z")
        changes = {}
        for entry in self._git("status", *options, "--no-renames", *self._paths).split("\0"):
            if entry.startswith("1 "):
                _, state, _, old_mode, staged_mode, mode, old, staged, name = entry.split(" ", 8)
                is_staged = state[1] == "."
                new = version_of(staged_mode, staged) if is_staged else self._on_disk(name, mode)
                changes[name] = Change((version_of(old_mode, old),), new)
            elif entry.startswith("u "):
                _, _, _, _, old_mode, _, mode, _, old, _, name = entry.split(" ", 10)
                changes[name] = Change((version_of(old_mode, old),), self._on_disk(name, mode))
            elif entry.startswith("? ") and not entry.endswith("/"):  # That is another checkout.
                changes.setdefault(entry[2:], Change((ABSENT,), self._on_disk(entry[2:], "100644")))
        return changes

    def _on_disk(self, name: str, mode: str) -> Version:
        return ABSENT if mode == _NO_FILE else Version(mode, "", os.path.join(self._folder, name))


def _range(had: Sequence[str], tips: Sequence[str]) -> list[str]:
    return [*tips, *(f"^{commit}" for commit in had)]


def _since(since: int) -> list[str]:
    return [f"--max-age={since}"] if since > 0 else []
