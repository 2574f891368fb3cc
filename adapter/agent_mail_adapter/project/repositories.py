"""How repositories are related: as a project and its submodules, or as clones of one.

A submodule has hooks of its own, while its files are reserved in the project around it. Clones
have the same files under the same names.
"""

import os
import re
from collections.abc import Iterator

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import Repository, git

GIT_SECONDS = 10.0


def _submodules(top: str) -> list[str]:
    """List the submodules that are checked out."""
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
    """Yield each worktree, and each submodule in one, at any depth."""
    tops = list(filter(os.path.isdir, repository.worktrees()))
    while tops:
        yield Repository(top := tops.pop(0))
        tops += _submodules(top)


def _place(repository: Repository) -> str:
    """Find where a submodule is checked out, also when asked from a linked worktree of it."""
    common = repository.common_dir
    if common is None or common == repository.git_dir:
        return repository.top
    query = ("config", "--file", os.path.join(common, "config"), "--default=", "core.worktree")
    named = os.fsdecode(git(repository.top, *query, timeout=GIT_SECONDS)).rstrip("\n")
    return os.path.realpath(os.path.join(common, named)) if named else repository.main


def superprojects(repository: Repository) -> dict[str, str]:
    """Give the top of each project around a submodule, with the submodule's folder in it."""
    found = {}
    inner = place = _place(repository)
    while inner in _submodules(outer := Repository(os.path.dirname(inner)).top):
        found[outer] = os.path.relpath(place, outer).replace(os.sep, "/") + "/"
        inner = outer
    return found


def _lines(checkout: str, deadline: Deadline, *arguments: str) -> list[str]:
    try:
        return os.fsdecode(git(checkout, *arguments, timeout=deadline.remaining())).splitlines()
    except TimeoutError:
        raise
    except OSError:  # It has no remote, or no commit.
        return []


def origins(checkout: str, deadline: Deadline) -> set[str]:
    """List where a repository is and where it fetches from, whichever way each is spelled."""
    repository = Repository(checkout)
    places = {repository.identity}
    if not (source := repository.config_with("[remote")):
        return places
    for line in _lines(checkout, deadline, *source, "--get-regexp", r"^remote\..*\.url$"):
        url = line.partition(" ")[2].removeprefix("file://")
        if os.path.isdir(folder := os.path.join(checkout, url)):
            is_bare = os.path.isfile(os.path.join(folder, "HEAD"))
            real = os.path.realpath(folder)
            places.add(real.removesuffix(f"{os.sep}.git") if is_bare else Repository(real).identity)
        else:
            bare = re.sub(r"^(\w+://)?([^@/]*@)?|(\.git)?/*$", "", url.lower())
            places.add(re.sub(r":(\d+/)?", "/", bare, count=1))
    return places


def share_a_remote(one: str, other: str, deadline: Deadline) -> bool:
    return not origins(one, deadline).isdisjoint(origins(other, deadline))


def share_a_first_commit(one: str, other: str, deadline: Deadline) -> bool:
    asked = ("rev-list", "--max-parents=0", "HEAD")
    return not set(_lines(one, deadline, *asked)).isdisjoint(_lines(other, deadline, *asked))
