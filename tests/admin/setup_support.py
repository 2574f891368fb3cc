"""A user with a home, a PATH and servers of their own, and none of this machine's."""

import json
import os
import shutil

from agent_mail_adapter.admin import terminal
from agent_mail_adapter.admin.setup import server as finding
from agent_mail_adapter.backends.ownership import python_servers
from agent_mail_adapter.coding_clients import claude, protection
from tests.admin.support import files, with_operator
from tests.support.team import Team

ALL = ["claude", "codex", "copilot", "gemini", "opencode"]
_OF_CLIENTS = ("XDG_", "CLAUDE", "CODEX", "COPILOT", "GEMINI", "OPENCODE", "SANDBOX_RUNTIME")


def nobody_there(*_, without_terminal):
    raise without_terminal


class User:
    def __init__(self, server, folder, monkeypatch):
        self.patch, self.server, self.servers = monkeypatch, server, [server]
        self.home, self.bin = folder.resolve() / "home", folder / "bin"
        self.team = with_operator(server, folder)
        self.admin, self.repo = self.team.admin, self.team.repo
        self.home.mkdir(exist_ok=True)
        self.bin.mkdir()
        for name in ("git", "sh"):
            (self.bin / name).symlink_to(shutil.which(name))
        for name in [name for name in os.environ if name.startswith(_OF_CLIENTS)]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("PATH", str(self.bin))
        monkeypatch.setattr(claude, "_MANAGED", str(folder / "managed.json"))
        monkeypatch.setattr(finding, "python_servers", self._own_servers)
        monkeypatch.setattr(terminal, "ask", nobody_there)

    def _own_servers(self):
        return python_servers(lambda seen: seen.pid in [server.pid for server in self.servers])

    def unfired(self):
        """Each firing starts `ama`, so only the tests of firing do it."""
        self.patch.setattr(protection.Protection, "_fire", lambda *_: None)
        return self

    def other_repository(self, name="other"):
        """It is not bound."""
        team = Team(self.server, self.team.folder / name, bind=False)
        return type(self.admin)(project=team.repo, home=self.team.home)

    def set_up(self, *clients, **options):
        """Without the resident, unless the test asks: it takes a second to start."""
        options.setdefault("no_resident", not options.get("resident"))
        return self.admin.setup(clients=clients or None, yes=True, **options)

    def undo(self, *clients):
        return self.admin.do("setup", undo=True, clients=clients)

    def save(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content, indent=2) + "\n"
        path.write_bytes(text.encode())
        return path

    def install_plugin(self, name="agent-mail@agent-mail-adapter"):
        """As Claude Code records it."""
        record = {"version": 2, "plugins": {name: [{"scope": "user"}]}}
        return self.save(".claude/plugins/installed_plugins.json", record)

    def read(self, name):
        return json.loads((self.home / name).read_bytes())

    def files(self):
        return files(self.home)

    def doctor(self, client):
        return next(check for check in self.team.client().doctor().checks if check.name == client)
