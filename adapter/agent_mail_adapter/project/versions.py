"""The oldest git and coding clients that the adapter was tested with, and those in use here."""

import re
from contextlib import closing

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.state.cache import Cache, Cached
from agent_mail_adapter.state.repository import git
from agent_mail_adapter.state.tables import HOST

OLDEST_GIT = "2.38"
"""The first that can merge without a worktree."""
_GREETED = Cached("version in an MCP greeting", str)


def is_older(version: str, other: str) -> bool:
    one, two = ([int(part) for part in re.findall(r"\d{1,9}", each)] for each in (version, other))
    return bool(one) and one < two


def of_git(folder: str, timeout: float) -> str:
    return git(folder, "version", timeout=timeout).decode().strip().removeprefix("git version ")


def note_greeting(home: str, name: str, version: str) -> None:
    """Remember the version that a client gave `ama serve`, so that nobody has to run it to ask."""
    with closing(Cache(home)) as cache:
        cache.set(_GREETED, HOST, name, version)


def old_clients(home: str) -> list[str]:
    """Describe each client that, when it last started, was older than the one tested."""
    with closing(Cache(home)) as cache:
        return [
            f"{client.title} {seen} is older than the tested {client.tested_version}"
            for client in CLIENTS.values()
            if is_older(
                seen := cache.get(_GREETED, HOST, client.mcp_name) or "", client.tested_version
            )
        ]
