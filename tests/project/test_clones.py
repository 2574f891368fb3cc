"""A repository's clones find its ledger, or stop and ask, and other projects stay apart."""

import json
import os
import shutil

import pytest

from agent_mail_adapter.admin import terminal
from tests.admin.setup_support import User
from tests.admin.support import KEY, KEY_VARIABLE
from tests.support.servers import RealServer, git, make_repo
from tests.support.team import Team, ends, hold

pytestmark = pytest.mark.slow

REMOTE = "https://git.example.com/acme/{}.git"


@pytest.fixture(scope="module")
def own_server():
    """Every ledger on a server counts here, so no other module's may be on it."""
    with RealServer("upstream") as server:
        yield server


@pytest.fixture
def first(own_server, tmp_path):
    team = Team(own_server, tmp_path / "alice")
    git(team.repo, "remote", "add", "origin", REMOTE.format(tmp_path.name))
    return team


def clone(team, name, remote=None):
    """A teammate's client, with a clone and a state folder of its own."""
    folder = team.folder.parent / "bob" / name
    git(team.folder, "clone", "--quiet", team.key, str(folder))
    git(folder, "remote", "set-url", "origin", remote or REMOTE.format(team.folder.parent.name))
    return team.client("GreenCastle", project=folder, home=folder.parent / "state"), folder


def ledgers(client):
    return next(check for check in client.doctor().checks if check.name == "ledgers")


def test_a_teammates_clone_is_stopped_and_then_joins(first):
    ends(hold(first.blue, "src/a.py"))
    bob, folder = clone(first, "work", f"git@git.example.com:acme/{first.folder.parent.name}")
    refusal = ends(bob.bind(**first.binding), "refused", "clone_is_bound")
    assert first.key in refusal.summary
    assert not first.server.sql("SELECT 1 FROM projects WHERE human_key = ?", str(folder))
    ends(bob.bind(**first.binding, project_key=first.key), code="joined")
    ends(bob.register(program="pytest", model="none"))
    ends(hold(bob, "src/a.py"), "conflict")


def test_an_unseen_ledger_of_the_same_name_is_asked_about(first):
    bob, folder = clone(first, "shop")
    shutil.rmtree(first.repo)
    refusal = ends(bob.bind(**first.binding), "refused", "ledger_unclear")
    assert f"{first.key} (same name)" in refusal.summary
    ends(bob.bind(**first.binding, project_key=folder), code="created")
    assert ledgers(bob).result == "passed"


def test_an_unseen_ledger_of_another_name_stops_set_up_but_no_script(first, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    user = User(first.server, first.folder.parent / "carol", monkeypatch).unfired()
    job, folder = clone(first, "blog", REMOTE.format("blog"))
    shutil.rmtree(first.repo)
    shown = []
    monkeypatch.setattr(terminal, "ask", lambda lines, *_, **__: shown.extend(lines) or "yes")
    person = type(user.admin)(project=folder, home=user.team.home)
    ends(person.setup(clients=["claude"]), "refused", "ledger_unclear")
    assert any(f"{first.key} (not seen here)" in line for line in shown)
    bound = ends(job.bind(**first.binding), code="created")
    assert any("is a clone's" in line for line in bound.not_observed)
    assert ledgers(job).result == "unknown"


def test_a_ledger_that_was_left_long_ago_is_passed_over(first):
    first.server.call("ensure_project", human_key=(old := f"/gone/{first.folder.parent.name}"))
    first.server.call("register_agent", project_key=old, program="pytest", model="none")
    assert old in ledgers(first.client()).detail
    first.server.execute(
        "UPDATE agents SET last_active_ts = '2020-01-01 00:00:00.000000' "
        "WHERE project_id = (SELECT id FROM projects WHERE human_key = ?)",
        old,
    )
    assert old not in ledgers(first.client()).detail
    bob, _ = clone(first, "work")
    shutil.rmtree(first.repo)
    ends(bob.bind(**first.binding), code="created")


def test_the_server_lists_a_key_unless_it_starts_like_a_test(own_server):
    for key in ("/demo", "/tests/x", "/srv/test/demo"):
        own_server.call("ensure_project", human_key=key)
    listed = {row["human_key"] for row in own_server.read("projects")}
    assert listed & {"/demo", "/tests/x", "/srv/test/demo"} == {"/srv/test/demo"}


def test_a_fork_is_asked_about_and_a_template_is_not(first):
    fork = REMOTE.format(first.folder.parent.name).replace("acme", "bob")
    refusal = ends(clone(first, "fork", fork)[0].bind(**first.binding), "refused", "ledger_unclear")
    assert f"{first.key} (same name)" in refusal.summary
    other, _ = clone(first, "made-from-it", REMOTE.format("blog"))
    assert first.key not in other.bind(**first.binding).summary


@pytest.mark.parametrize("key", [None, "/teams/copied"])
def test_a_copied_git_folder_neither_joins_nor_splits_unasked(own_server, tmp_path, key):
    team = Team(own_server, tmp_path, project_key=key)
    copy = shutil.copytree(team.repo, tmp_path / "copy")
    client = team.client(project=copy, home=tmp_path / "other")
    refusal = ends(client.bind(**team.binding | {"project_key": None}), "refused", "clone_is_bound")
    assert (key or team.key) in refusal.summary


def test_a_bare_repository_keeps_its_ledger_when_the_first_worktree_is_gone(own_server, tmp_path):
    team, bare = Team(own_server, tmp_path, bind=False), tmp_path / "shop.git"
    git(tmp_path, "clone", "--quiet", "--bare", str(make_repo(tmp_path / "source")), str(bare))
    git(bare, "remote", "remove", "origin")
    one, two = tmp_path / "one", tmp_path / "two"
    for worktree in (one, two):
        git(bare, "worktree", "add", "--quiet", str(worktree))
    ends(team.client(project=one).bind(**team.binding), code="created")
    git(bare, "worktree", "remove", str(one))
    bound = ends(team.client(project=two, home=tmp_path / "other").bind(**team.binding))
    assert (bound.code, bound.binding.project_key) == ("joined", str(one))


@pytest.mark.parametrize(
    ("name", "is_seen", "result"),
    [("app", True, "failed"), ("shop", False, "failed"), ("app", False, "unknown")],
)
def test_doctor_does_not_pass_a_clone_that_has_its_own_ledger(first, name, is_seen, result):
    alice = first.client()
    ends(alice.bind(**first.binding, project_key=first.key))
    assert ledgers(alice).result == "passed"
    _, folder = clone(first, name)
    first.server.call("ensure_project", human_key=str(folder))
    if not is_seen:
        shutil.rmtree(folder)
    check = ledgers(alice)
    assert (check.result, str(folder) in check.detail) == (result, True)
    ends(alice.bind(**first.binding, project_key=first.key))
    assert ledgers(alice).result == "passed"


@pytest.mark.parametrize("answer", ["1", "no"])
def test_set_up_asks_which_ledger_and_a_rebind_mends_a_split(first, monkeypatch, answer):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    user = User(first.server, first.folder.parent / "bob", monkeypatch).unfired()
    bob = type(user.admin)(project=first.folder.parent / "clone", home=user.team.home)
    git(first.folder, "clone", "--quiet", first.key, str(bob.project))
    ends(bob.setup(clients=["claude"], yes=True), "refused", "clone_is_bound")
    assert not (user.home / ".claude").exists()

    def reply(lines, *_, **__):
        return answer if f"  1. {first.key} (clone)" in lines else "yes"

    monkeypatch.setattr(terminal, "ask", reply)
    key = ends(bob.setup(clients=["claude"])).project
    assert key == (first.key if answer == "1" else str(bob.project))
    if answer == "no":
        ends(bob.do("rebind", project_key=first.key))
    check = ledgers(user.team.client(project=bob.project))
    assert "(clone)" not in check.detail and str(bob.project) not in check.detail
    assert ends(user.team.client(project=bob.project).reservations()).project == first.key


def test_a_damaged_note_in_the_git_folder_is_named(first):
    note = first.repo / ".git" / "ama-bound.json"
    note.write_text(json.dumps({"format": 1, "bound_at": {first.key: 7}, "apart": []}))
    refusal = ends(first.client().bind(**first.binding), "refused", "damaged_state")
    assert str(note) in refusal.summary
    note.unlink()
    ends(first.client().bind(**first.binding), code="already_bound")


def test_two_state_folders_can_bind_one_repository_at_once(own_server, tmp_path, monkeypatch):
    team, replace = Team(own_server, tmp_path, bind=False), os.replace

    def overtaken(draft, path):
        if path.endswith("ama-bound.json"):
            replace(draft, path)
        replace(draft, path)

    monkeypatch.setattr(os, "replace", overtaken)
    ends(team.client().bind(**team.binding), code="created")
