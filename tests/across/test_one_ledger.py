"""Several repositories, and several mounts of one, on one ledger."""

import shutil

from tests.hooks.firing import edit, fire
from tests.support.servers import git
from tests.support.team import Team, ama, ends, hold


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
