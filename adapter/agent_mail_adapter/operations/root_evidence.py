"""What this host can see of which server owns which root and database."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from agent_mail_adapter.surfaces.mcp.http import is_loopback


class Listener(NamedTuple):
    pid: int
    folder: str
    storage_root: str | None


def listener(url: str) -> Listener | None:
    """The local Agent Mail process behind a URL, where this user may inspect it."""
    if not is_loopback(url):
        return None
    port = urlsplit(url).port
    for process in psutil.process_iter():
        try:
            command = " ".join(process.cmdline()).replace("-", "_")
            if "agent_mail" not in command or not any(
                link.status == psutil.CONN_LISTEN and link.laddr.port == port
                for link in process.net_connections("tcp")
            ):
                continue
            folder, root = process.cwd(), process.environ().get("STORAGE_ROOT", "")
        except psutil.Error:
            continue
        named = os.path.realpath(os.path.join(folder, root)) if root else ""
        return Listener(process.pid, folder, named if os.path.isdir(named) else None)
    return None


def has_archive(root: str, slug: str = "") -> bool:
    return os.path.isdir(os.path.join(root, "projects", slug))


def database_in(root: str) -> str | None:
    """The database's place in a root that has one there, or has nothing yet."""
    path = os.path.join(root, "storage.sqlite3")
    is_empty = not os.path.isdir(root) or not os.listdir(root)
    return path if is_empty or os.path.isfile(path) else None
