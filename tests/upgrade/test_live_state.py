"""The state of a team that is at work under 0.2.0 is migrated whole, whatever cuts that short."""

import hashlib
import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from itertools import count

import pytest

from agent_mail_adapter.state import database, tokens
from tests.admin.support import KEY, KEY_VARIABLE
from tests.hooks.sessions import Session
from tests.support import doomed
from tests.support.faults import together
from tests.support.servers import git
from tests.support.team import CHECKOUT, Team, ends
from tests.upgrade.installation import FREE, HELD, LETTER, TERMS, Host, released_source

pytestmark = pytest.mark.slow

TOKEN = "a-token-that-must-leave-the-journal"
EVICTION = ("--holder", "BlueLake", "--note", "It hung.")
PROFILE = ("--program", "pytest", "--model", "none")


def work_under_the_release(host, session, monkeypatch):
    team = host.team
    ends(host.ama("bind", "--storage-root", team.server.storage_root, "--url", team.server.url))
    # The shared root has had agents, so `set-key` would ask for a terminal.
    hashed = hashlib.scrypt(KEY.encode(), salt=b"salt", n=2**14, r=8, p=1).hex()
    keys = {
        str(team.server.storage_root): {"variable": KEY_VARIABLE, "hash": hashed, "salt": "salt"}
    }
    (team.home / "operator-keys.json").write_text(json.dumps({"format": 1, "roots": keys}))
    setup = {"repository": team.key, "clients": ["claude"], "claim_seconds": 1800}
    (team.home / "setups.json").write_text(json.dumps({"format": 1, "setups": [setup]}))

    git(team.repo, "worktree", "add", "--quiet", str(team.folder / "side"))
    ends(host.ama("register", *PROFILE))
    ends(host.ama("register", *PROFILE, "--worktree", team.folder / "side", agent="GreenCastle"))
    monkeypatch.setenv("AGENT_TOKEN", TOKEN)
    ends(host.ama("agent-token", "--token-env", "AGENT_TOKEN"))
    ends(host.granted("prune", "--before", "0s", "--to", team.folder / "old.jsonl"))
    held, evicted = ends(host.ama("reserve", "src/auth/**", "README.md", *TERMS)).reservations
    ends(host.ama("reserve", "src/auth/**", *TERMS[:-1], "a later reason"))
    ends(host.granted("evict", "--id", evicted.id, *EVICTION))
    ends(host.ama("contact", "policy", "contacts_only", agent="BlueLake"))
    sent = ends(host.send("first")).message
    ends(host.ama("inbox", "--mark-read", agent="GreenCastle"))
    ends(host.ama("slot", "acquire", "build", "--ttl", "1h", "--exclusive"))
    assert session.edit(HELD) is None
    name = team.live()[-1][0]
    ends(host.ama("send", *LETTER[:2], "--to", name, "--subject", "News", "--body", "Hello."))
    assert "News" in session.news()
    grant = ends(host.admin("grant", "evict", "--id", held.id, *EVICTION, "--by", "me")).grant
    return name, held, sent, grant


def test_a_team_at_work_goes_on_after_the_upgrade(
    installation, shared_servers, tmp_path, monkeypatch
):
    installation.install(released_source(tmp_path / "released", "0.2.0"))
    team = Team(shared_servers("upstream"), tmp_path, bind=False)
    host, program = Host(team, installation), [str(installation.programs / "ama")]
    with Session(team, "one", program=program) as session:
        name, held, sent, grant = work_under_the_release(host, session, monkeypatch)
        before = shutil.copytree(team.home, tmp_path / "before")
        assert TOKEN.encode() in journal_bytes(before)
        installation.install(CHECKOUT)

        # The first calls of the new release are hooks, and come together.
        with (
            Session(team, "two", program=program) as second,
            Session(team, "three", program=program) as third,
        ):
            own, reserved, free = together(
                lambda: session.edit(HELD),
                lambda: second.edit("src/auth/login.py"),
                lambda: third.edit(FREE),
            )
        assert (own, free) == (None, None)
        assert "BlueLake" in reserved

        assert session.news() is None  # Its mail was told already.
        assert session.ama("whoami").agent == name
        assert (name, HELD) in team.live()
        session.fire("SessionEnd")

    # What an edit reserved under that release is a plain reservation, which lasts until it expires.
    [old] = (each for each in ends(host.ama("reservations")).reservations if each.agent == name)
    assert (old.path, old.reason, old.claim) == (HELD, "Claimed on edit", None)
    ends(host.ama("release", "--id", old.id, agent=name))
    assert (name, HELD) not in team.live()

    assert tokens.of(str(team.home), mailbox_of(team), "bluelake") == TOKEN
    assert TOKEN.encode() not in journal_bytes(team.home)
    assert [lost.note for lost in ends(host.ama("status")).lost] == ["It hung."]
    assert ends(host.send("first"), code="already_sent").message.id == sent.id
    letter = (*LETTER[:2], "--to", "BlueLake", "--subject", "Hello", "--body", "Hello.")
    ends(host.ama("send", *letter, agent="GreenCastle"), "refused", "contact_required")
    assert ends(host.ama("inbox", "--unread", agent="GreenCastle")).messages == ()
    assert ends(host.ama("slot", "release", "build")).slots[0].state == "released"
    side = ends(host.ama("whoami", "--project", team.folder / "side", agent=""))
    assert side.agent == "GreenCastle"
    ends(host.admin("evict", "--id", held.id, *EVICTION, "--grant", grant))
    assert "src/auth/**" in ends(host.ama("release", "--reason", "a later reason")).summary
    assert "old.jsonl" in ends(host.ama("audit", "verify")).to_json()

    assert_no_kill_loses_anything(before, tmp_path)


def mailbox_of(team):
    return json.loads((team.home / "bindings.json").read_text())["bindings"][0]["mailbox"]


def journal_bytes(home):
    return b"".join(path.read_bytes() for path in home.glob(f"{database.FILE}*"))


def contents(home):
    """All that the state holds once it is opened, apart from when that was."""
    with closing(database.connect(str(home))) as connection:
        connection.row_factory = sqlite3.Row
        names = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")
        tables = {
            name: [
                dict(row) | {"written": 0, "started": 0}
                for row in connection.execute(f"SELECT * FROM {name}")
            ]
            for [name] in names.fetchall()
        }
    return tables, (home / tokens.FILE).read_text(), TOKEN.encode() in journal_bytes(home)


def open_until(statement, home):
    steps, connect = count(), sqlite3.connect

    def step(_):
        if next(steps) == statement:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(step)
        return connection

    sqlite3.connect = traced
    database.connect(str(home))


def assert_no_kill_loses_anything(before, tmp_path):
    whole = contents(shutil.copytree(before, tmp_path / "whole"))
    for statement in count():
        home = shutil.copytree(before, tmp_path / "killed")
        process = doomed.start(open_until, statement, home)
        process.join(60)
        assert contents(home) == whole, statement
        shutil.rmtree(home)
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0
    assert statement > 50
