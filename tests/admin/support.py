import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path
from unittest.mock import patch

from agent_mail_adapter.admin import Admin, operator_key
from tests.support.team import Team, ends, parsed_receipt

AMA_ADMIN = [sys.executable, "-m", "agent_mail_adapter.admin.command"]
KEY_VARIABLE = "TEST_OPERATOR_KEY"
KEY_IN_ROOT = ".ama-operator-key.json"
KEY = "correct horse battery staple"
# The hash is slow by design, and each grant of a test asks for the same one.
operator_key._hashed = cache(operator_key._hashed)


class Operator(Admin):
    def token(self, operation, **options):
        return ends(self.grant(operation, by="operator", **options)).grant

    def do(self, operation, **options):
        return self.call(operation, grant=self.token(operation, **options), **options)


def with_operator(server, folder, **options):
    """A team whose root has an operator key. The caller has put it in the environment."""
    team = Team(server, folder, **options)
    team.admin = Operator(project=team.repo, home=team.home)
    with patch.object(operator_key.terminal, "confirm"):  # A shared server's root is in use.
        ends(team.admin.set_key(key_env=KEY_VARIABLE))
    return team


def start_admin(team, *arguments, env=None):
    """The real command, with no controlling terminal."""
    return subprocess.Popen(
        [*AMA_ADMIN, *map(str, arguments)],
        env=os.environ | team.environment() | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    )


def finished(process, stdin=""):
    receipt = parsed_receipt(process.communicate(stdin, timeout=120)[0])
    assert process.returncode == receipt.outcome.exit_status
    return receipt


def ama_admin(team, *arguments, env=None, stdin=""):
    return finished(start_admin(team, *arguments, env=env), stdin)


def files(*folders):
    """Every path under the folders, with its bytes."""
    paths = (path for folder in folders for path in Path(folder).rglob("*"))
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def dump(database):
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=rw", uri=True)) as connection:
        names = connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        return {
            name: (sql, connection.execute(f'SELECT * FROM "{name}"').fetchall())
            for name, sql in names.fetchall()
        }
