"""What this host can see of which server owns which root and database."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from agent_mail_adapter.backends.mcp.http import is_loopback, port_of
from agent_mail_adapter.backends.ownership import python_servers


class Listener(NamedTuple):
    pid: int
    folder: str
    storage_root: str | None
    ports: tuple[int, ...] = ()


def listeners() -> Iterator[Listener]:
    """The local Agent Mail servers that this user may inspect."""
    for server in python_servers():
        if server.ports:
            is_known = server.names_root and os.path.isdir(server.storage_root)
            root = server.storage_root if is_known else None
            yield Listener(server.pid, server.folder, root, server.ports)


def serving(url: str, servers: Iterable[Listener]) -> Listener | None:
    if not is_loopback(url):
        return None
    return next((server for server in servers if port_of(url) in server.ports), None)


def listener(url: str) -> Listener | None:
    """The local Agent Mail process behind a URL, where this user may inspect it."""
    return serving(url, listeners())


def has_archive(root: str, slug: str = "") -> bool:
    return os.path.isdir(os.path.join(root, "projects", slug))


def database_in(root: str) -> str | None:
    """The database's place in a root that has one there, or has nothing yet."""
    path = os.path.join(root, "storage.sqlite3")
    is_empty = not os.path.isdir(root) or all(n.startswith(".ama-") for n in os.listdir(root))
    return path if is_empty or os.path.isfile(path) else None
