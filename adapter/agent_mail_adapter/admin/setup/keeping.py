"""Installing and starting the server that set-up keeps."""

import os
import secrets
import sys

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from agent_mail_adapter.backends import access
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.sandbox import environment
from agent_mail_adapter.sandbox.environment import FORK, SandboxError
from agent_mail_adapter.state import own_server
from agent_mail_adapter.state.locks import turn
from agent_mail_adapter.state.own_server import OwnServer

_STEPS = 4
"""Three to install the server, and one to start it."""


def touches(kept: KeptServer) -> list[str]:
    planned = []
    if not environment.is_installed(FORK):
        planned.append(
            f"download the Agent Mail server {FORK.name} (about 250 MB) to "
            f"{environment.downloads()}."
        )
    if not kept.url():
        planned.append(
            "keep a server in the background, for this machine only and with a token, and let any "
            f"later session start it again. Its data and its log are in {kept.directory}."
        )
    return planned


def keep(call: Call, kept: KeptServer, url: str) -> str:
    """Install and start the server as far as needed, at `url` if it is new. Return its URL."""
    screen = console(sys.stderr)
    step = TextColumn("{task.description}", markup=False)
    columns = (BarColumn(20), TimeElapsedColumn(), step)
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task("", total=_STEPS + 1)
        try:
            python = environment.install(
                FORK, lambda step: bar.update(task, description=step, advance=1)
            )
        except SandboxError as error:
            raise Verdict(Outcome.UNAVAILABLE, "sandbox_failed", str(error)) from None
        bar.update(task, description="Starting the server", completed=_STEPS)
        kept.make_folders()
        with turn(call.home, own_server.FILE, call.deadline):
            if not os.path.getsize(kept.env_file):
                kept.env_file.write_text(
                    f"{access.TOKEN_SETTING}={secrets.token_hex(32)}\n", "ascii"
                )
            earlier = own_server.load(call.home)
            own_server.store(call.home, OwnServer(str(python), earlier.urls if earlier else [url]))
        url = kept.await_ready(call.deadline)
    call.observed.append(f"The server runs at {url}. Its log is {kept.log}.")
    return url
