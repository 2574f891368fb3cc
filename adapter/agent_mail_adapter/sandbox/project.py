"""A throwaway repository, bound to a sandbox server that earlier tests may have used."""

import sqlite3
from contextlib import closing
from pathlib import Path

from agent_mail_adapter.api.clients import Client
from agent_mail_adapter.sandbox.server import Sandbox
from agent_mail_adapter.state.repository import git


class BoundProject:
    """A bound repository. Making one retires the agents of the server's earlier projects."""

    def __init__(self, server: Sandbox, folder: Path) -> None:
        self.server = server
        self.path = folder.resolve() / "project"
        self.home = folder.resolve() / "state"
        self._agents: dict[str, Client] = {}
        self.path.mkdir()
        git(str(self.path), "init", "--quiet", timeout=30)
        self.client().bind(storage_root=server.storage_root, url=server.url).raise_for_outcome()
        # This server lets a name be active in one project only, and tests reuse names.
        with closing(sqlite3.connect(server.database, timeout=30)) as database, database:
            database.execute("UPDATE agents SET is_active = 0")

    def client(self, agent: str | None = None) -> Client:
        """Make a client that has not registered."""
        return Client(project=self.path, agent=agent, home=self.home)

    def agent(self, name: str) -> Client:
        """Return a client that is registered under this name."""
        if name not in self._agents:
            client = self.client(name)
            client.register(program="pytest", model="none").raise_for_outcome()
            self._agents[name] = client
        return self._agents[name]
