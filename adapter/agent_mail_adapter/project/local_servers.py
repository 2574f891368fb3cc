"""Finds out, on this host, which server or `am` has which root, database and ledger."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from agent_mail_adapter.backends.access import is_loopback, port_of
from agent_mail_adapter.backends.base import facts_of
from agent_mail_adapter.backends.ownership import Server, python_servers
from agent_mail_adapter.backends.protocol import AWAITED, Project, slug_of
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.bindings import Binding
from agent_mail_adapter.state.repository import same_folder


class Listener(NamedTuple):
    pid: int
    folder: str
    storage_root: str | None
    ports: tuple[int, ...] = ()


def listeners(matters: Callable[[Server], bool] = lambda server: True) -> Iterator[Listener]:
    """Yield the local Agent Mail servers that this user may inspect."""
    for server in python_servers(matters):
        if server.ports:
            is_known = server.names_root and os.path.isdir(server.storage_root)
            root = server.storage_root if is_known else None
            yield Listener(server.pid, server.folder, root, server.ports)


def serving(url: str, servers: Iterable[Listener]) -> Listener | None:
    if not is_loopback(url):
        return None
    return next((server for server in servers if port_of(url) in server.ports), None)


def listener(url: str) -> Listener | None:
    """Find the local Agent Mail process behind a URL, where this user may inspect it."""

    def is_likely(server: Server) -> bool:
        return server.set_port == str(port_of(url))

    # Each process's ports cost a read of the whole socket table, so the likely one comes first.
    return serving(url, chain(listeners(is_likely), listeners(lambda s: not is_likely(s))))


def has_archive(root: str, slug: str = "") -> bool:
    return os.path.isdir(os.path.join(root, "projects", slug))


def database_in(root: str) -> str | None:
    """Give the database's place in a root that has one there, or has nothing yet."""
    path = os.path.join(root, "storage.sqlite3")
    is_empty = not os.path.isdir(root) or all(n.startswith(".ama-") for n in os.listdir(root))
    return path if is_empty or os.path.isfile(path) else None


def _on_root(wanted: Binding, others: Sequence[Binding]) -> list[Binding]:
    return [other for other in others if same_folder(other.storage_root, wanted.storage_root)]


def database(wanted: Binding, others: Sequence[Binding]) -> str | None:
    """Find the database for a binding to `am`. All projects on a root use the same."""
    for other in _on_root(wanted, others):
        if other.database and other.repository != wanted.repository:
            if wanted.database and not same_folder(wanted.database, other.database):
                raise refused("wrong_database", f"This root has the database {other.database}.")
            return other.database
    return wanted.database or database_in(wanted.storage_root)


def ledger_for_am(
    call: Call, wanted: Binding, found: Project | None, others: Sequence[Binding]
) -> Project:
    """Give the ledger as earlier bindings know it, else as found, else as one that is awaited."""
    slug = slug_of(wanted.project_key)
    # The call's own bindings include the one that a rebind replaces.
    for other in _on_root(wanted, [*others, *bindings.load(call.home)]):
        if other.slug == slug and other.fingerprint.startswith(AWAITED):
            first_seen = facts_of(call.state(other.mailbox)).first_seen
            if first_seen in (None, found and found.fingerprint):
                agents = found.agents if found else ()
                return Project(other.project_key, slug, other.fingerprint, agents)
    return found or Project(wanted.project_key, slug, AWAITED + os.urandom(8).hex())


def is_unmade(local: LocalContext) -> bool:
    """Tell whether `am` has yet to make the ledger, which it does at the first registration."""
    return local.binding.fingerprint.startswith(AWAITED) and not facts_of(local.state).first_seen
