"""Work that anyone else takes away is told, and comes back byte for byte."""

import re
import shutil

import pytest

from agent_mail_adapter.work.disk import LARGEST_FILE
from tests.hooks.sessions import QUIETLY, Session, set_up
from tests.support import proxy as faults
from tests.support.servers import git
from tests.support.team import Team, ends
from tests.work.support import BLUES, FILES, A, claims, offered, script, script_writing

UNFORESEEN = {
    "a heredoc": script_writing("a.py", "red\n"),
    "a removal": script("os.remove('a.py')"),
    "git inside a script": script("os.system('git reset -q --hard')"),
    "xargs": "echo a.py | xargs git checkout -q --",
}


@pytest.mark.parametrize("way", UNFORESEEN)
def test_both_agents_hear_once_of_work_that_was_destroyed_by(team, blue, red, way):
    blue.write("a.py", BLUES)
    told = red.do(UNFORESEEN[way]).told
    assert "You overwrote or removed BlueLake's uncommitted changes" in told
    heard = blue.do("true").told
    assert "overwritten or removed by RedStone" in heard
    assert offered(team, told) == offered(team, heard) == [BLUES]
    assert blue.do("true") == red.do("true") == QUIETLY


WITHOUT_A_HOOK = {
    "reset": lambda repo: git(repo, "reset", "-q", "--hard"),
    "stash": lambda repo: git(repo, "stash", "-q"),
    "checkout": lambda repo: git(repo, "checkout", "-qf"),
    "an editor": lambda repo: (repo / "a.py").write_text(f"{A}# The person's\n"),
}


@pytest.mark.parametrize("way", WITHOUT_A_HOOK)
def test_the_author_hears_of_a_loss_without_a_hook_and_the_advice_works(team, blue, way):
    blue.write("a.py", BLUES)
    WITHOUT_A_HOOK[way](team.repo)
    told = blue.news()
    assert "overwritten or removed by a person" in told
    assert blue.do(re.search(r"`(ama saved restore[^`]*)`", told)[1]).denial == ""
    assert (team.repo / "a.py").read_text() == BLUES
    assert claims(team) == [("BlueLake", "a.py")]


def test_new_files_come_back_after_their_worktree_is_removed(team, start):
    other, data = team.folder / "other", b"\xef\xbb\xbfone\r\n\0\xff"
    git(team.repo, "worktree", "add", "-q", other)
    blue = start("BlueLake", folder=other)
    blue.write("d i r/é.bin", data)
    git(team.repo, "worktree", "remove", "--force", other)
    blue.folder = team.key
    [id_] = re.findall(r"copy (\d+)", blue.prompt())
    ends(team.client().saved_restore(id=int(id_), to=str(team.folder / "back")))
    assert (team.folder / "back").read_bytes() == data


@pytest.mark.parametrize(
    "then",
    [
        ["commit", "-qam", "Work"],
        ["switch", "-qc", "side"],
        ["add", "-A"],
    ],
    ids=" ".join,
)
def test_work_that_git_has_kept_is_no_loss(team, blue, then):
    blue.write("a.py", BLUES)
    git(team.repo, *then)
    assert blue.news() is None


def test_work_that_was_committed_on_another_branch_is_no_loss(team, blue):
    blue.write("a.py", BLUES)
    git(team.repo, "switch", "-qc", "side")
    git(team.repo, "commit", "-qam", "Work")
    git(team.repo, "switch", "-q", "main")
    assert blue.news() is None


def test_a_persons_changes_are_saved_before_an_edit_replaces_them(team, blue):
    (team.repo / "a.py").write_text("The person's own")
    assert blue.write("a.py", BLUES) == QUIETLY
    assert [(each.agent, each.size) for each in team.client().saved_list().saved] == [
        ("BlueLake", len(BLUES)),
        (None, len("The person's own")),
    ]


def test_the_last_edit_of_a_killed_client_is_saved_at_another_agents_next_step(team, blue, red):
    blue.edit("a.py")
    (team.repo / "a.py").write_text(BLUES)
    blue.__exit__()
    assert offered(team, red.do(UNFORESEEN["a heredoc"]).told) == [BLUES]


def test_a_file_that_is_too_large_is_claimed_and_said_to_have_no_copy(team, blue):
    assert "No copy" in blue.write("big.bin", bytes(LARGEST_FILE + 1)).told
    assert claims(team) == [("BlueLake", "big.bin")]
    assert not team.client().saved_list().saved


def test_work_is_saved_and_losses_are_told_while_the_server_is_down(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with faults.FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url, files=FILES)
    set_up(team)
    with Session(team, "s1") as blue:
        assert blue.do(script_writing("a.py", BLUES)) == QUIETLY
        git(team.repo, "reset", "-q", "--hard")
        assert offered(team, blue.news()) == [BLUES]


def test_a_look_that_fails_blocks_nothing_and_is_told_once(team, blue):
    blue.write("b.py", "b")
    shutil.rmtree(team.home / "saved")
    (team.home / "saved").touch()
    assert "could not see what this tool changed" in blue.write("a.py", BLUES).told
    assert blue.write("a.py", f"{BLUES}\n") == QUIETLY
