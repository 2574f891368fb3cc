"""Two terminals of one client share a checkout. Claims follow the work, and none of it is lost.

Starting a client is slow, so one test goes through all the situations, each with files of its own.
Claude Code and Codex run their commands in their sandboxes.
"""

import json
import re
import sys

import pytest

from agent_mail_adapter.state import setups
from tests.support.running import eventually
from tests.support.servers import git
from tests.support.team import Team, ends, say
from tests_extra.clients import files_server
from tests_extra.clients.kinds import ASKED
from tests_extra.clients.steps import Edit, Mcp, Pause, Refusal, Shell, SubAgent, Write
from tests_extra.clients.test_protection import claims, set_up, text

FILES = dict.fromkeys(["plain.txt", "quiet.txt", "edit.txt", "script.txt", "tool.txt"], "old\n")


@pytest.fixture
def shop(client, desk, shared_servers, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, files=FILES | {ASKED: "old\n"}, bind=False)
    client.kind.add_server(client.home, "files", [sys.executable, files_server.__file__])
    set_up(client, team)
    return team


def test_claims_follow_the_work_and_none_is_lost(client, desk, shop):
    one, two = desk.open(shop.repo), desk.open(shop.repo)
    an_uncontended_task_adds_little(shop, one)
    author = an_agent_at_work_blocks_edits_and_a_reset(shop, one, two)
    an_idle_agent_blocks_nothing_and_gets_its_work_back(shop, one, two, author)
    a_sub_agent_fixes_its_parents_file(shop, one)
    a_stopped_sub_agent_leaves_no_claim(shop, one, two)
    a_new_session_goes_on_with_the_terminals_file(shop, one)
    if client.name == "codex":
        a_command_that_outlasts_its_tool_is_saved(shop, one)
    else:  # Codex fires no event then.
        a_turn_that_fails_leaves_no_claim(shop, one)
    if client.name == "opencode":
        an_undo_of_anothers_work_is_told(shop, one, two)
    a_declined_edit_leaves_nothing(shop, one, two)
    the_person_sees_mail_and_a_merge_conflict(shop, two)
    assert shop.rows("file_reservations") == []


def by_script(path, content):
    return Shell(f"python3 - <<'EOF'\nopen({path!r}, 'w').write({content!r})\nEOF")


def copies_of(shop, path):
    return ends(shop.client().saved_list(paths=[path])).saved


def wait_until_free(shop, path):
    """A turn's last hook may still run when the client already shows its prompt."""
    eventually(lambda: path not in claims(shop))


def gets_back(shop, terminal, path, content):
    """The agent hears that its work is gone, and restores the copy that the notice names."""
    pause, notice = Pause(), rf'Your uncommitted changes to "{path}" \(saved copy (\d+)\)'
    script = terminal.begin(pause)
    [copy] = set(re.findall(notice, script.told))
    script.steps.append(restore := Mcp("saved_restore", {"id": int(copy)}))
    pause.release()
    terminal.finish(script)
    assert text(shop, path) == content, terminal.result(restore)
    return script.told


def an_uncontended_task_adds_little(shop, one):
    def context_after(*steps):
        return len(json.dumps(one.turn(*steps).requests[-1]))

    def task(name):
        return Edit(f"{name}.txt", "old"), Write(f"{name}.new"), Shell(f"echo more >> {name}.new")

    chosen = setups.load(str(shop.home))
    start = context_after(Shell("true"))
    setups.store(str(shop.home), [])
    plain = context_after(*task("plain"))
    setups.store(str(shop.home), chosen)
    protected = context_after(*task("quiet"))
    assert [len(copies_of(shop, name)) for name in ("plain.new", "quiet.new")] == [0, 2]
    assert (protected - plain) - (plain - start) < 500


def an_agent_at_work_blocks_edits_and_a_reset(shop, one, two):
    files, pause = ["edit.txt", "script.txt", "tool.txt"], Pause()
    by_tool = Mcp("put", {"path": str(shop.repo / "tool.txt"), "text": "first\n"}, "files")
    work = Edit("edit.txt", "old", "first"), by_script("script.txt", "first\n"), by_tool
    working = one.begin(*work, pause)
    pause.wait()
    author = claims(shop)["edit.txt"]
    attempts = [*(Edit(path, "first") for path in files), Shell("git reset --hard")]
    two.turn(*attempts)
    two.shows(f"ama: Stopped a git command: {author} is working on")
    for attempt in attempts:
        assert f"{author} is working on" in two.result(attempt)
    for path in files:
        assert text(shop, path) == "first\n"
        assert [copy.agent for copy in copies_of(shop, path)] == [author]
    pause.release()
    one.finish(working)
    return author


def an_idle_agent_blocks_nothing_and_gets_its_work_back(shop, one, two, author):
    wait_until_free(shop, "edit.txt")
    told = two.turn(Edit("edit.txt", "first", "first\nsecond"), by_script("script.txt", "x\n")).told
    assert (text(shop, "edit.txt"), text(shop, "script.txt")) == ("first\nsecond\n", "x\n")
    assert f'"edit.txt" also has {author}\'s uncommitted changes' in told
    assert f'You overwrote or removed {author}\'s uncommitted changes in "script.txt"' in told
    two.shows(f'ama: This agent overwrote {author}\'s uncommitted changes in "script.txt"')
    wait_until_free(shop, "script.txt")
    told = gets_back(shop, one, "script.txt", "first\n")
    assert f'"edit.txt" changed by {copies_of(shop, "edit.txt")[0].agent}' in told


def a_sub_agent_fixes_its_parents_file(shop, one):
    fixed = Pause()  # Claude Code's sub-agents run in the background.
    one.turn(Write("kin.txt"), SubAgent([Edit("kin.txt", "written"), fixed.release]), fixed)
    assert text(shop, "kin.txt") == "edited\n"


def a_stopped_sub_agent_leaves_no_claim(shop, one, two):
    start, pause = Pause(), Pause()
    one.begin(SubAgent([start, Write("sub.txt"), pause]))
    if one.kind.name == "claude":  # Or the end of the parent's own turn would end the claim.
        one.wait("Waiting for 1 background agent")
    start.release()
    pause.wait()
    assert "sub.txt" in claims(shop)
    one.stop_sub_agents()
    if one.kind.name in ("gemini", "copilot"):  # Its parent is not seen to stop until a later turn.
        one.turn()
    wait_until_free(shop, "sub.txt")
    two.turn(Edit("sub.txt", "written"))
    assert text(shop, "sub.txt") == "edited\n"
    pause.release()


def a_new_session_goes_on_with_the_terminals_file(shop, one):
    pause = Pause()
    one.begin(Write("own.txt"), pause)
    pause.wait()
    assert "own.txt" in claims(shop)
    one.interrupt()
    pause.release()
    one.start_anew()
    told = one.turn(Edit("own.txt", "written")).told
    assert text(shop, "own.txt") == "edited\n"
    # Codex's shared server hides the terminal, so the earlier session is another, idle agent.
    assert ('uncommitted changes in "own.txt"' in told) is (one.kind.name == "codex")


def a_command_that_outlasts_its_tool_is_saved(shop, one):
    def let_it_write():
        (shop.repo / ".git/go").touch()
        eventually((shop.repo / "late.txt").exists)

    command = "until [ -e .git/go ]; do sleep 0.1; done; touch late.txt"
    [call] = one.kind.tool("exec_command", {"cmd": command, "login": False, "yield_time_ms": 250})
    one.turn(call, let_it_write)
    eventually(lambda: copies_of(shop, "late.txt"))


def a_turn_that_fails_leaves_no_claim(shop, one):
    one.begin(Write("failed.txt"), Refusal())
    one.wait("The model refuses")
    assert copies_of(shop, "failed.txt")
    wait_until_free(shop, "failed.txt")


def an_undo_of_anothers_work_is_told(shop, one, two):
    waiting = one.begin(Shell("touch began; until [ -e undone.txt ]; do sleep 0.1; done"))
    eventually((shop.repo / "began").exists)
    two.turn(Write("undone.txt"))
    one.finish(waiting)
    one.enter("/undo")
    one.until(lambda: not (shop.repo / "undone.txt").exists(), "undo the other's work")
    one.press("C-u")  # It puts the prompt back.
    gets_back(shop, two, "undone.txt", "written\n")


def a_declined_edit_leaves_nothing(shop, one, two):
    one.begin(Edit(ASKED, "old"))
    one.decline()
    wait_until_free(shop, ASKED)
    assert (text(shop, ASKED), list(copies_of(shop, ASKED))) == ("old\n", [])
    editing = two.begin(Edit(ASKED, "old"))
    two.accept()
    two.finish(editing)
    assert text(shop, ASKED) == "edited\n"


def the_person_sees_mail_and_a_merge_conflict(shop, two):
    me, subject = copies_of(shop, ASKED)[0].agent, "See [this](http://127.0.0.1) __now__"
    ends(say(shop.blue, me, subject=subject, ack_required=True))
    script = two.turn()
    two.shows(f'ama: Mail for {me} from "BlueLake": "{subject}"')
    if two.kind.name != "opencode":
        two.shows(f"ama: Reminded {me} of 1 unanswered message")
        two.until(lambda: "Before you stop" in script.told, "remind the model")
        two.wait_until_idle()
        assert "reported a problem" not in two.screen
    tree = shop.folder / "tree"
    git(shop.repo, "worktree", "add", "-q", "-b", "other", str(tree))
    (tree / "both.txt").write_text("theirs\n")
    git(tree, "add", "both.txt")
    git(tree, "commit", "-qm", "Add a file")
    two.turn(Write("both.txt"))
    two.shows('ama: In a merge, "both.txt" would conflict with')
    if two.kind.name == "claude":
        two.shows(f"ama: {me} |")  # The status line.
