"""Whether two repositories are clones of one, and so have the same files under the same names."""

import os
import re

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state.repository import Repository, git


def _lines(checkout: str, deadline: Deadline, *arguments: str) -> list[str]:
    try:
        return os.fsdecode(git(checkout, *arguments, timeout=deadline.remaining())).splitlines()
    except TimeoutError:
        raise
    except OSError:  # It has no remote, or no commit.
        return []


def _places(checkout: str, deadline: Deadline) -> set[str]:
    """Where it is and where it fetches from, whichever way each is spelled."""
    places = {Repository(checkout).identity}
    for line in _lines(checkout, deadline, "config", "--get-regexp", r"^remote\..*\.url$"):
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
    return not _places(one, deadline).isdisjoint(_places(other, deadline))


def share_a_first_commit(one: str, other: str, deadline: Deadline) -> bool:
    firsts = (
        _lines(each, deadline, "rev-list", "--max-parents=0", "HEAD") for each in (one, other)
    )
    return bool(set(next(firsts)) & set(next(firsts)))
