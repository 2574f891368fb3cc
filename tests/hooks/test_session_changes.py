"""Sessions that move, restart or overlap, and events that are not as expected."""

import json
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.hooks import handlers, news
from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.hooks.plan import Plan
from agent_mail_adapter.state import setups
from tests.hooks.sessions import QUIETLY, Session, set_up
from tests.support import resident
from tests.support.running import eventually
from tests.support.servers import git, make_repo
from tests.support.team import ends, hold, say


@pytest.fixture
def team(one_team, shared_resident):
    resident.share(shared_resident[0], one_team.home)
    set_up(one_team)
    return one_team


def fire_here(team, name, fired=None, **fields):
    """In this process, where a test can step in."""
    event = {"hook_event_name": name, "session_id": "s1", "cwd": team.key} | fields
    home, client, facts = str(team.home), CLIENTS["claude"], {}
    parsed, chosen = client.parse(event), setups.load(home)
    firing = Firing(client, parsed, home, chosen, facts.update, fired or time.time())
    handlers.handle(firing, Plan(parsed.edits))
    return facts.get("output")


def test_first_edits_at_the_same_time_make_one_agent(team):
    def edit(path):
        with Session(team, "s1") as session:
            return session.edit(path)

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(edit, ["src/a.py", "src/a.py", "README.md"])) == [None] * 3
    assert len(team.rows("agents")) == 1


def test_one_process_has_one_session_under_a_given_name_until_it_is_cleared(team):
    with Session(team, "s1", AGENT_NAME="BlueLake") as client:
        ends(client.ama("reserve src/a.py --ttl 10m --exclusive --reason bd-1"))
        assert "BlueLake holds" in client.edit("src/a.py", session_id="s2")
        told = client.fire("SessionStart", session_id="s3", source="clear")
        assert "you are BlueLake" in told["additionalContext"]
        assert client.edit("README.md", session_id="s3") is None
        client.fire("SessionEnd", reason="clear")
        with Session(team, "s1", AGENT_NAME="BlueLake") as resumed:
            resumed.fire("SessionStart", source="resume")
            assert "BlueLake holds" in resumed.edit("src/a.py")


def test_a_late_end_takes_nothing_from_the_resumed_session(team):
    with Session(team, "s1") as first:
        first.edit("src/a.py")
        first.edit("README.md")
        first.edit("docs/guide.md", sub="a1")
    ended = time.time()
    with Session(team, "s1") as resumed, Session(team, "s2") as other:
        resumed.fire("SessionStart", source="resume")
        assert resumed.edit("src/a.py") is resumed.edit("docs/guide.md", sub="a1") is None
        fire_here(team, "SessionEnd", ended)
        assert "blocked by another" in other.edit("src/a.py")
        assert "blocked by another" in other.edit("docs/guide.md")
        resumed.fire("SessionEnd")
        eventually(lambda: other.edit("src/a.py") is other.edit("docs/guide.md") is None)


def test_a_launcher_is_not_taken_for_the_client(team):
    script = "import subprocess, sys; subprocess.run(sys.argv[1:-1])"
    launcher = ["sh", "-c", 'exec "$0" -ISc "$@" last', sys.executable, script]
    with Session(team, "s1", launcher=launcher) as first, Session(team, "s2") as second:
        assert first.edit("src/a.py") is None
        assert "blocked by another" in second.edit("src/a.py")


def test_an_agent_is_followed_out_of_its_repositories(team):
    worktree, yard = team.folder / "own", make_repo(team.folder / "yard")
    git(team.repo, "worktree", "add", "-q", str(worktree))
    there = team.client(project=yard)
    ends(there.bind(**team.binding))
    set_up(team, yard)
    with Session(team, "s1", folder=worktree) as session:
        assert session.write("src/a.py", "x") == session.write(yard / "README.md", "x") == QUIETLY
        me = session.name()
        session.folder = str(team.folder)
        shutil.rmtree(worktree)
        team.plain_send(team.green, me, thread_id=None, ack_required=True)
        assert f"`--project {team.key}`: Mail for you" in session.news()
        assert "You owe 1" in session.fire("Stop")["additionalContext"]
        session.fire("UserPromptSubmit")
        ends(there.check(["README.md"], require="unclaimed"), "conflict")
        session.fire("SessionEnd", cwd=str(worktree))
        eventually(lambda: not there.check(["README.md"], require="unclaimed").conflicts)
    assert list((team.home / "sessions").iterdir()) == []


def test_mail_is_told_though_the_rest_of_the_look_runs_out_of_time(team, monkeypatch):
    def too_slow(_):
        raise TimeoutError

    with Session(team, "s1") as session:
        say(team.green, session.name())
        monkeypatch.setattr(news, "_losses", too_slow)
        monkeypatch.setattr(news.Places, "present", too_slow)
        assert "Taking auth." in fire_here(team, "PostToolUse")


def test_odd_names_are_claimed_as_files_and_a_new_folder_is_checked(team):
    (team.repo / ".gitignore").write_text("*.log\n")
    (team.repo / "link").symlink_to("README.md")
    hold(team.green, "**/*.py", "docs")
    names = ["NOTICE", "[id].tsx", "a b/é.txt", "link"]
    with Session(team, "s1") as first, Session(team, "s2") as second:
        command = "mkdir 'a b'; echo x | tee NOTICE '[id].tsx' 'a b/é.txt' link 'a\".log'"
        assert first.do(command) == QUIETLY
        for name in (*names, "README.md"):
            assert "blocked by another" in second.edit(name), name
        assert second.edit("i.tsx") is None
        assert "GreenCastle" in first.before_shell("cp -r src docs/new")["permissionDecisionReason"]


def test_a_sub_agents_commands_keep_their_meaning(team):
    with Session(team, "s1") as session:
        assert session.shell("cat <<E\ntext\nE", sub="a1")[1] == "text\n"
        for command, output in [("cat <<E\ntext", "text"), ("echo a \\", "a")]:
            assert session.before_shell(command, sub="a1") == {}
            assert session.run(["bash", "-c", command])[1].strip(" \\\n") == output
        assert session.ama("whoami", sub="x@team").agent != session.ama("whoami").agent


def test_an_edit_without_a_usable_session_is_denied_and_a_read_is_not(team):
    with Session(team, "s1") as session:
        for odd in ({"session_id": None}, {"session_id": ["s1"]}, {"agent_id": "a\nb"}):
            assert "has no usable" in session.edit("src/a.py", **odd)
            assert session.news(**odd) is None
        assert "blocked" in session.edit("src/a\0.py")
        assert session.fire("PreToolUse", tool_name="Bash", tool_input=None, cwd=None) == {}
    assert team.rows("agents") == []


def test_a_second_session_does_not_commit_as_the_writer_of_the_worktree(team):
    ends(team.client("BlueLake").register(program="p", model="m", worktree=team.key))
    with Session(team, "s1") as writer, Session(team, "s2") as other:
        writer.write("src/a.py", "new")
        git(team.repo, "add", "-A")
        ends(other.ama("guard commit"), "conflict")
        assert ends(writer.ama("guard commit")).agent == "BlueLake"


def test_a_commit_in_a_shell_without_git_hooks_is_checked_before_it_runs(team):
    def stops(command):
        tool = {"tool_name": "run_shell_command", "tool_input": {"command": command}}
        return "GreenCastle" in json.dumps(session.fire("BeforeTool", client="gemini", **tool))

    hold(team.green, "src")
    for name in ("src/a.py", "README.md"):
        (team.repo / name).write_text("new")
    with Session(team, "s1") as session:
        assert stops("git commit -am x")
        assert stops("cd src && git add . && git commit -m \"$(cat <<'E'\nx\nE\n)\"")
        assert not stops("git add README.md && git commit -m src")
        git(team.repo, "add", "-A")
        assert stops("git commit -m x")
        assert not stops("git commit -m x README.md")
        assert not stops("git restore --staged src && git commit -m x")
    assert team.live() == [("GreenCastle", "src")]
