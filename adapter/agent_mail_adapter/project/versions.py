"""The oldest git and coding clients that the adapter was tested with, and those in use here."""

import os
import re
from contextlib import suppress
from pathlib import Path

from agent_mail_adapter.coding_clients import CLIENTS, sightings
from agent_mail_adapter.coding_clients.base import CodingClient
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.repository import git

OLDEST_GIT = "2.38"
"""The first that can merge without a worktree."""


def is_older(version: str, other: str) -> bool:
    one, two = ([int(part) for part in re.findall(r"\d{1,9}", each)] for each in (version, other))
    return bool(one) and one < two


def of_git(folder: str, timeout: float) -> str:
    return git(folder, "version", timeout=timeout).decode().strip().removeprefix("git version ")


def _file(client: CodingClient) -> str:
    return f"version-{client.name}"


def note_greeting(home: str, name: str, version: str) -> None:
    """Remember the version that a client gave `ama serve`, so that nobody has to run it to ask."""
    for client in CLIENTS.values():
        if client.mcp_name == name:
            with suppress(OSError):
                path = private_file(os.path.join(home, sightings.FOLDER), _file(client))
                Path(path).write_text(version, "ascii", "replace")


def of_client(home: str, client: CodingClient) -> str:
    """Give the version that a client had when it last started, or "" if it was not seen."""
    with suppress(FileNotFoundError):
        return Path(home, sightings.FOLDER, _file(client)).read_text("ascii", "replace")
    return ""


def old_clients(home: str) -> list[str]:
    """Describe each client that, when it last started, was older than the one tested."""
    return [
        f"{client.title} {seen} is older than the tested {client.tested_version}"
        for client in CLIENTS.values()
        if is_older(seen := of_client(home, client), client.tested_version)
    ]
