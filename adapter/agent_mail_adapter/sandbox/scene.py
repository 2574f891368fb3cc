"""A throwaway server with a throwaway repository and state folder beside it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from agent_mail_adapter.cli.widgets import console, text
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.sandbox.environment import SandboxError
from agent_mail_adapter.sandbox.server import Sandbox
from agent_mail_adapter.storage.repository import git


class Scene(NamedTuple):
    server: Sandbox
    project: Path
    home: Path


@contextmanager
def scene() -> Iterator[Scene]:
    progress = console(sys.stderr)
    try:
        with Sandbox(progress=lambda line: progress.print(text(line, "dim"))) as server:
            project = server.directory / "shop"
            (project / "src" / "auth").mkdir(parents=True)
            (project / "src" / "auth" / "login.py").touch()
            git(str(project), "init", "--quiet", timeout=30)
            yield Scene(server, project, server.directory / "state")
    except (SandboxError, OSError) as error:
        if isinstance(error, BrokenPipeError):
            raise
        raise Verdict(Outcome.UNAVAILABLE, "sandbox_failed", str(error)) from None
