"""Lists the files that a commit or a push changes. A rename counts at both ends."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state.repository import Repository, git, same_folder

_NAMES = ("--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none", "-z")
# With -c a merge lists only what differs from every parent: what the merger wrote.
_LOG = ("log", "--format=", "--no-show-signature", "--root", "-c", *_NAMES)


def _index(top: str) -> str | None:
    """Find the index that the environment names, as under `commit --all`, if it is this one's."""
    if not (named := os.environ.get("GIT_INDEX_FILE")):
        return None
    here = Repository(os.getcwd())
    index = os.path.join(here.top, named)
    owner: str | None = os.path.dirname(index)
    if not os.path.isfile(os.path.join(os.path.dirname(index), "HEAD")):
        owner = os.environ.get("GIT_DIR") or here.git_dir
    return index if owner and same_folder(owner, Repository(top).git_dir or top) else None


class Changes:
    def __init__(self, top: str, deadline: Deadline) -> None:
        self._top = top
        self._deadline = deadline

    def _git(self, *arguments: str, index: str | None = None) -> str:
        timeout = self._deadline.remaining()
        return os.fsdecode(git(self._top, *arguments, timeout=timeout, index=index))

    def _names(self, *arguments: str, index: str | None = None) -> set[str]:
        return set(self._git(*arguments, index=index).split("\0")) - {""}

    def _between(self, one: str, other: str) -> set[str]:
        return self._names("diff", *_NAMES, one, other, "--")

    def _changed_since_parting(self, side: str, other: str) -> set[str]:
        ends = self._git("rev-parse", f"{other}...{side}").split()
        if bases := [end[1:] for end in ends if end.startswith("^")]:
            return set.intersection(*(self._between(base, side) for base in bases))
        return self._names("ls-tree", "-r", "--name-only", "-z", side)

    def _merged(self, parents: Sequence[str], differing: Callable[[str], set[str]]) -> set[str]:
        """List what the merger wrote, and each change of one side that the merge drops."""
        differences = {parent: differing(parent) for parent in parents}
        files = set.intersection(*differences.values())
        for side, dropped in differences.items():
            for other in differences.keys() - {side}:
                dropped = dropped and dropped & self._changed_since_parting(side, other)
            files |= dropped
        return files

    def staged(self) -> set[str]:
        found = self._git("rev-parse", "--git-path", "MERGE_HEAD").rstrip("\n")
        differing = partial(self._names, "diff", "--cached", *_NAMES, index=_index(self._top))
        if not os.path.isfile(heads := os.path.join(self._top, found)):
            return differing()
        with open(heads, encoding="ascii") as file:
            parents = ["HEAD", *file.read().split()]
        return self._merged(parents, lambda parent: differing(parent, "--"))

    def _gained(self, new: str, had: Sequence[str]) -> set[str]:
        commits = (new, "--not", *had, "--")
        files = self._names(*_LOG, *commits)
        # A history that is new from its root already counts whatever its merges drop.
        if "\n-" in self._git("rev-list", "--boundary", *commits):
            for line in self._git("rev-list", "--merges", "--parents", *commits).splitlines():
                merge, *parents = line.split()
                files |= self._merged(parents, partial(self._between, merge))
        return files

    def _lost(self, old: str, kept: Sequence[str]) -> set[str]:
        if not self._git("rev-list", "--ignore-missing", "--max-count=1", old, "--"):
            raise refused(
                "not_fetched",
                f"The remote has the commit {old[:12]}, which this clone lacks, so what the push "
                "would erase is unknown; fetch the ref that you are pushing to, and push again.",
            )
        return self._names(*_LOG, old, "--not", *kept, "--")

    def _named(self, remote: str | None) -> str | None:
        return remote if remote in self._git("remote").splitlines() else None

    def _main_branch(self, remote: str) -> list[str]:
        """List at most one ref. Git knows a remote's HEAD only after a clone or `set-head`."""
        refs = [f"refs/remotes/{remote}/{name}" for name in ("HEAD", "main", "master")]
        present = self._git("for-each-ref", "--format=%(refname)", *refs).splitlines()
        return [ref for ref in refs if ref in present][:1]

    def pushed(self, remote: str | None, updates: Iterable[tuple[str, str | None]]) -> set[str]:
        """List the files of each commit that a ref gains or loses.

        A new ref gains only what the remote lacks. No ref gains what is on the remote's main
        branch, or a branch could not be brought up to date.
        """
        remote = self._named(remote)
        published = f"--remotes={remote}" if remote else "--remotes"
        main = self._main_branch(remote) if remote else []
        files: set[str] = set()
        for new, old in updates:
            if old:
                files |= self._lost(old, [new])
            files |= self._gained(new, [old, *main] if old else [published])
        return files

    def deleted(self, remote: str | None, ref: str, old: str) -> set[str]:
        """List the files of each commit that only this branch has. A tag holds nobody's work."""
        if not ref.startswith("refs/heads/"):
            return set()
        name, remote = ref.removeprefix("refs/heads/"), self._named(remote)
        others = [f"--exclude={remote or '*'}/{branch}" for branch in (name, "HEAD")]
        return self._lost(old, [*others, f"--remotes={remote or '*'}"])

    def on_remote(self, remote: str, ref: str) -> str | None:
        """Ask the remote itself where the ref is now."""
        lines = (line.split() for line in self._git("ls-remote", "--", remote, ref).splitlines())
        return next((commit for commit, name in lines if name == ref), None)

    def forget_repository(self) -> None:
        """Unset the variables that git gives a hook, or `am` would commit its archive here."""
        for variable in self._git("rev-parse", "--local-env-vars").split():
            os.environ.pop(variable, None)
