"""What the released code stored and installed still works once today's code has taken its place."""

import json
import os
import subprocess
from contextlib import ExitStack

import pytest

from tests.admin.support import KEY, KEY_VARIABLE, dump, files
from tests.audit.report.support import data_in
from tests.hooks.firing import answer, edit
from tests.hooks.guard.support import passes, stopped
from tests.support.faults import SEND, expiry, postpone
from tests.support.proxy import FaultProxy
from tests.support.servers import RealServer, git
from tests.support.team import CHECKOUT, Team, ends, parsed_receipt
from tests.upgrade.installation import PACKAGE, Installation, released_source

HELD, FREE = "src/a.py", "docs/guide.md"
LETTER = ("--thread", "bd-1", "--to", "GreenCastle", "--subject", "Hello")
TERMS = ("--ttl", "1h", "--exclusive", "--reason", "bd-1")


class Host:
    """Uses the adapter only through the installed programs."""

    def __init__(self, team, installation):
        self.team, self.installation = team, installation

    def run(self, *command, env):
        return subprocess.run(
            list(map(str, command)),
            cwd=self.team.repo,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # No terminal, so only the operator key can make a grant.
            timeout=120,
        ).stdout

    def ama(self, *arguments, agent="BlueLake", program="ama"):
        command = self.installation.programs / program
        return parsed_receipt(self.run(command, *arguments, env=self.team.environment(agent)))

    def admin(self, *arguments):
        return self.ama(*arguments, agent="", program="ama-admin")

    def granted(self, *arguments):
        token = ends(self.admin("grant", *arguments, "--by", "operator")).grant
        return self.admin(*arguments, "--grant", token)

    def send(self, key, body=None):
        return self.ama("send", *LETTER, "--key", key, "--body", body or key)

    def hook_command(self, *launcher):
        options = ("--client", "claude", "--require", "unclaimed")
        printed = self.run(*launcher, "hook", "settings", *options, env=self.team.environment())
        return json.loads(printed)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

    def denial(self, command, path):
        event = edit("claude", self.team.repo, path)
        return answer("claude", command, event, {"AGENT_NAME": "GreenCastle"}, shell=True)

    def commit(self, path):
        (self.team.repo / path).write_text("Changed.\n")
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        return self.git(*identity, "commit", "--message=Change", path)

    def git(self, *arguments):
        return subprocess.run(
            ["git", *arguments],
            cwd=self.team.repo,
            env=os.environ | {"AGENT_NAME": "GreenCastle"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )


@pytest.fixture
def installation(tmp_path, monkeypatch):
    """The release. Nothing in the environment leads to this checkout or to the state folder."""
    for variable in ("PYTHONPATH", "AMA_HOME", "AGENT_MAIL_BYPASS", "AGENT_MAIL_GUARD_MODE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    installed = Installation(tmp_path / "venv")
    installed.install(released_source(tmp_path / "released"))
    return installed


def mailbox(server):
    return dump(server.database), files(server.storage_root / "projects")


def test_all_that_the_release_made_works_after_a_reinstall(installation, tmp_path):
    with RealServer("upstream") as server, ExitStack() as proxying:
        team = Team(server, tmp_path, bind=False)
        host, root, backup = Host(team, installation), server.storage_root, tmp_path / "backup"
        origin = host.run(installation.python, "-c", f"import {PACKAGE} as p; print(p)", env={})
        assert str(installation.packages) in origin

        ends(host.ama("bind", "--storage-root", root, "--url", server.url))
        ends(host.admin("set-key", "--key-env", KEY_VARIABLE))
        for name in ("BlueLake", "GreenCastle"):
            ends(host.ama("register", "--program", "pytest", "--model", "none", agent=name))
        kept, spare = ends(host.ama("reserve", "src/**", "README.md", *TERMS)).reservations
        sent = ends(host.send("delivered")).message
        server.stop()
        ends(host.granted("backup", "--to", backup))
        backed_up = mailbox(server)
        server.start()
        git(tmp_path, "clone", "--quiet", "--bare", team.key, "origin.git")
        git(team.repo, "remote", "add", "origin", str(tmp_path / "origin.git"))
        git(team.repo, "fetch", "--quiet", "origin")
        ends(host.granted("guard-install", "--prepush"))
        hooks = [
            host.hook_command(installation.programs / "ama"),
            host.hook_command(installation.python, "-m", PACKAGE),
        ]
        # Only now, because a backup or restore is refused while the bound URL answers.
        proxy = proxying.enter_context(FaultProxy(server.url))
        ends(host.granted("rebind", "--storage-root", root, "--url", proxy.url))
        land = postpone(proxy, SEND)
        [unknown] = ends(host.send("late"), "degraded").unresolved

        installation.install(CHECKOUT)

        status = ends(host.ama("status"))
        assert [write.id for write in status.unresolved] == [unknown.id]
        ends(host.ama("doctor"))
        assert_leases_are_held_and_kept(host, kept, spare)
        assert_nothing_is_sent_again(host, proxy, sent, land)
        assert_hooks_and_guard_decide(host, hooks)
        assert_the_journal_is_whole(host, kept, sent)

        proxying.close()
        server.stop()
        assert mailbox(server) != backed_up
        ends(host.granted("restore", "--from", backup, "--destroy", root))
        assert mailbox(server) == backed_up


def assert_leases_are_held_and_kept(host, kept, spare):
    team = host.team
    team.idle(team.client("BlueLake"), 45)  # Long enough for a listing to sweep its leases.
    [conflict] = ends(host.ama("reserve", HELD, *TERMS, agent="GreenCastle"), "conflict").conflicts
    assert conflict.reservation.id == kept.id
    ends(host.ama("check", HELD))
    before = expiry(team, kept.id)
    ends(host.ama("renew", "--id", kept.id, "--extend", "10m"))
    assert expiry(team, kept.id) > before
    ends(host.ama("release", "--id", spare.id))
    assert team.live() == [("BlueLake", "src/**")]


def assert_nothing_is_sent_again(host, proxy, sent, land):
    assert ends(host.send("delivered"), code="already_sent").message.id == sent.id
    ends(host.send("delivered", body="Other words."), "refused", "key_reused")
    ends(host.send("late"), "degraded", "write_unknown")
    land()
    late = ends(host.send("late"), code="already_sent").message
    assert [row["id"] for row in host.team.messages()] == [sent.id, late.id]
    assert proxy.calls.count(SEND) == 1  # The release's own, which landed late.


def assert_hooks_and_guard_decide(host, hooks):
    for command in hooks:
        assert "src/**" in host.denial(command, HELD)
        assert host.denial(command, FREE) is None
    passes(host.commit(FREE))
    passes(host.git("push", "origin", "main"))
    assert "BlueLake" in stopped(host.commit(HELD))
    git(host.team.repo, "commit", "--quiet", "--no-verify", "--message=Change", HELD)
    assert "BlueLake" in stopped(host.git("push", "origin", "main"))


def assert_the_journal_is_whole(host, kept, sent):
    ends(host.ama("audit", "verify"))
    page = host.team.folder / "report.html"
    ends(host.ama("audit", "report", "--output", page))
    data = data_in(page)
    assert kept.id in [lease["id"] for lease in data["reservations"]]
    assert sent.id in [message["id"] for message in data["messages"]]
