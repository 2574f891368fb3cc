"""Submodules have hooks of their own, while their files are reserved in the project around them."""

import os
from collections.abc import Iterator

from agent_mail_adapter.state.repository import Repository, git

GIT_SECONDS = 10.0


def _submodules(top: str) -> list[str]:
    """Those that are checked out."""
    listing = os.path.join(top, ".gitmodules")
    if not os.path.isfile(listing):
        return []
    output = git(top, "config", "--file", listing, "--list", "-z", timeout=GIT_SECONDS)
    entries = (entry.partition("\n") for entry in os.fsdecode(output).split("\0"))
    folders = (os.path.join(top, path) for key, _, path in entries if key.endswith(".path"))
    return [
        folder
        for folder in map(os.path.realpath, folders)
        if folder.startswith(top + os.sep) and os.path.exists(os.path.join(folder, ".git"))
    ]


def checkouts(repository: Repository) -> Iterator[Repository]:
    """Each worktree, and each submodule in one, at any depth."""
    tops = list(filter(os.path.isdir, repository.worktrees()))
    while tops:
        yield Repository(top := tops.pop(0))
        tops += _submodules(top)


def _place(repository: Repository) -> str:
    """Where a submodule is checked out, also when asked from a linked worktree of it."""
    common = repository.common_dir
    if common is None or common == repository.git_dir:
        return repository.top
    query = ("config", "--file", os.path.join(common, "config"), "--default=", "core.worktree")
    named = os.fsdecode(git(repository.top, *query, timeout=GIT_SECONDS)).rstrip("\n")
    return os.path.realpath(os.path.join(common, named)) if named else repository.main


def superprojects(repository: Repository) -> dict[str, str]:
    """The top of each project around a submodule, and what its files' names start with there."""
    found = {}
    inner = place = _place(repository)
    while inner in _submodules(outer := Repository(os.path.dirname(inner)).top):
        found[outer] = os.path.relpath(place, outer).replace(os.sep, "/") + "/"
        inner = outer
    return found
