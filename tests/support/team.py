"""A bound repository with agents on a real server, and the server's database as ground truth."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

import jsonschema

from agent_mail_adapter import Client, Receipt
from agent_mail_adapter.backends.protocol import slug_of
from agent_mail_adapter.models.schemas import schema_of
from tests.support.am import StandIn
from tests.support.servers import make_repo

CHECKOUT = Path(__file__).resolve().parents[2]
AMA = [sys.executable, "-m", "agent_mail_adapter"]
FILES = {"README.md": "# Shop\n", "src/a.py": "", "src/auth/login.py": "", "docs/guide.md": ""}


@cache
def receipt_validator():
    """From the models; `test_generated` holds the published schema equal to it."""
    return jsonschema.Draft202012Validator(schema_of(Receipt))


def parsed_receipt(line):
    assert line.count("\n") <= 1, line
    receipt_validator().validate(json.loads(line))
    return Receipt.model_validate_json(line)


def ama(*arguments, stdin=None, env=None, cwd=None):
    """Run the real command, and return its receipt."""
    done = subprocess.run(
        [*AMA, *map(str, arguments)],
        input=stdin,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
    )
    assert done.stderr == ""
    receipt = parsed_receipt(done.stdout)
    assert done.returncode == receipt.outcome.exit_status
    return receipt


def ends(receipt, outcome="ok", code=...):
    """Assert how a call ended, and return its receipt."""
    assert receipt.outcome == outcome, receipt.to_json()
    assert code in (..., receipt.code), receipt.to_json()
    return receipt


def hold(client, *paths, ttl="10m", exclusive=True, reason="bd-1", **options):
    return client.reserve(paths, ttl=ttl, exclusive=exclusive, reason=reason, **options)


def say(client, *to, thread="bd-1", subject="Hello", body="Taking auth.", **options):
    return client.send(thread=thread, to=to, subject=subject, body=body, **options)


def as_glob(stored):
    return f"{stored.removeprefix('/')}**" if stored.endswith("/") else stored


class Team:
    """`blue`, `green` and `red` are registered on first use."""

    def __init__(self, server, folder, *, url=None, files=None, bind=True, **binding):
        self.server = server
        self.folder = Path(folder).resolve()
        self.repo = make_repo(self.folder / "shop", FILES if files is None else files)
        self.key = str(self.repo)
        self.home = self.folder / "state"
        self.binding = {"storage_root": server.storage_root, **binding}
        if "am" not in binding:
            self.binding["url"] = url or server.url
        self._agents = {}
        if bind:
            ends(self.client().bind(**self.binding))

    def client(self, agent=None, **options):
        return Client(**{"project": self.repo, "agent": agent, "home": self.home} | options)

    def agent(self, name):
        if name not in self._agents:
            ends(self.client(name).register(program="pytest", model="none"))
            self._agents[name] = self.client(name)
        return self._agents[name]

    blue = property(lambda self: self.agent("BlueLake"))
    green = property(lambda self: self.agent("GreenCastle"))
    red = property(lambda self: self.agent("RedStone"))

    def other_host(self, agent, name="other-host"):
        """The same agent with a state folder of its own, as on another machine."""
        client = self.client(agent, home=self.folder / name)
        ends(client.bind(**self.binding))
        if any(name.endswith("_token") for name in self.differences):
            for name in self._agents:
                self.hand_over(client, name)
        return client

    @property
    def differences(self):
        return getattr(self.server, "differences", frozenset())

    def hand_over(self, client, agent):
        """Give the client's host the token that a scripted server has for this agent."""
        with patch.dict(os.environ, AGENT_TOKEN=self.server.token_of(self.key, agent)):
            return client.agent_token(agent=agent, token_env="AGENT_TOKEN")

    def environment(self, agent=""):
        return {"AMA_HOME": str(self.home), "AMA_PROJECT": self.key, "AGENT_NAME": agent}

    def ama(self, agent, *arguments, **options):
        return ama(*arguments, env=self.environment(agent), **options)

    def plain(self, tool, **arguments):
        """A call by a client that does not use the adapter."""
        return self.server.call(tool, project_key=self.key, **arguments)

    def plain_reserve(self, client, *paths, **arguments):
        return self.plain(
            "file_reservation_paths", agent_name=client.agent, paths=paths, **arguments
        )

    def plain_send(self, client, *to, **arguments):
        letter = {"thread_id": "bd-1", "subject": "Hello", "body_md": "Taking auth."} | arguments
        reply = self.plain("send_message", sender_name=client.agent, to=to, **letter)
        return reply["deliveries"][0]["payload"]["id"]

    def rows(self, table, where="1", *values):
        mine = "project_id = (SELECT id FROM projects WHERE human_key = ?)"
        query = f"SELECT * FROM {table} WHERE {mine} AND {where} ORDER BY id"
        return self.server.sql(query, self.key, *values)

    def live(self):
        """As `stored`, with each whole folder as a glob, so that both servers read alike."""
        return [(agent, as_glob(pattern)) for agent, pattern in self.stored()]

    def stored(self):
        """(agent, pattern) of each unreleased row, by id."""
        names = {row["id"]: row["name"] for row in self.rows("agents")}
        rows = self.rows("file_reservations", "released_ts IS NULL")
        return [(names[row["agent_id"]], row["path_pattern"]) for row in rows]

    def messages(self, thread="bd-1"):
        return self.rows("messages", "thread_id = ?", thread)

    def acknowledged(self, message_id):
        query = (
            "SELECT name FROM message_recipients JOIN agents ON agents.id = agent_id "
            "WHERE message_id = ? AND ack_ts IS NOT NULL"
        )
        return {row["name"] for row in self.server.sql(query, message_id)}

    def sweep(self):
        """A listing by a client that does not use the adapter."""
        self.server.read(f"file_reservations/{slug_of(self.key)}", active_only=True)

    def idle(self, client, minutes):
        """Make the agent look idle to the server."""
        [row] = self.rows("agents", "name = ?", client.agent)
        update = "UPDATE agents SET last_active_ts = datetime('now', ?) WHERE id = ?"
        self.server.execute(update, f"-{minutes} minutes", row["id"])


class AmTeam(Team):
    """Bound to a stand-in `am`. `server` is the private one behind it, and still the truth."""

    def __init__(self, server, folder, dialect="help", *, without=(), **options):
        self.am = StandIn(server, folder, dialect, without=without)
        super().__init__(server, folder, storage_root=self.am.root, am=self.am.path, **options)


def shadowing(folder):
    """Return variables with which the modules in a folder replace those that `ama` imports."""
    (folder / "site").mkdir(exist_ok=True)
    (folder / "site/sitecustomize.py").write_text(
        f"import sys; sys.path.insert(0, {str(folder)!r})"
    )
    paths = (str(folder / "site"), os.environ.get("PYTHONPATH"))
    # No resident serves a caller that has other options for warnings.
    return {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "PYTHONWARNINGS": "ignore"}
