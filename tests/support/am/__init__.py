"""A stand-in for `am`, which cannot be installed here. It is written from descriptions of the real
command, and keeps its data in a real server that the adapter is never told of.

    am = StandIn(server, tmp_path)
    client.bind(storage_root=am.root, am=am.path)

Any root may be bound: all of them lead to that one server.
"""

import json
import shlex
import sys
from pathlib import Path

DIALECTS = ("help", "capabilities")
MAIN = Path(__file__).with_name("main.py")


class StandIn:
    def __init__(self, server, folder, dialect="help", *, without=()):
        self.folder = Path(folder).resolve() / "stand-in"
        self.folder.mkdir(parents=True)
        self.path = self.folder / "am"
        self.root = self.folder / "root"
        self._settings = {
            "port": server.port,
            "endpoint": server.path,
            "database": str(server.database),
            "faults": {},
        }
        self.install(dialect, without=without)

    def install(self, dialect, *, without=()):
        """Replace the binary. `without` names commands ("mail ack") or flags ("mail send --cc")."""
        self.dialect = dialect
        self.configure(dialect=dialect, without=list(without))
        command = shlex.join([sys.executable, "-ES", str(MAIN), str(self.folder)])
        self.path.unlink(missing_ok=True)
        self.path.write_text(f'#!/bin/sh\n# {dialect} {list(without)}\nexec {command} "$@"\n')
        self.path.chmod(0o755)

    def configure(self, **settings):
        self._settings |= settings
        (self.folder / "settings.json").write_text(json.dumps(self._settings))

    def fail(self, command=None, **fault):
        """Make one command misbehave, as `program.misbehave` describes. No command mends all."""
        self.configure(faults={command: fault} if command else {})

    def calls(self, command=""):
        """Each run so far: its `arguments`, `env` and `cwd`."""
        log = self.folder / "calls.jsonl"
        runs = map(json.loads, log.read_text().splitlines() if log.exists() else [])
        return [run for run in runs if " ".join(run["arguments"]).startswith(command)]

    def runs(self, command):
        """The calls that did more than ask for help."""
        return [run for run in self.calls(command) if run["arguments"][-1] != "--help"]
