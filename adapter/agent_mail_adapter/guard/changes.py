"""The files that a commit or a push changes. A rename counts at both ends."""

import os
from collections.abc import Iterable

from agent_mail_adapter.model.clock import Deadline
from agent_mail_adapter.state.repository import git

_NAMES = ("--name-only", "--no-renames", "--no-relative", "--ignore-submodules=none", "-z")
# With -c a merge lists only what differs from every parent: what the merger wrote.
_LOG = ("log", "--format=", "--no-show-signature", "--root", "-c", "--ignore-missing", *_NAMES)


class Changes:
    def __init__(self, top: str, deadline: Deadline) -> None:
        self._top = top
        self._deadline = deadline

    def _git(self, *arguments: str) -> str:
        return os.fsdecode(git(self._top, *arguments, timeout=self._deadline.remaining()))

    def _names(self, *arguments: str) -> set[str]:
        return set(self._git(*arguments).split("\0")) - {""}

    def staged(self) -> set[str]:
        """In a merge, a file taken as it is from either side is not the committer's change."""
        files = self._names("diff", "--cached", *_NAMES)
        heads = self._git("rev-parse", "--git-path", "MERGE_HEAD").rstrip("\n")
        if os.path.isfile(heads := os.path.join(self._top, heads)):
            with open(heads, encoding="ascii") as file:
                for head in file.read().split():
                    files &= self._names("diff", "--cached", *_NAMES, head, "--")
        return files

    def _main_branch(self, remote: str) -> list[str]:
        """At most one ref. Git knows a remote's HEAD only after a clone or `remote set-head`."""
        refs = [f"refs/remotes/{remote}/{name}" for name in ("HEAD", "main", "master")]
        present = self._git("for-each-ref", "--format=%(refname)", *refs).splitlines()
        return [ref for ref in refs if ref in present][:1]

    def pushed(self, remote: str | None, updates: Iterable[tuple[str, str | None]]) -> set[str]:
        """Over each commit that a ref gains or loses.

        A new ref gains only what the remote lacks. No ref gains what is on the remote's main
        branch, or a branch could not be brought up to date.
        """
        is_named = remote in self._git("remote").splitlines()
        published = f"--remotes={remote}" if is_named else "--remotes"
        main = self._main_branch(remote) if remote and is_named else []
        files: set[str] = set()
        for new, old in updates:
            self._git("cat-file", "-e", new)  # Only `old` may be missing here.
            files |= self._names(*_LOG, new, "--not", *([old, *main] if old else [published]), "--")
            if old:
                files |= self._names(*_LOG, old, "--not", new, "--")
        return files

    def forget_repository(self) -> None:
        """Git points a hook at its index, and `am` must not write its own archive there."""
        for variable in self._git("rev-parse", "--local-env-vars").split():
            os.environ.pop(variable, None)
