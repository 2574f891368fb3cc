"""A line for each agent, and the line for a client's status line."""

import io
import json
import os
import re
import socket
import subprocess
import time
from contextlib import closing

import pytest
from rich.console import Console

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.coding_clients.sightings import Sightings
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import Table, sentence
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import bindings, database, pauses
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.work.merges.trial import Trial
from tests.support.servers import git
from tests.support.team import AMA, ends, hold, say
from tests.support.waiters import Waiters
from tests.work.conftest import start, team  # noqa: F401

# ruff: noqa: F811


def drawn(content, width=120):
    screen = io.StringIO()
    Console(file=screen, width=width).print(content)
    return screen.getvalue()


@pytest.fixture
def rivals(team, start):
    """Two agents that have changed the same line in their own worktrees."""
    found = []
    for name, branch in (("BlueLake", "auth"), ("RedStone", "cart")):
        git(team.repo, "worktree", "add", "-qb", branch, team.folder / f"shop-{branch}")
        found.append(start(name, folder=team.folder / f"shop-{branch}"))
        found[-1].write("b.py", f"b = '{branch}'\n")
    return found


def lines(receipt):
    return {e.agent: (e.state, e.branch, e.files, e.conflicts_with) for e in receipt.board}


def test_the_board_follows_work_and_merges_only_what_changed(team, rivals, monkeypatch):
    blue, red = rivals
    red.stop()
    before = {
        "BlueLake": ("at_work", "auth", ("b.py",), ("RedStone",)),
        "RedStone": ("idle", "cart", ("b.py",), ("BlueLake",)),
    }
    assert lines(ends(team.client().status())).items() >= before.items()
    with monkeypatch.context() as patch:
        patch.delattr(Trial, "_run")
        again = ends(team.client().status())
    assert lines(again).items() >= before.items()
    row = r"BlueLake +claude +at work +shop-auth \(auth\) +1 +conflicts with RedStone\n"
    assert re.search(row, drawn(rendered(again)))
    narrow = r"BlueLake +claude +at work +shop-auth \(auth\) +1\n  open: conflicts with RedStone\n"
    assert re.search(narrow, drawn(rendered(again), 72))
    assert re.search(r"Claimed by editing\n.*\n.*\nBlueLake +b.py\n$", drawn(rendered(again)))

    red.fire("SessionEnd")
    git(red.folder, "commit", "-qam", "Cart")
    assert lines(team.client().status())["RedStone"] == ("ended", "cart", (), ("BlueLake",))
    git(blue.folder, "checkout", "b.py")
    settled = lines(team.client().status())
    assert (settled["BlueLake"], settled.get("RedStone")) == (("at_work", "auth", (), ()), None)


def test_an_agents_own_status_looks_into_no_other_checkout(team, rivals, monkeypatch):
    commands, start_process = [], subprocess.Popen.__init__

    def noted(process, command, **options):
        commands.append(command)
        start_process(process, command, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", noted)
    receipt = ends(team.client("BlueLake").status())
    assert ([each.path for each in receipt.reservations], receipt.board) == (["b.py"], ())
    assert [command for command in commands if rivals[1].folder in command] == []


def test_a_merge_conflict_is_journaled_as_no_call_of_that_outcome(team, rivals):
    """A program that follows the conflicts reads `entry["receipt"]` of each."""
    ends(hold(team.client("RedStone"), "src/a.py"))
    refusal = ends(hold(team.client("BlueLake"), "src/a.py"), "conflict")
    assert "finding" in [entry["kind"] for _, _, entry in team.client().audit_export()]
    conflicts = team.client().audit_export(outcome="conflict")
    assert [entry["receipt"]["id"] for _, _, entry in conflicts] == [refusal.id]


def test_the_board_and_the_line_show_who_waits_for_whom(team, rivals):
    ends(hold(team.client("BlueLake"), "src/a.py"))
    with Waiters(team) as waiters:
        waiters.reserve(team.client("RedStone"), "src/")
        board = team.client().status().board
        assert "| waits for BlueLake |" in status_line(team, {"session_id": "redstone"})
        assert "| RedStone waits for it |" in status_line(team, {"session_id": "bluelake"})
    assert {e.agent: e.waits_for for e in board} == {"BlueLake": (), "RedStone": ("BlueLake",)}


def test_acknowledged_mail_leaves_the_board_and_stays_in_the_receipt(one_team):
    team, urgent = one_team, {"ack_required": True, "importance": "urgent"}
    sent = ends(say(team.blue, team.green.agent, thread="bd-77", **urgent)).message.id
    owing = ends(team.client().status())
    assert {e.agent: e.owes for e in owing.board if e.owes} == {"GreenCastle": (sent,)}
    assert "Urgent mail" in drawn(rendered(owing))
    ends(team.green.ack(thread="bd-77", message=sent))
    settled = ends(team.client().status())
    assert [message.id for message in settled.messages] == [sent]
    assert "bd-77" not in drawn(rendered(settled))


def status_line(team, given, folder=None):
    """Run it with a standard input that is never closed."""
    env, (reading, writing) = os.environ | {"AMA_HOME": str(team.home)}, os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as client:
        client.write(given if isinstance(given, bytes) else json.dumps(given).encode())
        command, cwd = [*AMA, "status", "--line"], folder or team.repo
        return subprocess.check_output(command, stdin=stdin, env=env, cwd=cwd, timeout=60).decode()


def journaled(team):
    with closing(database.connect(str(team.home))) as connection:
        return connection.execute("SELECT count(*) FROM entries").fetchone()[0]


def test_the_line_is_about_the_clients_session_and_journals_nothing(team, rivals):
    rivals[1].stop()
    entries = journaled(team)
    own = {"session_id": "bluelake", "cwd": rivals[0].folder}
    assert status_line(team, own, "/") == "ama: BlueLake | 1 file changed | others: 1 idle\n"
    for given in (b"", b'{"session_id": "blue', b"[1]", {"session_id": 5}):
        assert status_line(team, given) == "ama: 1 at work, 1 idle\n"
    assert "protection is off" in status_line(team, {"session_id": "without-hooks"})
    assert status_line(team, b"{}", team.folder) == ""
    assert journaled(team) == entries


def test_the_line_never_passes_an_unprotected_session_for_a_protected_one(team, start, monkeypatch):
    assert status_line(team, b"{}") == "ama: no agent seen\n"
    blue, own = start("BlueLake"), {"session_id": "bluelake"}
    blue.prompt()
    assert status_line(team, own) == "ama: BlueLake | others: none seen\n"

    store = team.repo / ".jj" / "repo" / "store"
    store.mkdir(parents=True)
    (store / "git_target").write_text("../../../.git")
    (workspace := team.repo / "second" / ".jj").mkdir(parents=True)
    (workspace / "repo").write_text(str(store.parent))
    monkeypatch.setenv("AMA_PROJECT", team.key)
    inside = own | {"cwd": str(workspace.parent)}
    assert status_line(team, inside) == "ama: protection is off; run `ama doctor`\n"

    gemini = Sightings(str(team.home), CLIENTS["gemini"], Repository(team.key))
    with sessions.local_context_at(team.key, str(team.home)) as local:
        gemini.note_miss("the git guard", sessions.load(local, "claude:bluelake").process)
    assert status_line(team, own).startswith("ama: a Gemini CLI runs without hooks;")

    blue.fire("SessionEnd")  # It is then resumed without its hooks.
    assert status_line(team, own).startswith("ama: protection is off until a hook fires")


def test_without_the_server_both_show_what_this_host_knows(team, rivals):
    assert status_line(team, b"{}") == "ama: 2 at work\n"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        stored, address = team.home / bindings.FILE, "{}:{}".format(*deaf.getsockname())
        stored.write_text(re.sub(r"127\.0\.0\.1:\d+", address, stored.read_text()))
        line = status_line(team, b"{}")
        pauses.store(str(team.home), str(team.key), 600)
        receipt, paused = team.client().status(), status_line(team, b"{}")
    ends(receipt, "unavailable", "unreachable")
    assert lines(receipt)["BlueLake"] == ("at_work", "auth", ("b.py",), ("RedStone",))
    assert "only what this host knows" in drawn(rendered(receipt))
    assert line == "ama: the server is down; run `ama doctor` | 2 at work\n"
    until = receipt.paused_until.astimezone()
    assert paused.startswith(f"ama: protection is paused until {until:%H:%M} | the server is down")
    assert "Protection is paused" in receipt.summary


@pytest.mark.parametrize("width", [40, 60, 80, 120])
def test_a_table_breaks_no_name_and_a_path_only_after_a_slash(width):
    path = "services/authentication/providers/enterprise_single_sign_on.py"
    row = ("MagnificentTurquoiseWaterfall", path, "exclusive", "設定 of the\nlog-in form")
    shown = drawn(Table("Held", ("agent", "path", "kind", "reason"), [row]), width)
    assert max(map(len, shown.splitlines())) <= width
    assert set(re.split(r"[\s/]+", " ".join(row))) <= set(re.split(r"[\s/]+", shown))


def test_times_in_sentences_are_local(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        shown = sentence("Held until 2027-01-02 18:00:00 UTC.").plain
    time.tzset()
    assert shown == "Held until 2027-01-03 03:00:00 JST."
