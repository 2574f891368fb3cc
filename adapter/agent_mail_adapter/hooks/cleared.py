"""The files that the hook has just cleared for a shell command that is running.

Inside a client's sandbox the git guard reaches neither the server nor the database. It can read
these small files, which the hook wrote outside.
"""

import glob
import json
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.base import digest
from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.hooks.session_files import SessionFiles
from agent_mail_adapter.state.home import private_file

_VALID_SECONDS = 600
"""No hook follows a command that the person declines, so its note must lapse."""


def _prefix(home: str, client: CodingClient, shell_id: str) -> str:
    return f"{SessionFiles(home, client.name, shell_id).path}.cleared-"


def _path(firing: Firing) -> str:
    client, event = firing.client, firing.event
    shell_id = event.session if client.sub_agents_look_alike else event.sub_agent or event.session
    return _prefix(firing.home, client, shell_id) + digest(event.tool_use)


def note(firing: Firing, paths: Iterable[str]) -> None:
    """Note the absolute paths that a command was allowed to write or commit."""
    if firing.client.sandbox_variables and firing.event.command and (listed := [*paths]):
        with (
            suppress(OSError),
            open(private_file(*os.path.split(_path(firing))), "w", encoding="ascii") as file,
        ):
            json.dump(listed, file)


def forget(firing: Firing) -> None:
    """Remove the note of a command that has ended."""
    if firing.client.sandbox_variables and firing.event.command:
        with suppress(OSError):
            os.remove(_path(firing))


def in_this_sandbox(home: str) -> set[str]:
    """Return the paths that are cleared for the session whose sandboxed shell this is."""
    paths: set[str] = set()
    for client in CLIENTS.values():
        if any(map(os.environ.get, client.sandbox_variables)):
            prefix = _prefix(home, client, os.environ.get(client.shell_variable, ""))
            for name in glob.glob(f"{glob.escape(prefix)}*"):
                with suppress(OSError, ValueError), open(name, "rb") as file:
                    if time.time() - os.stat(name).st_mtime < _VALID_SECONDS:
                        paths.update(map(os.path.normpath, json.load(file)))
    return paths
