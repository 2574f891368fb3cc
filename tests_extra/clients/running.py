"""Starts the installed clients, each run against a scripted model of its own."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests_extra import programs
from tests_extra.clients import isolated
from tests_extra.clients.mock_model import Model
from tests_extra.clients.steps import WAIT_SECONDS

COMPILE_CACHE = programs.FOLDER / "node_modules" / ".cache" / "compiled"


class RealClient:
    """One kind of client, as one user has it. `env` is its whole environment."""

    def __init__(self, kind, home, trusted):
        assert isolated.is_isolated(), "Run these tests with `python3 scripts/test_extra.py`."
        self.kind, self.name, self.home = kind, kind.name, Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.trusted = trusted
        kind.prepare(self.home, trusted)
        self.env = programs.npm_environment(self.home) | {
            "PATH": os.pathsep.join(
                [str(programs.NPM_PROGRAMS), os.path.dirname(sys.executable), os.defpath]
            ),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "NODE_COMPILE_CACHE": str(COMPILE_CACHE),
            # Copilot CLI would unpack 235 MB into each home.
            "COPILOT_PKG_CACHE_HOME": str(COMPILE_CACHE.with_name("copilot")),
        }
        if "PYTHONPATH" in os.environ:  # So that `ama` is the one under test.
            self.env["PYTHONPATH"] = os.environ["PYTHONPATH"]
        self._runs = []

    def start(
        self,
        folder,
        steps,
        *,
        resume=None,
        worktree=False,
        sandbox=False,
        unattended=True,
        env=None,
        arguments=(),
    ):
        """Start it in `folder`. `resume` is an earlier run, whose session goes on."""
        model = Model(self.kind, steps)
        own_arguments = self.kind.arguments(
            model.url,
            resume=resume and resume.session,
            worktree=worktree,
            sandbox=sandbox,
            unattended=unattended,
        )
        command = [programs.NPM_PROGRAMS / self.name, *own_arguments, *arguments]
        env = self.env | self.kind.environment(model.url) | {"PWD": str(folder)} | (env or {})
        self._runs.append(Run(model, command, folder, env))
        return self._runs[-1]

    def run(self, folder, steps, **options):
        return self.start(folder, steps, **options).wait()

    def close(self):
        for run in self._runs:
            run.close()


class Run:
    def __init__(self, model, command, folder, env):
        self.model = model
        self._output = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115 (until `close`)
        self.process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def wait(self):
        """Wait until the client has taken every step and has ended well."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(WAIT_SECONDS)
        if self.model.errors:
            raise self.model.errors[0]
        assert self.process.returncode == 0, self.output
        left = [step for script in self.model.scripts for step in script.steps]
        assert not left, f"Steps were not taken: {left}\n{self.output}"
        return self

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def close(self):
        self.kill()
        self.model.close()
        self._output.close()

    @property
    def output(self):
        """What the client printed."""
        return Path(self._output.name).read_text(errors="replace")

    @property
    def session(self):
        return re.search(self.model.client.session_pattern, self.output)[1]

    @property
    def folder(self):
        """Where the client said that it works: its own worktree, if it made one."""
        return self.model.client.folder(self.requests[0])

    @property
    def requests(self):
        """The main agent's requests so far. The last has all that is in its context."""
        return self.model.main.requests

    @property
    def told(self):
        """Each distinct text that the main agent's model was sent."""
        return self.model.main.told

    @property
    def told_sub_agents(self):
        return [script.told for script in self.model.named.values()]

    @property
    def compactions(self):
        return self.model.compactions

    def result(self, step):
        return self.model.result(step)
