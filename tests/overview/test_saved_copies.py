"""Saved copies are listed, restored and forgotten, with the disk as the judge."""

import os
import shutil
import time
from contextlib import contextmanager

import pytest

from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.hooks import tool_use
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import bindings, cleanup
from agent_mail_adapter.work import agents, disk, notices, records, steps
from agent_mail_adapter.work.disk import File
from tests.serve.support import served
from tests.support.servers import git
from tests.support.team import ends, hold

ODD = b"\xef\xbb\xbfcaf\xe9\r\n\0no line end"


@contextmanager
def local_context_of(team):
    with sessions.local_context_at(team.key, str(team.home)) as local:
        yield local


def write(team, name, path, data, *, top=None, mode=None, stays=False):
    """An agent's edit, as the hooks record it. Text makes a link. `stays` keeps the claim."""
    team.agent(name)
    file, key = File(str(top or team.repo), path), f"claude:{name}"
    with local_context_of(team) as local:
        sessions.noted(local, key, None, "none")
        session = sessions.change(local, key, name=name, is_registered=True)
        agents.note_event(local, session, is_working=True, claims=True, shares_process=bool)
        steps.begin(local, steps.announce(local, key, "edit", [file], ()))
        os.makedirs(os.path.dirname(file.absolute), exist_ok=True)
        if isinstance(data, str):
            os.symlink(data, file.absolute)
        else:
            with open(file.absolute, "wb") as stream:
                stream.write(data)
        if mode:
            os.chmod(file.absolute, mode)
        tool_use.end(local, key, "edit")
        if not stays:
            agents.end_turn(local, key)
    return ids(team)[0]


def ids(team, **filters):
    return [each.id for each in ends(team.client().saved_list(**filters)).saved]


def authors(team, path):
    with local_context_of(team) as local:
        found = records.work_on(local, File(team.key, path))
    return {each.session.removeprefix("claude:") for each in found if each.harm != "lost"}


def state_has(team, data):
    return any(data in each.read_bytes() for each in team.home.rglob("*") if each.is_file())


def cut_off(team):
    """Bind the project to a server that the adapter cannot run."""
    with (
        local_context_of(team) as local,
        bindings.editing(str(team.home), local.call.deadline) as bound,
    ):
        bound[0] = bound[0]._replace(mode="cli", url=None, am=str(team.folder / "no-am"))
    assert team.client().reservations().outcome != "ok"


def test_listing_picks_by_path_and_author_and_says_when_it_is_cut(one_team, capsys):
    team = one_team
    first = write(team, "BlueLake", "src/a.py", b"one\n")
    second = write(team, "GreenCastle", "app/[id]/café x.ts", b"two!\n")
    with local_context_of(team) as local:
        sessions.change(local, "claude:BlueLake", name="RedStone")
    cut_off(team)

    receipt = team.ama("", "saved", "list")
    assert [(e.id, e.path, e.worktree, e.agent, e.size) for e in ends(receipt).saved] == [
        (second, "app/[id]/café x.ts", team.key, "GreenCastle", 5),
        (first, "src/a.py", team.key, "RedStone", 4),
    ]
    console(None).print(rendered(receipt))
    assert "src/a.py" in capsys.readouterr().out
    shutil.rmtree(team.repo / "app")
    for pattern in ("app", "app/[id]/**", "*.ts", team.repo / "app/[id]/café x.ts"):
        assert ids(team, paths=[pattern]) == [second], pattern
    assert ids(team, by="bluelake") == ids(team, by="RedStone") == [first]
    assert ids(team, paths=["docs"]) == ids(team, by="Nobody") == []
    assert "0 saved copies that match;" in team.client().saved_list(by="BlueLak").summary
    cut = team.client().saved_list(limit=1)
    assert len(cut.saved) == 1 and "2 saved copies, of which the newest 1" in cut.summary
    (team.repo / "src/a.py").write_text("by a person\n")
    assert [each.agent for each in team.client().saved_list(paths=["src"]).saved] == [
        None,
        "RedStone",
    ]


def test_wiped_work_comes_back_exactly_and_is_its_authors_again(one_team):
    team = one_team
    script = write(team, "BlueLake", "new/deep/run.sh", ODD, mode=0o750)
    link = write(team, "BlueLake", "new/link", "../README.md")
    git(team.repo, "clean", "-fd")
    assert not (team.repo / "new").exists()

    ends(team.ama("", "saved", "restore", "--id", script))
    ends(team.green.saved_restore(id=link))
    restored = team.repo / "new/deep/run.sh"
    assert (restored.read_bytes(), restored.stat().st_mode & 0o777) == (ODD, 0o750)
    assert os.readlink(team.repo / "new/link") == "../README.md"
    assert authors(team, "new/deep/run.sh") == authors(team, "new/link") == {"BlueLake"}
    assert git(team.repo, "status", "--porcelain", "-uall").count("\n") == 2


def test_a_restore_is_judged_as_an_edit_and_saves_what_it_replaces(one_team):
    team, file = one_team, one_team.repo / "src/a.py"
    blues = write(team, "BlueLake", "src/a.py", b"blue's lines\n")
    greens = write(team, "GreenCastle", "src/a.py", b"green's text\n", stays=True)
    ends(team.blue.saved_restore(id=blues), "conflict")
    write(team, "RedStone", "docs/guide.md", b"elsewhere\n", stays=True)
    with local_context_of(team) as local:
        agents.end_turn(local, "claude:GreenCastle")
    held = ends(hold(team.green, "src/**"))
    ends(team.red.saved_restore(id=blues), "conflict")
    ends(team.red.saved_restore(id=blues, to=team.repo / "src/b.py"), "conflict")
    assert file.read_bytes() == b"green's text\n" and not (team.repo / "src/b.py").exists()
    ends(team.green.release(held.made))

    assert f"saved copy {greens}." in ends(team.red.saved_restore(id=blues)).summary
    assert file.read_bytes() == b"blue's lines\n"
    assert authors(team, "src/a.py") == {"BlueLake"}
    with local_context_of(team) as local:
        told = notices.take(local, agents.Agents(local), "claude:GreenCastle")
        assert f"(saved copy {greens}) were overwritten or removed by RedStone" in told
        assert steps.of(local, session="claude:RedStone") == []


@pytest.mark.parametrize("is_overlooked", [False, True])
def test_a_persons_changes_survive_a_restore(one_team, is_overlooked):
    team, file = one_team, one_team.repo / "src/a.py"
    blues = write(team, "BlueLake", "src/a.py", b"blue's lines\n")
    git(team.repo, "checkout", "src/a.py")
    if is_overlooked:
        git(team.repo, "update-index", "--assume-unchanged", "src/a.py")
    file.write_bytes(ODD)
    summary = ends(team.client().saved_restore(id=blues)).summary
    assert file.read_bytes() == b"blue's lines\n"
    ends(team.client().saved_restore(id=int(summary.rstrip(".").split()[-1])))
    assert file.read_bytes() == ODD


def test_a_restore_refuses_what_would_lose_something_or_leave_the_checkout(one_team, monkeypatch):
    team, outside = one_team, one_team.folder / "outside"
    copy = write(team, "BlueLake", "new/file", b"work\n")
    outside.mkdir()

    def is_refused(why, **options):
        receipt = team.client().saved_restore(id=copy, **options)
        assert why in ends(receipt, "refused", "cannot_restore").summary

    (team.repo / ".gitignore").write_text("secret\n")
    (team.repo / "secret").write_bytes(b"never copied")
    is_refused("ignored", to=team.repo / "secret")
    assert (team.repo / "secret").read_bytes() == b"never copied"
    assert not state_has(team, b"never copied")
    monkeypatch.setattr(disk, "LARGEST_FILE", 20)
    (team.repo / "new/file").write_bytes(b"x" * 21)
    is_refused("too large")
    assert (team.repo / "new/file").read_bytes() == b"x" * 21
    is_refused("git's own", to=team.repo / ".git/hooks/pre-commit")
    is_refused("a folder", to=team.repo / "src")
    shutil.rmtree(team.repo / "new")
    (team.repo / "new").symlink_to(outside)
    is_refused("symbolic link")
    is_refused("symbolic link", to=team.repo / "new/other")
    (team.repo / "new").unlink()
    (team.repo / "new").mkdir()
    (team.repo / "new/file").symlink_to(outside / "target")
    ends(team.client().saved_restore(id=copy))
    assert (team.repo / "new/file").read_bytes() == b"work\n" and not list(outside.iterdir())

    ends(team.client().saved_restore(id=999), "refused", "unknown_copy")
    for each in (team.home / "saved").iterdir():
        each.write_text("damaged")
    ends(team.client().saved_restore(id=copy), "refused", "damaged_state")


def test_a_copy_outlasts_its_worktree_and_its_binding(one_team):
    team, side = one_team, one_team.folder / "side"
    git(team.repo, "worktree", "add", "--quiet", str(side))
    copy = write(team, "BlueLake", "src/a.py", b"in the side\n", top=side)
    git(side, "checkout", "src/a.py")
    ends(team.client().saved_restore(id=copy))
    assert [(top / "src/a.py").read_text() for top in (side, team.repo)] == ["in the side\n", ""]

    git(team.repo, "worktree", "remove", "--force", str(side))
    with (
        local_context_of(team) as local,
        bindings.editing(str(team.home), local.call.deadline) as bound,
    ):
        cleanup.forget_mailbox(local.state.connection, local.call.cache, bound.pop().mailbox, "now")
    ends(team.client().bind(**team.binding))
    ends(team.client().saved_restore(id=copy))
    assert (team.repo / "src/a.py").read_text() == "in the side\n" and not side.exists()
    assert authors(team, "src/a.py") == {"BlueLake"}


def test_outside_a_checkout_no_server_is_needed_and_nothing_is_overwritten(one_team):
    team = one_team
    copy = write(team, "BlueLake", "src/a.py", ODD)
    cut_off(team)
    line = ("saved", "restore", "--id", copy, "--to", "out/old a.py")
    ends(team.ama("", *line, cwd=team.folder))
    out = team.folder / "out/old a.py"
    assert out.read_bytes() == ODD
    out.write_text("mine")
    ends(team.ama("", *line, cwd=team.folder), "refused", "cannot_restore")
    assert out.read_text() == "mine"
    (team.repo / "src/a.py").write_text("later")
    assert team.client().saved_restore(id=copy).outcome == team.client().reservations().outcome
    assert (team.repo / "src/a.py").read_text() == "later"


def test_the_tools_restore_but_pick_no_place_and_forget_nothing(one_team):
    team = one_team
    copy = write(team, "BlueLake", "src/a.py", ODD)
    git(team.repo, "checkout", "src/a.py")
    with served(team, "--agent", "BlueLake") as session:
        tools = session.tools()
        assert list(tools["saved_restore"].input_schema["properties"]) == ["id"]
        assert "saved_forget" not in tools
        assert [each.id for each in session.call("saved_list", paths=["src"]).saved] == [copy]
        for name in ("to", "to_file"):
            elsewhere = {name: str(team.folder / "out")}
            ends(session.call("saved_restore", id=copy, **elsewhere), "invalid")
        ends(session.call("saved_restore", id=copy))
    assert (team.repo / "src/a.py").read_bytes() == ODD and not (team.folder / "out").exists()


def test_forgetting_leaves_no_byte_or_says_where_some_are(one_team):
    team, secret = one_team, b"password=hunter2\n"
    first = write(team, "BlueLake", "key.txt", secret)
    other = write(team, "GreenCastle", "key.txt", b"harmless\n")
    again = write(team, "GreenCastle", "key.txt", secret)
    twin = write(team, "BlueLake", "twin.txt", secret)
    cut_off(team)
    ends(team.client().saved_forget(), "invalid")
    ends(team.client().saved_forget(ids=[first, 999]), "refused", "unknown_copy")
    ends(team.client().saved_forget(ids=[first], paths=["typo.txt"]), "refused", "unknown_copy")
    assert ids(team) == [twin, again, other, first]

    receipt = ends(team.client().saved_forget(ids=[first]), "ok", "still_saved")
    assert f"saved copy {twin} of" in receipt.summary and state_has(team, secret)
    ends(team.ama("", "saved", "forget", "--path", "twin.*"), "ok", None)
    assert ids(team) == [other] and not state_has(team, b"hunter2")
    assert (team.repo / "key.txt").read_bytes() == secret


def test_the_store_is_private_and_bounded_but_keeps_each_latest_copy(one_team, monkeypatch):
    team = one_team
    umask = os.umask(0)
    try:
        oldest, older, latest = (
            write(team, "BlueLake", "src/a.py", b"%d" % n * 10) for n in (1, 2, 3)
        )
    finally:
        os.umask(umask)
    lost = write(team, "BlueLake", "gone.py", b"lost work\n")
    (team.repo / "gone.py").unlink()
    store = team.home / "saved"
    assert {each.stat().st_mode & 0o077 for each in (store, *store.iterdir())} == {0}
    now, rule = time.time(), cleanup.EXPIRED["saved"]

    def left(days=0, room=cleanup.SAVED_BYTES):
        monkeypatch.setattr(time, "time", lambda: now + days * 86_400)
        monkeypatch.setitem(
            cleanup.EXPIRED, "saved", rule.replace(str(cleanup.SAVED_BYTES), str(room))
        )
        with local_context_of(team) as local:
            cleanup.make_due(local.state.connection)
        found = ids(team)
        assert len(list(store.iterdir())) == len(found)
        return found

    assert left() == left(days=13) == [lost, latest, older, oldest]
    assert left(room=30) == [lost, latest, older]
    assert left(days=15) == left(days=29, room=1) == [lost, latest]
    assert left(days=31) == left(days=400, room=1) == [latest]
    ends(team.client().saved_restore(id=latest, to=team.folder / "latest"))
    assert (team.folder / "latest").read_bytes() == b"3" * 10
