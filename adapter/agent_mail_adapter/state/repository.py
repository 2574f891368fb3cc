"""Which repository a folder is, read from git's own files: starting git would cost every call."""

import os
from collections.abc import Collection, Mapping
from functools import cached_property

# Git sets these for a hook or an alias, and they outrank the folder that git is run in.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
)


def file_text(path: str) -> str:
    """Read a small file of git's kind, without its last line end."""
    with open(path, "rb") as file:
        return os.fsdecode(file.read()).rstrip("\r\n")


def git(
    folder: str,
    *arguments: str,
    timeout: float,
    index: str | None = None,
    variables: Mapping[str, str] | None = None,
    given: bytes = b"",
    fine: Collection[int] = (0,),
) -> bytes:
    """Run git on the repository of `folder`, whichever one the environment names.

    An exit status that is not `fine` is an `OSError` with git's words.
    """
    import subprocess

    env = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    env |= variables or {}
    if index:
        env["GIT_INDEX_FILE"] = index
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=given,
            capture_output=True,
            env=env,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError("git timed out") from None
    if done.returncode not in fine:
        raise OSError(
            os.fsdecode(done.stderr).strip() or f"git ended with status {done.returncode}"
        )
    return done.stdout


class Repository:
    """The checkout that holds `path`. A folder outside git is a repository of its own."""

    def __init__(self, path: str) -> None:
        self.path = os.path.realpath(path)
        self.top = self.path
        self.git_dir: str | None = None
        self.common_dir: str | None = None
        folder = self.path
        while (git_dir := self._git_dir(folder)) is None and os.path.dirname(folder) != folder:
            folder = os.path.dirname(folder)
        if git_dir is not None:
            is_real = git_dir == os.path.join(folder, ".git") and not os.path.islink(git_dir)
            self.top, self.git_dir = folder, git_dir if is_real else os.path.realpath(git_dir)
            self.common_dir = self.git_dir
            if os.path.isfile(pointer := os.path.join(git_dir, "commondir")):
                self.common_dir = os.path.realpath(os.path.join(git_dir, file_text(pointer)))

    @staticmethod
    def _git_dir(folder: str) -> str | None:
        entry = os.path.join(folder, ".git")
        if os.path.isfile(entry):
            return os.path.join(folder, file_text(entry).removeprefix("gitdir: "))
        return entry if os.path.isfile(os.path.join(entry, "HEAD")) else None

    @cached_property
    def identity(self) -> str:
        """A path that is the same for every worktree and spelling, and for no other repository."""
        if self.common_dir is None:
            return self.top
        parent, name = os.path.split(self.common_dir)
        return parent if name == ".git" else self.common_dir

    @cached_property
    def main(self) -> str:
        """The main worktree; for a bare repository or a submodule, the checkout in hand."""
        return self.top if self.identity == self.common_dir else self.identity

    def worktrees(self) -> list[str]:
        tops = [self.top, self.main]
        linked = os.path.join(self.common_dir or "", "worktrees")
        if self.common_dir and os.path.isdir(linked):
            for entry in os.scandir(linked):
                pointer = os.path.join(entry.path, "gitdir")
                if os.path.isfile(pointer):
                    top = os.path.dirname(os.path.join(entry.path, file_text(pointer)))
                    tops.append(os.path.realpath(top))
        return list(dict.fromkeys(tops))

    def config_with(self, word: str) -> tuple[str, ...]:
        """Give git's arguments for reading its own settings, or none if they lack the word."""
        if self.common_dir is None:
            return ()
        config = os.path.join(self.common_dir, "config")
        text = file_text(config).lower() if os.access(config, os.R_OK) else ""
        if word not in text and "[include" not in text:
            return ()
        # By name, as git passes over the file in silence when it distrusts the folder's owner.
        return ("config", "--file", config, "--includes")

    def ignores_case(self, timeout: float) -> bool:
        if not (source := self.config_with("ignorecase")):
            return False
        query = ("--type=bool", "--default=false", "core.ignorecase")
        return git(self.top, *source, *query, timeout=timeout).strip() == b"true"


def same_folder(one: str, other: str) -> bool:
    """Tell whether two paths name one folder, also where letter case is ignored."""
    try:
        return one == other or os.path.samefile(one, other)
    except (OSError, ValueError):
        return False
