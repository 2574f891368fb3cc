"""The two real servers, with unchecked access to their tools and their database."""

import http.client
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from unittest.mock import patch
from urllib.parse import quote, urlencode

from uv import find_uv_bin

from agent_mail_adapter.sandbox.environment import FORK, Release, SandboxError
from agent_mail_adapter.sandbox.server import HOST, LAUNCHER, Sandbox

KINDS = ("fork", "upstream")
UPSTREAM_REQUIREMENTS = Path(__file__).with_name("upstream-requirements.txt")
UPSTREAM_PYTHONS = ("3.13", "3.14")
QUICK_LAUNCHER = Path(__file__).with_name("agent_mail_launcher.py")
CALL_SECONDS = 120


class ToolError(Exception):
    """The server answered a call with an error."""


class RealServer(Sandbox):
    def __init__(self, kind, **options):
        if kind not in KINDS:
            raise ValueError(f"kind must be one of {KINDS}, not {kind!r}")
        super().__init__(release=FORK if kind == "fork" else upstream_release(), **options)
        self.kind = kind
        self._listed_tools = None

    def start(self):
        with patch(f"{Sandbox.__module__}.LAUNCHER", QUICK_LAUNCHER):
            super().start()

    def environment(self):
        # FastMCP would draw each notice and traceback with Rich. Errors still reach the log.
        quick = {"SANDBOX_LAUNCHER": str(LAUNCHER), "FASTMCP_LOG_ENABLED": "false"}
        return quick | super().environment()

    def rpc(self, method, params):
        """Send one JSON-RPC request and return its result."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        with closing(http.client.HTTPConnection(HOST, self.port, CALL_SECONDS)) as connection:
            connection.request("POST", self.path, json.dumps(request), headers)
            response = connection.getresponse()
            body = response.read().decode()
        if response.status != 200:
            raise ToolError(f"HTTP {response.status}: {body}")
        reply = json.loads(body)
        if "error" in reply:
            raise ToolError(reply["error"]["message"])
        return reply["result"]

    def call(self, tool, /, **arguments):
        """Call a tool as a client without the adapter would, and return what it returned."""
        if self._listed_tools is None:
            self._listed_tools = {entry["name"] for entry in self.rpc("tools/list", {})["tools"]}
        if tool not in self._listed_tools and "call_extended_tool" in self._listed_tools:
            tool, arguments = "call_extended_tool", {"tool_name": tool, "arguments": arguments}
        result = self.rpc("tools/call", {"name": tool, "arguments": arguments})
        text = "".join(part["text"] for part in result["content"])
        if result.get("isError"):
            raise ToolError(text)
        value = result["structuredContent"] if "structuredContent" in result else json.loads(text)
        # MCP wraps whatever is not an object.
        return value["result"] if isinstance(value, dict) and set(value) == {"result"} else value

    def read(self, path, /, **query):
        """Read `resource://PATH`, with the query in the one form that both servers honour."""
        uri = f"resource://{path}"
        if query:
            values = {
                name: json.dumps(value) if isinstance(value, bool) else value
                for name, value in query.items()
            }
            uri += quote("?" + urlencode(values), safe="")
        return json.loads(self.rpc("resources/read", {"uri": uri})["contents"][0]["text"])

    def sql(self, query, *params):
        """The rows of a query on the server's database: the ground truth."""
        with self._connect() as database:
            database.execute("PRAGMA query_only = ON")
            return [dict(row) for row in database.execute(query, params)]

    def execute(self, statement, *params):
        """Change the database behind the server's back, and return the number of rows changed."""
        with self._connect() as database, database:
            return database.execute(statement, params).rowcount

    def forget_projects(self):
        """Drop what finished tests left. A commit, a bind and a gate each cost more for it."""
        for folder in self.storage_root.glob("projects/*"):
            shutil.rmtree(folder)
        (self.storage_root / ".git" / "index").unlink(missing_ok=True)
        if self.sql("SELECT 1 FROM sqlite_master WHERE name = 'projects'"):
            # Rows stay, so that no id is given out twice. The server lists no such slug.
            self.execute("UPDATE projects SET slug = 'test-' || id, human_key = '/test/' || id")

    def _connect(self):
        database = sqlite3.connect(f"{self.database.as_uri()}?mode=rw", timeout=30, uri=True)
        database.row_factory = sqlite3.Row
        return closing(database)


@cache
def upstream_release():
    return Release("upstream-0.2.1", UPSTREAM_REQUIREMENTS, find_upstream_python())


def find_upstream_python():
    if chosen := os.environ.get("AMA_TEST_PYTHON"):
        if python := _suitable(chosen):
            return python
        raise SandboxError(f"AMA_TEST_PYTHON is not Python 3.13 or 3.14: {chosen}")
    for candidate in _python_candidates():
        if candidate and (python := _suitable(candidate)):
            return python
    raise SandboxError(
        "The upstream server needs Python 3.13 or 3.14, and none could be found or downloaded. "
        "Install one, and put it on PATH or name it in AMA_TEST_PYTHON."
    )


def _python_candidates():
    yield sys.executable
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    for version in UPSTREAM_PYTHONS:
        yield shutil.which(f"python{version}")
        yield from sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True)
    uv_python = [find_uv_bin(), "python"]
    find = [*uv_python, "find", "--no-project", UPSTREAM_PYTHONS[0]]
    yield _output(find)
    subprocess.run([*uv_python, "install", "--no-bin", UPSTREAM_PYTHONS[0]])
    yield _output(find)


def _suitable(python):
    """The interpreter behind a name, link or shim, if upstream runs on it."""
    if not shutil.which(python):
        return None
    report = "import sys; print('%d.%d' % sys.version_info[:2], sys.executable)"
    version, _, executable = _output([python, "-c", report]).partition(" ")
    return Path(executable).resolve() if version in UPSTREAM_PYTHONS else None


def _output(command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def git(repository, *arguments):
    """Run git, untouched by the user's configuration, and return its output."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(
        ["git", *identity, *arguments], cwd=repository, env=env, encoding="utf-8"
    )


def make_repo(path, files=None):
    """Make a git repository with one commit of `files` (name to text), and return its real path."""
    repository = Path(path).resolve()
    repository.mkdir(parents=True, exist_ok=True)
    for name, text in ({"README.md": "# Test\n"} if files is None else files).items():
        file = repository / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", newline="")
    git(repository, "init", "--quiet", "--initial-branch=main")
    git(repository, "add", "--all", "--force")
    git(repository, "commit", "--quiet", "--allow-empty", "--message=Start")
    return repository
