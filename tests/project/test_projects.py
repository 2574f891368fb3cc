"""One ledger for each project, whatever its spelling."""

import json
import os
import stat

import pytest

from agent_mail_adapter.state import bindings
from tests.support import over_am
from tests.support.servers import RealServer, git, make_repo
from tests.support.team import Team, ends, hold

pytestmark = pytest.mark.other_servers
team = over_am.team


def ledger_id(team, key):
    return team.server.call("ensure_project", human_key=str(key))["id"]


@pytest.mark.parametrize(("one", "two"), [("b-c", "b/c"), ("Shop2", "shop2"), ("café", "cafè")])
@pytest.mark.not_on("am", why="tests/backends/am has its counterpart")
def test_two_projects_that_share_a_slug_are_refused(team, one, two):
    first, second = (make_repo(team.folder / name) for name in (one, two))
    ends(team.client(project=first).bind(**team.binding), code="created")
    assert ledger_id(team, second) == ledger_id(team, first)

    refusal = ends(team.client(project=second).bind(**team.binding), "refused", "slug_collision")
    assert str(first) in refusal.summary
    ends(team.client(project=second).reservations(), "refused", "not_bound")
    ends(team.client(project=second).bind(**team.binding, project_key=f"{second}-own"))


@pytest.mark.parametrize("spelling", ["symlink", "slash", "worktree"])
def test_every_spelling_reaches_the_bound_key(team, spelling):
    other = team.folder / spelling
    if spelling == "symlink":
        other.symlink_to(team.repo)
    elif spelling == "worktree":
        git(team.repo, "worktree", "add", "--quiet", str(other))
    else:
        other = f"{team.repo}//"
    ends(hold(team.blue, "src/a.py"))

    rival = team.client(team.green.agent, project=other)
    assert ends(hold(rival, f"{other}/src/a.py"), "conflict").project == team.key
    assert team.live() == [("BlueLake", "src/a.py")]
    if spelling != "slash":
        assert ledger_id(team, other) != ledger_id(team, team.key)


def test_bind_joins_the_ledger_that_the_repository_already_has(server, tmp_path):
    team = Team(server, tmp_path, bind=False)
    link = team.folder / "link"
    link.symlink_to(team.repo)
    server.call("ensure_project", human_key=str(link))
    server.call("register_agent", project_key=str(link), name="RedStone", program="p", model="m")

    bound = ends(team.client().bind(**team.binding), code="joined")
    assert bound.binding.project_key == str(link)
    assert [agent.name for agent in bound.agents] == ["RedStone"]
    assert not server.sql("SELECT 1 FROM projects WHERE human_key = ?", team.key)


def test_several_ledgers_are_refused_by_name_until_one_is_chosen(server, tmp_path):
    team = Team(server, tmp_path, bind=False)
    worktree = team.folder / "feature"
    git(team.repo, "worktree", "add", "--quiet", str(worktree))
    for key in (team.key, str(worktree)):
        server.call("ensure_project", human_key=key)

    refusal = ends(team.client().bind(**team.binding), "refused", "several_ledgers")
    assert team.key in refusal.summary and str(worktree) in refusal.summary
    assert ends(team.client().bind(**team.binding, project_key=worktree)).project == str(worktree)


@pytest.mark.not_on("am", why="tests/backends/am has its counterpart")
def test_a_binding_is_frozen(team):
    client, root = team.client(), team.server.storage_root
    again = ends(client.bind(**team.binding), code="already_bound")
    ends(client.bind(storage_root=root, url=team.server.url.rstrip("/")), code="already_bound")
    assert again.binding.database == str(team.server.database)

    moved = ends(
        client.bind(storage_root=root, url="http://127.0.0.1:9/mcp/"), "ownership_conflict"
    )
    assert (moved.owner.mode, moved.owner.url) == ("mcp", team.server.url)
    ends(client.bind(storage_root=root, am="/bin/am"), "ownership_conflict", "other_mode")
    ends(client.bind(storage_root=team.folder / "x", url=team.server.url), "refused")
    ends(client.bind(**team.binding, project_key="/elsewhere"), "refused", "already_bound")


@pytest.mark.not_on("scripted", why="nothing shows which root a script serves")
def test_a_root_that_is_not_the_servers_is_refused_before_anything_is_made(server, tmp_path):
    team = Team(server, tmp_path, bind=False)
    ends(team.client().bind(storage_root=tmp_path, url=server.url), "refused", "wrong_root")
    assert not server.sql("SELECT 1 FROM projects WHERE human_key = ?", team.key)


def test_two_repositories_do_not_share_a_ledger_by_accident(one_team):
    other = one_team.client(project=make_repo(one_team.folder / "other"))
    ends(other.bind(**one_team.binding, project_key=one_team.key), "refused", "ledger_in_use")


def test_a_folder_inside_the_repository_is_not_the_project(one_team):
    inside = one_team.client(project=one_team.repo / "src")
    assert one_team.key in ends(inside.reservations(), "refused", "not_project_root").summary


def test_a_default_server_outside_utc_with_a_token(tmp_path, monkeypatch):
    token = "sesame-4711"
    options = {"default_layout": True, "token": token, "env": {"TZ": "JST-9"}}
    with RealServer("fork", **options) as server:
        team = Team(server, tmp_path, bind=False, token_env="MAIL_TOKEN")
        ends(team.client().bind(**team.binding), "refused", "no_token")
        monkeypatch.setenv("MAIL_TOKEN", "wrong")
        ends(team.client().bind(**team.binding), "refused", "unauthorized")
        monkeypatch.setenv("MAIL_TOKEN", token + "\r\n")
        assert ends(team.client().bind(**team.binding)).binding.database == str(server.database)

        # This server shows every time nine hours early.
        [lease] = ends(hold(team.blue, "src/a.py", ttl=600)).reservations
        assert 590 <= lease.ttl_seconds <= 600
        assert ends(team.green.reservations()).reservations[0].expires_at == lease.expires_at

    for folder, _, names in os.walk(team.home):
        assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
        for path in (os.path.join(folder, name) for name in names):
            assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
            with open(path, "rb") as file:
                assert token.encode() not in file.read()


def test_state_from_a_newer_release_is_left_alone(one_team):
    path = one_team.home / "bindings.json"
    newer = json.dumps(json.loads(path.read_text()) | {"format": bindings.FORMAT + 1})
    path.write_text(newer)
    ends(one_team.client().bind(**one_team.binding), "refused", "newer_state")
    assert path.read_text() == newer


def test_a_login_in_the_url_is_never_repeated(one_team):
    receipt = one_team.client().bind(**one_team.binding | {"url": "http://u:sesame/x@127.0.0.1/"})
    assert "sesame" not in ends(receipt, "invalid").to_json()
