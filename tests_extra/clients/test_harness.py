"""The real clients take the scripted model's steps."""

import pytest

from tests.support.servers import make_repo
from tests_extra.clients.kinds import save
from tests_extra.clients.steps import Compact, Edit, Mcp, Pause, Shell, SubAgent, Write


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "shop", {"a.txt": "old\n"})


def test_edits_land_and_a_session_resumes(client, repo):
    asked = Shell("echo $((1234 * 2))")
    first = client.run(repo, [Edit("a.txt", "old"), SubAgent([Write("new.txt")]), asked])
    assert (repo / "a.txt").read_text() == "edited\n"
    assert (repo / "new.txt").read_text() == "written\n"
    assert "2468" in first.result(asked)
    assert "2468" not in first.told_sub_agents[0]

    second = client.run(repo, [Compact(), Shell("touch after")], resume=first)
    assert second.session == first.session
    assert "2468" in second.told
    assert "Some work was done" in str(second.requests[-1])
    assert (repo / "after").exists()


def test_one_agent_waits_while_another_runs(clients, repo):
    pause, read = Pause(), Shell("cat new.txt")
    first = clients("codex").start(repo, [pause, read])
    pause.wait()
    clients("codex").run(repo, [lambda: Write("new.txt", "from the second\n")])
    pause.release()
    assert "from the second" in first.wait().result(read)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_own_worktree(clients, repo, name):
    run = clients(name).run(repo, [Edit("a.txt", "old")], worktree=True)
    assert (run.folder / "a.txt").read_text() == "edited\n"
    assert (repo / "a.txt").read_text() == "old\n"


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_sandbox(clients, repo, name):
    touch = Shell("touch inside ~/outside")
    run = clients(name).run(repo, [touch], sandbox=True)
    assert "Read-only file system" in run.result(touch)
    assert (repo / "inside").exists()


def test_a_client_reaches_the_server_through_mcp(clients, one_team):
    claude = clients("claude")
    one_team.agent("BlueLake")
    serve = {"command": "ama", "args": ["serve", "--project", one_team.key, "--agent", "BlueLake"]}
    save(claude.home / ".claude.json", {"mcpServers": {"ama": serve}})
    wanted = {"paths": ["src/a.py"], "ttl_seconds": 600, "exclusive": True, "reason": "harness"}
    reserve = Mcp("reserve", wanted)
    run = claude.run(one_team.repo, [reserve])
    held = one_team.server.sql(
        "SELECT path_pattern FROM file_reservations WHERE reason = 'harness'"
    )
    assert held == [{"path_pattern": "src/a.py"}], run.result(reserve)
