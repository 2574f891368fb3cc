"""Finds the repository's other ledgers, whose reservations count as much as the bound one's.

A plain client makes one whenever it names a worktree, a symlink, or a folder in or around the
repository as its project.
"""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Backend, Reservation, slug_of
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.state import ledger_notes
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.repository import Repository, same_folder
from agent_mail_adapter.state.tables import State

_KEYS = Cached("project keys by slug", dict[str, str])


class Spelling(NamedTuple):
    """A project key whose ledger can have reservations on a repository's files."""

    key: str
    folder: str = ""
    """Where in the repository its patterns start."""
    prefix: str = ""
    """What its patterns start with, on a ledger that several repositories share."""
    is_own: bool = True
    """False for a folder around the repository, or another repository inside it."""


def keys(backend: Backend, binding: Binding, state: State, likely: Sequence[str]) -> set[str]:
    """List the server's project keys. If the archive is seen, only a new one costs a request."""
    slugs = archive.slugs(binding.storage_root)
    learned = state.of(f"root {binding.storage_root}")
    known = {slug: key for slug, key in (learned.cached(_KEYS) or {}).items() if slug in slugs}
    if binding.slug in slugs and slugs - {binding.slug} <= known.keys():
        return set(known.values())
    known |= {project.slug: project.key for project in backend.projects()}
    is_listed = binding.slug in slugs or binding.slug in known
    asked = {slug: slug for slug in slugs} | ({} if is_listed else {slug_of(k): k for k in likely})
    hidden = archive.unlisted(backend, asked, {*known, binding.slug})
    known |= {slug: project.key for slug, project in hidden.items()}
    learned.cache(_KEYS, {slug: key for slug, key in known.items() if slug in slugs})
    return set(known.values())


def _lies_in(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip(os.sep) + os.sep)


def spellings(
    repository: Repository, backend: Backend, binding: Binding, state: State
) -> Iterator[Spelling]:
    """Yield each ledger that the server has for this repository."""
    tops = repository.worktrees()
    noted = ledger_notes.read(repository, binding.storage_root)
    for key in sorted(keys(backend, binding, state, [*tops, *noted])):
        if key in noted:
            yield Spelling(key, prefix=noted[key])
        elif os.path.isabs(key) and os.path.isdir(key):
            found = Repository(key)
            if same_folder(found.identity, repository.identity):
                folder = os.path.relpath(found.path, found.top).replace(os.sep, "/")
                yield Spelling(key, "" if folder == "." else folder)
            elif around := [top for top in tops if _lies_in(found.path, top)]:
                folder = os.path.relpath(found.path, max(around, key=len)).replace(os.sep, "/")
                yield Spelling(key, folder, is_own=False)
            elif any(_lies_in(top, found.path) for top in tops):
                yield Spelling(key, is_own=False)


def _members(context: ServerContext) -> list[tuple[Repository, Binding]]:
    sharing = [other for other in context.paths.sharers if other != context.binding]
    present = [(Repository(b.checkout), b) for b in sharing if os.path.isdir(b.checkout)]
    return [(context.repository, context.binding), *present]


def places(context: ServerContext) -> list[str]:
    """List the worktrees. While they stay, only a new reservation can bring in another ledger."""
    return sorted(top for repository, _ in _members(context) for top in repository.worktrees())


def of(context: ServerContext) -> dict[Spelling, str]:
    """List each other ledger, with the prefix that its repository has on the bound one."""
    return {
        spelling: binding.prefix or ""
        for repository, binding in _members(context)
        for spelling in spellings(repository, context.backend, binding, context.state)
        if slug_of(spelling.key) != context.binding.slug
    }


def _translated(pattern: str, spelling: Spelling, own_prefix: str) -> str | None:
    """Spell a pattern as the bound ledger would, unless it is about another repository."""
    from agent_mail_adapter.patterns.escapes import escaped

    pattern = pattern.strip().removeprefix(spelling.key.rstrip("/") + "/").removeprefix("./")
    if os.path.isabs(pattern):
        # To a server a leading slash is the top of its project, unless the path is a real one.
        first, slash, _ = pattern.lstrip("/").partition("/")
        is_anchored = not slash or os.path.lexists(os.path.join(spelling.key, first))
        if not is_anchored and os.path.isdir(f"/{first}"):
            return pattern
        pattern = pattern.lstrip("/")
    if not (spelling.is_own or spelling.folder):
        return posixpath.join(os.path.realpath(spelling.key), pattern)
    if spelling.prefix and f"{pattern}/".startswith(f"{spelling.prefix}/"):
        pattern = pattern[len(spelling.prefix) + 1 :] or "**"
    elif spelling.prefix and not re.match(r"[^/]*[*?\[{]", pattern):
        return None
    return posixpath.join(own_prefix, escaped(spelling.folder), pattern)


def reservations(context: ServerContext) -> list[Reservation]:
    """List their reservations. A holder is `NAME@KEY`, so none is taken for one of this ledger."""
    found = []
    for spelling, own_prefix in of(context).items():
        key = spelling.key
        binding = context.binding._replace(project_key=key, slug=slug_of(key), fingerprint="")
        backend = context.backend.at(binding, context.state.of(f"ledger {key}"))
        for reservation in backend.reservations():
            if (path := _translated(reservation.path, spelling, own_prefix)) is not None:
                found.append(reservation._replace(path=path, agent=f"{reservation.agent}@{key}"))
    return found
