import os
import shutil
import subprocess
from pathlib import Path

import pytest

from agent_mail_adapter.project.installed_guard import guard_check
from agent_mail_adapter.state.repository import Repository
from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.support.servers import git
from tests.support.team import ends, hold


class Checkout:
    """A repository in which BlueLake holds `src/**`, and GreenCastle runs git."""

    def __init__(self, team):
        self.team, self.top, self.admin = team, team.repo, team.admin
        self.hooks = self.top / ".git" / "hooks"
        ends(hold(team.blue, "src/**"))

    def install(self, **options):
        return ends(self.admin.do("guard-install", **options))

    def state(self):
        return guard_check(Repository(str(self.top)))

    def git(self, *arguments, cwd=None, **env):
        """As from an editor: neither `ama` nor its state folder is in the environment."""
        path = os.pathsep.join([str(Path(shutil.which("git")).parent), os.defpath])
        inherited = ("HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "PRE_COMMIT_HOME")
        base = {name: os.environ[name] for name in (*inherited, "PYTHONPATH") if name in os.environ}
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, *arguments],
            cwd=cwd or self.top,
            env=base | {"PATH": path, "AGENT_NAME": "GreenCastle"} | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def edit(self, *names, cwd=None):
        for name in names:
            with ((cwd or self.top) / name).open("a") as file:
                file.write("More.\n")
        git(cwd or self.top, "add", "--all")

    def commit(self, *options, **settings):
        return self.git("commit", "--message=Change", *options, **settings)

    def slip(self, *names):
        """A commit that the guard never saw."""
        self.edit(*names)
        git(self.top, "commit", "--quiet", "--no-verify", "--message=Change")

    def add_remote(self):
        git(self.team.folder, "clone", "--quiet", "--bare", str(self.top), "origin.git")
        git(self.top, "remote", "add", "origin", str(self.team.folder / "origin.git"))
        git(self.top, "fetch", "--quiet", "origin")


@pytest.fixture
def checkout(shared_servers, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    for variable in ("AGENT_MAIL_BYPASS", "AGENT_MAIL_GUARD_MODE"):
        monkeypatch.delenv(variable, raising=False)
    return Checkout(with_operator(shared_servers("upstream"), tmp_path / "it's a $folder"))
