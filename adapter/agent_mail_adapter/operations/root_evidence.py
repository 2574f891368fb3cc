"""What this host can see of which server owns which root and database."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from agent_mail_adapter.surfaces.mcp.http import is_loopback, port_of


class Listener(NamedTuple):
    pid: int
    folder: str
    storage_root: str | None
    ports: tuple[int, ...] = ()


def listeners() -> Iterator[Listener]:
    """The local Agent Mail servers that this user may inspect."""
    for process in psutil.process_iter():
        try:
            command = " ".join(process.cmdline()).replace("-", "_")
            if not re.search("agent_mail(?!_adapter)|agent_mail_adapter.sandbox", command):
                continue
            links = process.net_connections("tcp")
            ports = {link.laddr.port for link in links if link.status == psutil.CONN_LISTEN}
            if not ports:
                continue
            folder, root = process.cwd(), process.environ().get("STORAGE_ROOT", "")
        except psutil.Error:
            continue
        named = os.path.realpath(os.path.join(folder, root)) if root else ""
        yield Listener(
            process.pid, folder, named if os.path.isdir(named) else None, tuple(sorted(ports))
        )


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
    is_empty = not os.path.isdir(root) or not os.listdir(root)
    return path if is_empty or os.path.isfile(path) else None
