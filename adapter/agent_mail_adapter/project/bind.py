"""Binds a repository: freezes one root, one mode and one ledger for a repository."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Literal

from agent_mail_adapter.backends.connect import already_owned, open_backend, require_one_mode
from agent_mail_adapter.backends.protocol import Backend, Project, slug_of
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import clones, local_servers, repositories
from agent_mail_adapter.project.other_ledgers import spellings
from agent_mail_adapter.state import bindings, journal, ledger_notes, unfinished
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.repository import Repository, same_folder
from agent_mail_adapter.state.tables import HOST, State

# Options that a second `bind` may leave out, but not change.
_FROZEN = (
    *("project_key", "database", "prefix", "idle_seconds"),
    *("token_env", "token_file", "allow_plain_token", "ca_file"),
)


def bind(call: Call, repository: Repository, wanted: Binding, *, can_ask: bool) -> Verdict:
    """Bind the repository as wanted, or confirm that it is bound so.

    With `can_ask`, a person is there to say whose a ledger is, where nothing shows it.
    """
    with bindings.editing(call.home, call.deadline) as bound:
        existing = bindings.find(bound, repository)
        if existing and not same_folder(existing.storage_root, wanted.storage_root):
            raise _already_bound(existing, "storage_root")
        check_ownership(wanted, bound)
        if existing:
            return _unchanged(local_context_of(call, repository), wanted)
        binding, ledger, project = establish(call, wanted, bound, can_ask=can_ask)
        bound.append(binding)
    if wanted.project_key and ledger == "created":
        _keep_apart(local_context_of(call, repository), wanted.project_key)
    call.binding = binding
    if binding.am and ledger == "created":
        return ok(
            f"Bound: `am` will make the ledger {binding.project_key} when the first agent "
            "registers.",
            code="ledger_awaited",
            binding=binding.info(),
        )
    members = listed((agent.name for agent in project.agents), 10) or "no agents yet"
    return ok(
        f"Bound: {ledger} the ledger {binding.project_key}, which has {members}.",
        code=ledger,
        binding=binding.info(ledger),
        agents=receipt_parts.agents(project.agents),
    )


def _already_bound(existing: Binding, field: str) -> Verdict:
    return refused(
        "already_bound",
        f"This project is bound with another {field}; only `ama-admin rebind` changes that.",
        binding=existing.info(),
    )


def check_ownership(wanted: Binding, others: Sequence[Binding]) -> None:
    """Refuse a second owner for a storage root, and a second root for a server."""
    for other in others:
        same_root = same_folder(other.storage_root, wanted.storage_root)
        same_url = (other.url or "").rstrip("/") == (wanted.url or "").rstrip("/")
        if same_root and not (same_url and other.am == wanted.am):
            raise already_owned(wanted, other)
        if not same_root and wanted.url and same_url:
            raise refused(
                "wrong_root", f"{wanted.url} is already bound with the root {other.storage_root}."
            )


def _unchanged(local: LocalContext, wanted: Binding) -> Verdict:
    existing = local.binding
    for field in _FROZEN:
        if getattr(wanted, field) and getattr(wanted, field) != getattr(existing, field):
            raise _already_bound(existing, field)
    agents = enter(local).roster().agents
    _note_in_git_folder(existing)
    if wanted.project_key:
        _keep_apart(local, wanted.project_key)
    is_unmade = local_servers.is_unmade(local)
    return ok(
        f"Already bound to the ledger {existing.project_key}, which "
        f"{'awaits its first agent' if is_unmade else 'still answers'}.",
        code="already_bound",
        binding=existing.info(None if is_unmade else "joined"),
        agents=receipt_parts.agents(agents),
    )


def establish(
    call: Call, wanted: Binding, others: Sequence[Binding], *, can_ask: bool = False
) -> tuple[Binding, Literal["created", "joined"], Project]:
    """Find or create the ledger on the server, and complete the binding from what it shows.

    Through `am`, a ledger that is "created" is only made by the first registration.
    """
    unfinished.require_none(wanted.storage_root)
    server = local_servers.listener(wanted.url) if wanted.url else None
    if server and server.storage_root and not same_folder(server.storage_root, wanted.storage_root):
        raise refused(
            "wrong_root", f"The server (pid {server.pid}) runs on the root {server.storage_root}."
        )
    if not wanted.url:
        wanted = wanted._replace(database=local_servers.database(wanted, others))
    repository, state = Repository(wanted.checkout), call.state(HOST)
    with closing(open_backend(wanted, call.deadline, state, others)) as backend:
        if wanted.url:
            wanted = wanted._replace(database=_database_of_server(call, backend, wanted, server))
            require_one_mode(wanted, others)
        elif os.access(wanted.am or "", os.X_OK):
            os.makedirs(wanted.storage_root, exist_ok=True)
        key = wanted.project_key or _own_ledger(call, repository, backend, wanted, state)
        project = backend.project(key)
        if not wanted.project_key and not (project and _was_bound_here(repository, key)):
            found = clones.candidates(call, repository, backend, others)
            found = [each for each in found if not project or each.key == key]
            _stop_for_clones(call, repository, backend, found, can_ask=can_ask)
        if project and project.key != key:
            raise _slug_taken(call, key, project.key)
        _check_sharing(call, wanted._replace(project_key=key), others)
        ledger: Literal["created", "joined"] = "joined" if project else "created"
        if not wanted.url:
            project = local_servers.ledger_for_am(
                call, wanted._replace(project_key=key), project, others
            )
        project = project or _create(call, backend, wanted, key)
        if project.key != key:
            raise _slug_taken(call, key, project.key)
        if wanted.url or ledger == "joined":
            _check_archive(call, backend, wanted.storage_root, project.slug)
    siblings = (b for b in others if (b.project_key, b.fingerprint) == (key, project.fingerprint))
    mailbox = next((b.mailbox for b in siblings), None)
    binding = wanted._replace(
        project_key=key,
        slug=project.slug,
        fingerprint=project.fingerprint,
        mailbox=mailbox or journal.digest(f"{key}\n{project.fingerprint}")[7:23],
    )
    _note_in_git_folder(binding)
    return binding, ledger, project


def _own_ledger(
    call: Call, repository: Repository, backend: Backend, wanted: Binding, state: State
) -> str:
    """Find the key of the ledger that the repository has on the server, or else would get."""
    left = ledger_notes.history(repository).apart
    found = [
        each
        for each in spellings(repository, backend, wanted, state)
        if each.is_own and not each.folder and each.key not in left
    ]
    if len(found) > 1:
        keys = listed((each.key for each in found), 20)
        raise refused(
            "several_ledgers",
            f"This repository has several ledgers on the server: {keys}; choose one with "
            f"{call.named('project_key')}.",
        )
    if found and found[0].prefix:
        raise refused(
            "ledger_in_use",
            f"This repository is on a shared ledger; bind it with {call.named('project_key')} "
            f"{found[0].key} {call.named('prefix')} {found[0].prefix}.",
        )
    return found[0].key if found else repository.main


def _stop_for_clones(
    call: Call,
    repository: Repository,
    backend: Backend,
    found: Sequence[clones.Candidate],
    *,
    can_ask: bool,
) -> None:
    """Refuse while a ledger may be a clone's. A script is stopped only by a sign of that."""
    asked = [each for each in found if can_ask or each.sign != "not seen here"]
    if doubts := [each for each in asked if clones.still_matters(backend, each)]:
        raise clones.WhichLedger(call, repository.main, doubts)
    if unseen := [each.key for each in found if each not in asked]:
        call.not_observed.append(
            f"Whether the ledger {listed(unseen)} is a clone's, as its folder is not seen here. "
            "If so, join it with `ama-admin rebind --project-key KEY`."
        )


def _was_bound_here(repository: Repository, key: str) -> bool:
    """Tell whether a ledger is the repository's own, and not that of one it was copied from."""
    places = ledger_notes.history(repository).bound_at.get(key)
    return key == repository.main or places is None or repository.identity in places


def _slug_taken(call: Call, key: str, other_key: str) -> Verdict:
    return refused(
        "slug_collision",
        f"The server would merge {key} with the different project {other_key}, as both have the "
        f"slug {slug_of(key)}; bind with a distinct {call.named('project_key')}.",
    )


def _note_in_git_folder(binding: Binding) -> None:
    """Leave in the git folder what another state folder needs to find the ledger."""
    repository, key = Repository(binding.checkout), binding.project_key
    # Any worktree but the main one can be removed, and a bare repository has only such.
    if not same_folder(key, repository.identity):
        ledger_notes.add(repository, binding.storage_root, key, binding.prefix or "")
    ledger_notes.add_to_history(repository, key)


def _keep_apart(local: LocalContext, key: str) -> None:
    """Take a key that was given as the answer that the other ledgers are not this repository's.

    Only the repository's own path says that of a clone's ledger.
    """
    call, repository = local.call, local.repository
    is_own = any(same_folder(key, top) for top in repository.worktrees())
    found = clones.candidates(call, repository, enter(local).backend, local.bindings)
    if apart := [each.key for each in found if is_own or each.sign != "clone"]:
        ledger_notes.add_to_history(repository, key, apart)
        call.observed.append(f"It is kept apart from the ledger {listed(apart)}.")


def _are_clones(call: Call, one: Binding, other: Binding) -> bool:
    checkouts = (one.checkout, other.checkout, call.deadline)
    # The parts of one product often start from one template, and so from one commit.
    return one.prefix == other.prefix and (
        repositories.share_a_remote(*checkouts)
        or (not one.prefix and repositories.share_a_first_commit(*checkouts))
    )


def _check_sharing(call: Call, wanted: Binding, others: Sequence[Binding]) -> None:
    """Refuse to share a ledger with another repository, unless prefixes keep their paths apart."""
    for other in others:
        if (other.storage_root, other.project_key) != (wanted.storage_root, wanted.project_key):
            continue
        if _are_clones(call, wanted, other):
            continue
        one, two = f"{wanted.prefix}/".lower(), f"{other.prefix}/".lower()
        if not (wanted.prefix and other.prefix) or one.startswith(two) or two.startswith(one):
            raise refused(
                "ledger_in_use",
                f"{other.checkout} already uses the ledger {other.project_key}, and this is no "
                f"clone of it; others share one only with a {call.named('prefix')} each.",
            )


def _create(call: Call, backend: Backend, wanted: Binding, key: str) -> Project:
    with turn(call.home, wanted.storage_root, call.deadline):
        with transaction(call.database(), durable=True):
            journal.append(call.database(), "intent", call=call.id, project=key, operation="bind")
        backend.ensure_project(key)
    call.wrote = True
    project = backend.project(key)
    if project is None:
        raise refused(
            "unsupported_identity",
            f"The server does not find {key} after creating it; run it with "
            "PROJECT_IDENTITY_MODE=dir.",
        )
    return project


def _database_of_server(
    call: Call, backend: Backend, wanted: Binding, server: local_servers.Listener | None
) -> str | None:
    path = backend.database()
    if path and not os.path.isabs(path):
        path = server and os.path.join(server.folder, path)
    path = path and os.path.realpath(path)
    if wanted.database and path and server and not same_folder(wanted.database, path):
        raise refused("wrong_database", f"The server uses the database {path}.")
    database = wanted.database or path or local_servers.database_in(wanted.storage_root)
    if not database:
        call.not_observed.append("Where the database is; admin operations need --database.")
    return database


def _check_archive(call: Call, backend: Backend, root: str, slug: str) -> None:
    if local_servers.has_archive(root, slug):
        call.observed.append("The ledger's archive is in this storage root.")
    elif backend.capabilities.archives_at_once and local_servers.has_archive(root):
        raise refused("wrong_root", f"The server did not put this ledger's archive in {root}.")
    else:
        call.not_observed.append("That this server owns this root: its archive is not seen here.")
