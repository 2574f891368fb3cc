"""The saved copies: each version of an agent's work, and what a command was about to discard."""

import time
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.state import bindings, cleanup, copies
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.tables import HOST, Rows, Table
from agent_mail_adapter.work.disk import Content, File

_WORTH_A_CLEANUP = 1 << 20

Fate = Literal["current", "lost", "replaced", "committed"]
"""`current` is its author's latest version of a file that is not clean. `lost` was that, until
somebody else took it away. `replaced` was given up by its own author."""


class Copy(NamedTuple):
    id: int
    repository: str
    """`Repository.identity`, which outlasts a worktree."""
    file: File
    session: str
    agent: str | None
    """The session's name, if it had one by then."""
    at: float
    size: int
    mode: int
    digest: str
    fate: Fate


_SAVED = Table("saved", Copy)


def _rows(local: LocalContext) -> Rows[Copy]:
    return local.state.of(HOST)[_SAVED]


def of_file(local: LocalContext, file: File, **where: object) -> list[Copy]:
    """List a file's copies, newest first."""
    found = _rows(local).all(worktree=file.worktree, path=file.path, **where)
    return sorted(found, key=lambda copy: -copy.at)


def of_project(local: LocalContext, **where: object) -> list[Copy]:
    """List the copies from every checkout on the ledger, newest first."""
    own = {binding.repository for binding in local.paths.sharers}
    found = (copy for copy in _rows(local).all(**where) if copy.repository in own)
    return sorted(found, key=lambda copy: -copy.at)


def with_content(local: LocalContext, digests: Collection[str]) -> list[Copy]:
    """List the copies on this host that have one of these digests."""
    return [copy for copy in _rows(local).all() if copy.digest in digests]


def content(local: LocalContext, digest: str) -> bytes | None:
    return copies.read(local.call.home, digest) if digest else None


def save(
    local: LocalContext, file: File, version: Content, session: str, name: str | None, fate: Fate
) -> None:
    """Save an author's version. One that is `current` replaces its author's earlier one."""
    if version.data is None:
        return
    with transaction(local.state.connection):
        if fate == "current":
            set_fate(local, file, session, "replaced")
        copies.write(local.call.home, version.digest, version.data)
        same = of_file(local, file, session=session, digest=version.digest)
        binding = bindings.find(local.paths.sharers, Repository(file.worktree)) or local.binding
        facts = (session, name, time.time(), len(version.data), version.mode, version.digest, fate)
        id_ = same[0].id if same else None  # SQLite gives a new one its id.
        _rows(local).put(Copy._make((id_, binding.repository, file, *facts)))
        if len(version.data) > _WORTH_A_CLEANUP:
            cleanup.make_due(local.state.connection)


def set_fate(local: LocalContext, file: File, session: str, fate: Fate) -> None:
    """Say what became of an author's current copy."""
    current = of_file(local, file, session=session, fate="current")
    _rows(local).put_all(copy._replace(fate=fate) for copy in current)


def mark_lost(local: LocalContext, chosen: Iterable[Copy]) -> None:
    """Keep these copies for as long as any that somebody else took away."""
    _rows(local).put_all(copy._replace(fate="lost") for copy in chosen if copy.fate != "current")


def move(local: LocalContext, old: File, new: File) -> None:
    """List a renamed file's current copies under its new name too."""
    for copy in of_file(local, old, fate="current"):
        renamed = Copy._make((None, *copy[1:]))._replace(file=new)
        _rows(local).put_all([copy._replace(fate="replaced"), renamed])


def set_mode(local: LocalContext, file: File, version: Content) -> None:
    """Have the current copies of this version follow a `chmod`."""
    same = of_file(local, file, digest=version.digest, fate="current")
    _rows(local).put_all(
        each._replace(mode=version.mode) for each in same if each.mode != version.mode
    )


def forget(local: LocalContext, chosen: Iterable[Copy]) -> None:
    """Remove copies for good. Their content goes unless another copy has it too."""
    with transaction(local.state.connection, durable=True):
        for copy in chosen:
            _rows(local).delete(id=copy.id)
        copies.remove_unused(local.state.connection, local.call.home)
