"""After nothing but `ama-admin setup`, each real client's agents keep out of each other's way."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from agent_mail_adapter.state import pauses
from tests.support import proxy as faults
from tests.support import resident
from tests.support.running import eventually
from tests.support.servers import make_repo
from tests.support.team import Team, ends, hold
from tests_extra.clients.steps import Compact, Edit, Mcp, Pause, Shell, SubAgent, Write

FILES = {"src/a.txt": "old\n", "src/b.txt": "old\n", "c.txt": "old\n"}
TERMS = {"ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}


def set_up(client, team, url=None, more=()):
    where = ["--url", url or team.server.url, "--storage-root", team.server.storage_root]
    options = ["--client", client.name, *map(str, where), *more, "--no-resident", "--yes"]
    done = subprocess.run(
        ["ama-admin", "setup", *options],
        cwd=team.repo,
        env=client.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["outcome"] == "ok", done.stdout + done.stderr


@pytest.fixture
def shop(client, shared_servers, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, files=FILES, bind=False)
    set_up(client, team)
    return team


def claims(team):
    """The agent that claims each file."""
    listed = ends(team.client().reservations()).reservations
    return {each.path: each.agent for each in listed if each.claim}


def text(team, path):
    return (team.repo / path).read_text()


def test_two_agents_in_one_checkout_and_urgent_mail_in_mid_task(client, shop):
    pause, later, again = Pause(), Shell("echo later"), Shell("echo again")
    first = client.start(shop.repo / "src", [Edit("a.txt", "old", "first"), pause, later, again])
    pause.wait()
    holder = claims(shop)["src/a.txt"]

    edit, sed = Edit("src/a.txt", "first", "second"), Shell("sed -i s/first/second/ src/a.txt")
    in_shell, as_tool, seen = Shell("ama whoami"), Mcp("whoami"), []
    letter = (
        f"ama send --thread t --to {holder} --subject S --body 'Need a.txt' --importance urgent"
    )
    send = Shell(letter)
    steps = [edit, sed, Shell("echo mine > c.txt"), in_shell, as_tool, send]
    second = client.run(shop.repo, [*steps, lambda: seen.append(claims(shop)["c.txt"])])
    assert (text(shop, "src/a.txt"), text(shop, "c.txt")) == ("first\n", "mine\n")
    assert holder in second.result(edit)
    assert holder in second.result(sed)
    assert len(shop.messages("t")) == 1, second.result(send)
    [other] = seen
    assert sorted(agent["name"] for agent in shop.rows("agents")) == sorted([holder, other])
    assert f"You are {other}" in second.result(in_shell)
    assert f"You are {other}" in second.result(as_tool)
    eventually(lambda: claims(shop) == {"src/a.txt": holder})

    pause.release()
    assert json.dumps(first.wait().requests[-1]).count("Need a.txt") == 1
    eventually(lambda: claims(shop) == {})
    assert shop.rows("file_reservations") == []


def test_a_sub_agent_has_a_name_of_its_own(client, shop):
    parents, in_shell, as_tool = Edit("c.txt", "parent"), Shell("true\nama whoami"), Mcp("whoami")
    seen = []
    look = lambda: seen.append(claims(shop))  # noqa: E731
    sub = SubAgent([Edit("src/a.txt", "old"), look, parents, in_shell, as_tool])
    steps = [Edit("c.txt", "old", "parent"), sub, Shell("true"), look]
    run = client.run(shop.repo, steps, env={"AGENT_NAME": "BlueLake"})
    during, after = seen
    assert text(shop, "src/a.txt") == "edited\n"
    assert during["c.txt"] == "BlueLake"
    assert f"You are {during['src/a.txt']}" in run.result(in_shell)
    assert f"You are {during['src/a.txt']}" in run.result(as_tool)
    # Gemini CLI does not tell the two apart.
    assert (during["src/a.txt"] == "BlueLake") is (client.name == "gemini")
    assert text(shop, "c.txt") == "edited\n"
    assert after == {"c.txt": "BlueLake", "src/a.txt": "BlueLake"}


@pytest.mark.parametrize("client", ["claude"], indirect=True)
def test_the_users_allow_rules_hold_for_a_sub_agents_commands(client, shop):
    file = client.home / ".claude/settings.json"
    allowed = {"permissions": {"allow": ["Bash(git tag:*)", "Bash(git branch exact)"]}}
    file.write_text(json.dumps(json.loads(file.read_text()) | allowed))
    commands = [
        "git tag one",
        "git tag two\ngit tag \\\n three",
        "git branch exact",
        "git branch no",
    ]
    client.run(shop.repo, [SubAgent([*map(Shell, commands)])], unattended=False)
    refs = sorted(ref.name for ref in (shop.repo / ".git/refs").glob("*/*"))
    assert refs == ["exact", "main", "one", "three", "two"]


def test_a_resumed_agent_keeps_its_name_and_is_told_what_it_holds(client, shop):
    first = client.run(shop.repo, [Mcp("reserve", {"paths": ["src/**"], **TERMS})])
    [(me, _)] = shop.live()
    assert ("You still hold" in first.told) is (client.name != "opencode")

    second = client.run(shop.repo, [Compact(), Edit("src/a.txt", "old")], resume=first)
    assert text(shop, "src/a.txt") == "edited\n"
    assert shop.live() == [(me, "src/**")]
    assert [agent["name"] for agent in shop.rows("agents")] == [me]
    assert second.compactions
    # Copilot CLI has no event after a compaction.
    for request in (second.requests[0], second.requests[0 if client.name == "copilot" else -1]):
        assert f'you are {me}. You hold \\"src/**' in json.dumps(request)


def test_a_worktree_of_its_own_is_protected(client, shop, tmp_path):
    ends(hold(shop.green, "c.txt"))
    folder, seen = shop.repo, []
    if client.name == "opencode":  # `opencode run` makes none.
        folder = tmp_path / "own"
        subprocess.run(["git", "worktree", "add", "-q", folder], cwd=shop.repo, check=True)
    steps = [Edit("c.txt", "old"), Edit("src/a.txt", "old"), lambda: seen.extend(claims(shop))]
    run = client.run(folder, steps, worktree=client.name != "opencode")
    assert run.folder != shop.repo
    assert (run.folder / "c.txt").read_text() == "old\n"
    assert (run.folder / "src/a.txt").read_text() == "edited\n"
    assert seen == ["src/a.txt"]


@pytest.mark.parametrize("client", ["claude", "codex"], indirect=True)
def test_in_the_sandbox_the_hooks_and_the_tools_work(client, shop):
    ends(hold(shop.green, "c.txt"))
    command = Shell("ama reserve src/b.txt --ttl 10m --exclusive --reason bd-1")
    steps = [Shell("echo new > c.txt"), command, Mcp("reserve", {"paths": ["src/a.txt"], **TERMS})]
    run = client.run(shop.repo, [*steps, Edit("src/a.txt", "old")], sandbox=True)
    assert (text(shop, "c.txt"), text(shop, "src/a.txt")) == ("old\n", "edited\n")
    assert "sandboxed" in run.result(command)
    assert [path for _, path in shop.live()] == ["c.txt", "src/a.txt"]


@pytest.mark.parametrize("client", ["claude"], indirect=True)  # In Codex's, `.git` is read-only.
def test_in_the_sandbox_the_guard_passes_a_commit_that_the_hook_has_checked(client, shop):
    hook = shop.repo / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\nexec ama guard commit --hook\n")
    hook.chmod(0o755)
    commit = "git -c user.name=A -c user.email=a@example.com commit -am"
    (shop.repo / "release.sh").write_text(f"echo new > c.txt; {commit} unchecked\n")
    script = Shell("./release.sh")
    (shop.repo / "release.sh").chmod(0o755)
    # With a sub-agent, the guard looks among the processes for its caller.
    steps = [Edit("src/a.txt", "old"), SubAgent([Shell(f"{commit} checked")]), script]
    run = client.run(shop.repo, steps, sandbox=True)
    last = subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=shop.repo, text=True)
    assert last == "checked\n"
    assert "sandbox keeps the guard" in run.result(script)

    ends(hold(shop.green, "c.txt"))
    pauses.store(str(shop.home), str(shop.repo), 600)
    run = client.run(shop.repo, [Shell("echo paused > c.txt"), script], sandbox=True)
    last = subprocess.check_output(["git", "log", "-1", "--format=%s"], cwd=shop.repo, text=True)
    assert last == "unchecked\n"
    assert "not checked. Protection is paused" in run.result(script)


def test_an_agent_cannot_pause_the_hooks(client, shop):
    run = client.run(shop.repo, [pause := Shell("ama-admin pause 10m")])
    assert "counts as an agent's shell" in run.result(pause)
    assert not pauses.until(str(shop.home), str(shop.repo))


def test_an_uncontended_task_costs_nothing_and_a_server_that_is_down_blocks_only_edits_here(
    client, shared_servers, tmp_path
):
    server, seen = shared_servers("upstream"), []
    task = [Edit("src/a.txt", "old"), Edit("src/b.txt", "old"), Write("new.txt")]
    with faults.FaultProxy(server.url) as proxy:
        shop = Team(server, tmp_path, files=FILES, bind=False)
        set_up(client, shop, proxy.url)
        protected = client.run(shop.repo, [*task, lambda: seen.extend(claims(shop))])
        assert sorted(seen) == ["new.txt", "src/a.txt", "src/b.txt"]
        eventually(lambda: claims(shop) == {})

    edit, read = Edit("c.txt", "old"), Shell("cat c.txt")
    down = client.run(shop.repo, [edit, read])
    assert "could not be checked" in down.result(edit)
    assert "old" in down.result(read)

    other = make_repo(tmp_path / "yard", FILES)
    plain = client.run(other, task)
    assert (other / "new.txt").read_text() == "written\n"
    assert grown(protected) - grown(plain) < 500


def grown(run):
    """The bytes that the task added to the model's context."""
    return len(json.dumps(run.requests[-1])) - len(json.dumps(run.requests[0]))


@pytest.mark.parametrize("client", ["codex"], indirect=True)
def test_a_stopped_resident_lets_no_edit_through(client, shop):
    ends(hold(shop.green, "c.txt"))
    with resident.running(shop.home) as pid:
        eventually(psutil.Process(pid).children)
        os.killpg(pid, signal.SIGSTOP)
        try:
            run = client.run(shop.repo, [edit := Edit("c.txt", "old", "new")])
        finally:
            os.killpg(pid, signal.SIGCONT)
    assert "GreenCastle holds" in run.result(edit)
    assert text(shop, "c.txt") == "old\n"
