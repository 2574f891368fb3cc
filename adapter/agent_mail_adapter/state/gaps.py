"""Checkouts that a person has reason to think protected, and in which the hooks cannot act."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from agent_mail_adapter.state import setups
from agent_mail_adapter.state.repository import Repository, file_text, same_folder
from agent_mail_adapter.state.setups import Setup


class Gap(NamedTuple):
    top: str
    cause: str
    remedy: str


def around(home: str, folder: str) -> Gap | None:
    """Find why the checkout around a folder is unprotected, though its repository was set up."""
    with suppress(OSError, ValueError):
        chosen, repository = setups.load(home), Repository(folder)
        return _jj_workspace(chosen, repository) or _lost_set_up(home, chosen, repository)
    return None


def _jj_workspace(chosen: Sequence[Setup], repository: Repository) -> Gap | None:
    top = repository.path
    while not os.path.exists(store := os.path.join(top, ".jj", "repo")):
        if top == os.path.dirname(top) or (repository.git_dir and top == repository.top):
            return None
        top = os.path.dirname(top)
    if repository.git_dir and top == repository.top:
        return None
    if os.path.isfile(store):
        store = os.path.join(top, ".jj", file_text(store))
    git_dir = os.path.join(store, "store", file_text(os.path.join(store, "store", "git_target")))
    if not (found := setups.around(chosen, git_dir)):
        return None
    cause = f"{top} is a jj workspace of {found[1]}, and the hooks act only in git's worktrees."
    return Gap(top, cause, "Work in a checkout from `git worktree add`.")


def _lost_set_up(home: str, chosen: Sequence[Setup], repository: Repository) -> Gap | None:
    def is_set_up(identity: str) -> bool:
        return any(same_folder(setup.repository, identity) for setup in chosen)

    if not repository.common_dir or is_set_up(repository.identity):
        return None
    top, mark = repository.top, setups.mark_of(home, repository.identity)
    earlier = file_text(mark)
    remedy = f"Run `ama-admin setup` there, or delete {mark} to do without."
    if not is_set_up(earlier):
        return Gap(top, f"{top} was set up, but the state folder {home} has lost that.", remedy)
    if os.path.exists(setups.mark_of(home, earlier)):
        return Gap(top, f"{top} is a copy of {earlier}, and only that is set up.", remedy)
    terms = f"--project {shlex.quote(repository.main)} --moved-from {shlex.quote(earlier)}"
    remedy = f"Run `ama-admin rebind {terms}`."
    return Gap(top, f"{top} was set up as {earlier}, and has moved.", remedy)
