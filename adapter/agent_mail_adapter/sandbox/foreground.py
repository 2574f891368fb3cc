"""`ama sandbox`: a throwaway real server, for trying things by hand."""

import json
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from agent_mail_adapter.api.clients import Client
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.console.widgets import console, text
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, invalid, ok
from agent_mail_adapter.sandbox.environment import SandboxError
from agent_mail_adapter.sandbox.server import Sandbox
from agent_mail_adapter.state.repository import git


class Scene(NamedTuple):
    server: Sandbox
    project: Path
    home: Path


@contextmanager
def _running(keep: str | None = None) -> Iterator[Sandbox]:
    progress = console(sys.stderr)
    try:
        with Sandbox(keep=keep, progress=lambda line: progress.print(text(line, "dim"))) as server:
            yield server
    except (SandboxError, OSError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise Verdict(Outcome.UNAVAILABLE, "sandbox_failed", str(error)) from None


@contextmanager
def scene() -> Iterator[Scene]:
    """Run a throwaway server, with a repository and a state folder that go with it."""
    with _running() as server:
        project = server.directory / "shop"
        (project / "src" / "auth").mkdir(parents=True)
        (project / "src" / "auth" / "login.py").touch()
        git(str(project), "init", "--quiet", timeout=30)
        yield Scene(server, project, server.directory / "state")


def _kept_instructions(server: Sandbox, as_json: bool) -> str:
    if as_json:
        return json.dumps({"url": server.url, "storage_root": str(server.storage_root)})
    return f"""
Agent Mail is running at {server.url}, with the storage root {server.storage_root}.
In another terminal, in your repository:

  ama-admin setup

Ctrl-C ends the server and keeps its data. While it is down, agents cannot edit in a repository
that is set up. This starts it again, on the same port:

  ama sandbox --keep {shlex.quote(str(server.directory))}
"""


def _instructions(stage: Scene, as_json: bool) -> str:
    url, root = stage.server.url, str(stage.server.storage_root)
    if as_json:
        places = {"project": str(stage.project), "home": str(stage.home)}
        return json.dumps({"url": url, "storage_root": root, **places})
    return f"""
Agent Mail is running at {url}. Ctrl-C ends it and deletes its data.
In another terminal, a scratch repository is already bound:

  export AMA_HOME={shlex.quote(str(stage.home))} AMA_PROJECT={shlex.quote(str(stage.project))}
  export AGENT_NAME=BlueLake
  ama register --program shell --model none
  ama reserve 'src/auth/**' --ttl 15m --exclusive --reason trying

To use a repository of your own, keep that AMA_HOME, so that the binding goes with the sandbox:

  ama bind --project "$PWD" --storage-root {shlex.quote(root)} --url {url}

For a trial with your coding clients, which can last for days, use `ama sandbox --keep DIR`.
"""


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    text = "Keep the data and the port in this folder, for later runs."
    built.add_argument("--keep", metavar="DIR", help=text)
    return built


def _until_ended(server: Sandbox, instructions: str) -> Verdict:
    print(instructions, flush=True)
    while server.running:
        time.sleep(0.2)
    return degraded("server_ended", "The sandbox's server ended by itself.")


def main(command: Command, arguments: Sequence[str]) -> int:
    keep, as_json = parser(command).fields(arguments).get("keep"), "--json" in arguments
    if keep is not None and not keep.strip():
        blank = invalid("keep", "must name a folder")
        return show(record(command.name, blank, names={"keep": "--keep"}), arguments)
    # A shell starts a background job with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if keep:
        verdict = ok(f"The sandbox was stopped; its data is kept in {keep}.")
        with suppress(KeyboardInterrupt), _running(keep) as server:
            verdict = _until_ended(server, _kept_instructions(server, as_json))
        return show(record(command.name, verdict), arguments, sys.stderr)
    verdict = ok("The sandbox was stopped, and its data deleted.")
    with suppress(KeyboardInterrupt), scene() as stage:
        client = Client(project=stage.project, home=stage.home)
        bound = client.bind(storage_root=stage.server.storage_root, url=stage.server.url)
        if bound.outcome.exit_status:
            return show(bound, arguments)
        verdict = _until_ended(stage.server, _instructions(stage, as_json))
    return show(record(command.name, verdict), arguments, sys.stderr)


COMMAND = Command(
    "sandbox",
    "Keep a throwaway real server in the foreground, for trying things by hand.",
    "ama sandbox",
    parser,
    main,
)
