"""Several repositories, and several mounts of one, on one ledger."""

import shutil

import pytest

from tests.hooks.firing import edit, fire
from tests.support.proxy import before
from tests.support.servers import git
from tests.support.team import Team, ama, ends, hold

pytestmark = pytest.mark.slow


def stage(team, name):
    (team.repo / name).write_text("changed\n")
    git(team.repo, "add", name)


def judged(team, agent, name):
    """What `check`, `check --staged`, the guard and the hook say of editing one file."""
    git(team.repo, "reset", "--quiet", "--hard")
    stage(team, name)
    client = team.client(agent)
    guard = ama("guard", "commit", env=team.environment(agent), cwd=team.repo)
    hook = fire(team, edit("claude", team.repo, name), agent=agent)
    receipts = (client.check([name], require="unclaimed"), client.check(staged=True), guard)
    return {receipt.outcome for receipt in receipts} | {"conflict" if hook else "ok"}


def test_repositories_under_prefixes_see_each_others_paths_and_keep_their_own(server, tmp_path):
    key = str(tmp_path / "product")
    front, back = (
        Team(server, tmp_path / name, project_key=key, prefix=f"{name}/**")
        for name in ("frontend", "backend")
    )
    front.key = back.key = key
    blue, green = front.blue, back.green
    ends(hold(blue, "src/**"))
    ends(hold(green, back.repo / "src/a.py"))
    assert front.live() == [("BlueLake", "frontend/src/**"), ("GreenCastle", "backend/src/a.py")]
    ends(green.check(["src/a.py"]))
    ends(blue.check(["src/a.py"]))
    ends(green.check(["src/auth/login.py"]), "not_held")
    ends(hold(front.client("GreenCastle"), "src/a.py"), "conflict")
    ends(hold(green, "../frontend/shop/src/a.py"), "invalid")
    front.key, back.key = str(front.repo), str(back.repo)
    assert judged(back, "BlueLake", "src/a.py") == {"conflict"}
    assert judged(back, "GreenCastle", "src/auth/login.py") == {"ok"}


def test_on_one_host_a_shared_ledger_needs_prefixes_that_keep_apart(shared_servers, tmp_path):
    server, key = shared_servers("upstream"), str(tmp_path / "product")
    front = Team(server, tmp_path / "front", project_key=key, prefix="web")
    back = Team(server, tmp_path / "back", bind=False, project_key=key)
    client = back.client(home=front.home)
    for prefix in (None, "web", "Web/api"):
        ends(client.bind(**back.binding, prefix=prefix), "refused", "ledger_in_use")
    ends(client.bind(**back.binding, prefix="api"), code="joined")
    ends(hold(front.blue, "**/*.py"))
    ends(hold(back.client("BlueLake", home=front.home), "*.md"))
    assert [r.path for r in client.reservations().reservations] == ["web/**/*.py", "api/*.md"]


def test_one_repository_at_two_mount_paths_is_one_project(team, tmp_path):
    mounted = Team(team.server, tmp_path / "container", bind=False, project_key=team.key)
    shutil.rmtree(mounted.repo)
    shutil.copytree(team.repo, mounted.repo)
    ends(mounted.client().bind(**mounted.binding), code="joined")
    ends(hold(team.blue, "src/auth/**"))
    ends(hold(mounted.green, mounted.repo / "src/auth/login.py"), "conflict")
    ends(hold(mounted.green, mounted.repo / "docs"))
    assert team.live() == [("BlueLake", "src/auth/**"), ("GreenCastle", "docs")]
    ends(team.blue.check(["docs/guide.md"]), "conflict")
    assert judged(mounted, "GreenCastle", "src/auth/login.py") == {"conflict"}


def plain_holder(team, key, *paths):
    team.server.call("ensure_project", human_key=str(key))
    agent = {"project_key": str(key), "program": "plain", "model": "none"}
    team.server.call("register_agent", name="RedStone", **agent)
    reply = team.server.call(
        "file_reservation_paths", project_key=str(key), agent_name="RedStone", paths=paths
    )
    return reply["granted"][0]["id"]


@pytest.mark.parametrize("folder", ["[ab]", "#notes"])
def test_the_folder_of_another_ledger_is_a_name_and_no_pattern(one_team, folder):
    team = one_team
    (team.repo / folder).mkdir()
    plain_holder(team, team.repo / folder, "x.py")
    ends(hold(team.blue, "a/x.py"))
    ends(hold(team.blue, "*/x.py"), "conflict")


@pytest.mark.parametrize(
    "spelling", ["worktree", "symlink", "subfolder", "absolute", "anchored", "parent", "nested"]
)
def test_a_lease_on_another_ledger_of_the_repository_is_in_the_way(one_team, spelling):
    team, key, path = one_team, one_team.folder / "elsewhere", "src/a.py"
    ends(hold(team.blue, "docs/guide.md"))
    if spelling == "worktree":
        git(team.repo, "worktree", "add", "--quiet", str(key))
    elif spelling == "subfolder":
        key, path = team.repo / "src", "a.py"
    elif spelling == "anchored":
        key, path = team.repo / "src", "/a.py"
    elif spelling == "parent":
        key, path = team.folder, "*/src/a.py"
    elif spelling == "nested":
        key, path = team.repo / "src", "a.py"
        git(key, "init", "--quiet")
    else:
        key.symlink_to(team.repo)
        path = f"{key}/{path}" if spelling == "absolute" else path
    lease = plain_holder(team, key, path)

    [conflict] = ends(hold(team.blue, "src/**"), "conflict").conflicts
    assert (conflict.reservation.id, conflict.reservation.agent) == (lease, f"RedStone@{key}")
    ends(team.blue.wait_free(["src/a.py"], for_=0.1), "conflict")
    if spelling == "worktree":
        assert judged(team, "BlueLake", "src/a.py") == {"conflict"}
        ends(team.blue.contact_request(conflict.reservation.agent, reason="a.py", ttl="1d"))
    ends(hold(team.blue, "src/auth/login.py"))
    team.server.call("release_file_reservations", project_key=str(key), agent_name="RedStone")
    ends(hold(team.blue, "src/a.py"))


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_rival_that_makes_its_ledger_during_the_call_still_wins(
    server, proxy, tmp_path, is_remote
):
    root = {"storage_root": tmp_path / "remote"} if is_remote else {}
    team, key = Team(server, tmp_path, url=proxy.url, **root), tmp_path / "feature"
    git(team.repo, "worktree", "add", "--quiet", str(key))
    ends(hold(team.blue, "docs/guide.md"))
    proxy.inject("file_reservation_paths", before(lambda: plain_holder(team, key, "src/a.py")))
    ends(hold(team.blue, "src/a.py"), "conflict", "beaten")


def test_two_state_folders_that_chose_different_keys_see_each_other(one_team):
    team, key = one_team, str(one_team.folder / "chosen")
    ends(hold(team.blue, "src/a.py"))
    green = team.client("GreenCastle", home=team.folder / "second")
    ends(green.bind(**team.binding, project_key=key, prefix="web"))
    ends(green.register(program="pytest", model="none"))
    ends(hold(green, "src/a.py"), "conflict")
    ends(hold(green, "docs/guide.md"))
    ends(hold(team.blue, "docs/**"), "conflict")
    third = team.client(home=team.folder / "third")
    assert key in ends(third.bind(**team.binding), "refused", "several_ledgers").summary


@pytest.mark.parametrize("has_remote", [True, False])
def test_a_second_clone_joins_the_ledger(one_team, has_remote):
    team, clone = one_team, one_team.folder / "clone"
    git(team.folder, "clone", "--quiet", team.key, str(clone))
    if not has_remote:
        git(clone, "remote", "remove", "origin")
    green = team.client(team.green.agent, project=clone)
    plain_holder(team, clone, "docs/guide.md")
    ends(hold(team.blue, "src/**"))
    ends(green.bind(**team.binding, project_key=team.key), code="joined")
    ends(hold(green, clone / "src/a.py"), "conflict")
    ends(hold(team.blue, "docs/**"), "conflict")
    (clone / "LINK.md").symlink_to("README.md")
    ends(hold(green, "LINK.md"))
    ends(hold(team.blue, "README.md"), "conflict")
    team.plain_reserve(green, f"{clone}/new.py")
    ends(hold(team.blue, "new.py"), "conflict")


def test_a_second_clone_makes_no_second_ledger_unasked(one_team):
    team, clone = one_team, one_team.folder / "clone"
    git(team.folder, "clone", "--quiet", team.key, str(clone))
    client = team.client(project=clone)
    assert team.key in ends(client.bind(**team.binding), "refused", "clone_is_bound").summary
    ends(client.bind(**team.binding, project_key=clone), code="created")
