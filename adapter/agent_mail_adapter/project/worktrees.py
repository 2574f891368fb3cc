"""Which checkout of the ledger a file lies in, and which agent writes there."""

import os
import stat
from typing import NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.tables import Table


class _Writer(NamedTuple):
    top: str
    agent: str
    stamp: list[int]


_WRITERS = Table("worktree_writers", _Writer)


def checkout_of(local: LocalContext, folder: str) -> str | None:
    """Find the top of the innermost worktree around `folder` that uses the call's ledger.

    A submodule, or any other repository that is not on the ledger, is part of the one around it.
    """
    while True:
        repository = Repository(folder)
        if bindings.find(local.paths.sharers, repository):
            return repository.top
        folder = os.path.dirname(repository.top)
        if folder == repository.top:
            return None


def named_worktree(local: LocalContext, folder: str) -> str:
    """Give the real path of a folder that the caller named as a worktree, or raise `invalid`."""
    real = os.path.realpath(folder)
    if not os.path.isdir(real):
        raise invalid("worktree", f"{folder} is not a folder")
    top = checkout_of(local, real)
    if top is None:
        raise invalid("worktree", f"{folder} is not a worktree of this project")
    if top != real:
        raise invalid("worktree", f"{folder} lies inside the worktree {top}; name that folder")
    return top


def record_writer(local: LocalContext, top: str, agent: str) -> str | None:
    """Record who writes in the worktree, and return whom that replaces."""
    before = _recorded(local, top)
    local.state[_WRITERS].put(_Writer(top, agent, _stamp(top)))
    return before if before != agent else None


def writer_in(context: ServerContext, top: str) -> str | None:
    """Find the agent that `register --worktree` recorded for the worktree with this real path.

    A record lapses when the worktree is made anew, when the server no longer has the agent, and
    when the agent has been idle for longer than any reservation lasts: the writer is then someone
    else.
    """
    name = _recorded(context, top)
    profile = context.roster().agent(name) if name else None
    if profile is None:
        return None
    idle = context.backend.now() - profile.active
    return None if idle > DAY and context.backend.times_are_sound() else profile.name


def writers(local: LocalContext) -> list[tuple[str, str]]:
    """List each recorded writer with its worktree."""
    there = (writer for writer in local.state[_WRITERS].all() if os.path.isdir(writer.top))
    return [(writer.agent, writer.top) for writer in there if writer.stamp == _stamp(writer.top)]


def workplace_of(local: LocalContext, agent: str | None) -> Repository:
    """Find where an agent works. One that names the main checkout may be recorded for another."""
    if agent and local.repository.top == local.repository.main:
        own = [Repository(top) for name, top in writers(local) if same_name(name, agent)]
        if len(own) == 1 and own[0].identity == local.repository.identity:
            return own[0]
    return local.repository


def _recorded(local: LocalContext, top: str) -> str | None:
    writer = local.state[_WRITERS].get(top=top)
    return writer.agent if writer and writer.stamp == _stamp(top) else None


def _stamp(top: str) -> list[int]:
    """Give what differs for a new worktree at the same path: git writes `.git` only once."""
    entry = os.path.join(top, ".git")
    found = os.stat(entry if os.path.exists(entry) else top)
    return [found.st_ino, found.st_mtime_ns if stat.S_ISREG(found.st_mode) else 0]
