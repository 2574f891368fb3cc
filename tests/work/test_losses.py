"""Work that anyone else takes away is told, and comes back byte for byte."""

import re
import shutil
import stat
from unittest.mock import patch

import pytest

from agent_mail_adapter.hooks import tool_use
from agent_mail_adapter.project import git_reader, sessions
from agent_mail_adapter.work.disk import LARGEST_FILE
from tests.audit.report.support import drawn
from tests.hooks.sessions import QUIETLY, Session, set_up
from tests.support import proxy as faults
from tests.support.servers import git
from tests.support.team import Team, ends
from tests.work.support import BLUES, FILES, A, claims, let_pass, offered, script, script_writing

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


@pytest.mark.parametrize("way", ["restore", "rewrite"])
def test_the_report_has_a_loss_once_and_knows_when_the_work_is_back(team, blue, red, way):
    def findings():
        return [call for call in drawn(team.repo)["calls"] if call["kind"] == "finding"]

    blue.write("a.py", BLUES)
    red.do(UNFORESEEN["a removal"])
    copy = findings()[0]["receipt"]["detail"]["copy"]
    ends(team.client().saved_restore(id=copy, to=str(team.folder / "aside")))
    [lost] = findings()
    assert (lost["agents"], lost["paths"]) == (["bluelake", "redstone"], ["a.py"])
    assert not lost["recovered"] and "def blue" not in str(lost)
    if way == "restore":
        ends(red.ama(f"saved restore --id {copy}"))
    else:
        red.do(script_writing("a.py", BLUES))
    assert findings()[0]["recovered"] > lost["at"]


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


def test_a_roll_back_to_an_earlier_version_of_the_author_is_a_loss(team, blue):
    blue.write("a.py", BLUES)
    blue.write("a.py", f"{BLUES}more = 1\n")
    (team.repo / "a.py").write_text(BLUES)
    assert offered(team, blue.news()) == [f"{BLUES}more = 1\n"]


def test_the_agent_that_destroyed_claimed_work_can_put_it_back(team, blue, red):
    blue.write("a.py", BLUES)
    told = red.do(UNFORESEEN["a heredoc"]).told
    ends(red.ama(re.search(r"`ama (saved restore[^`]*)`", told)[1]))
    assert (team.repo / "a.py").read_text() == BLUES
    assert blue.news() is None


def test_a_script_that_destroys_a_persons_changes_is_told_where_they_are(team, blue):
    (team.repo / "a.py").write_text("The person's own")
    blue.prompt()
    assert offered(team, blue.do(UNFORESEEN["xargs"]).told) == ["The person's own"]


def test_an_agent_whose_tests_run_does_not_become_an_author(team, blue, red):
    _, end = red.start("Bash", {"command": "make test"})
    blue.write("a.py", BLUES)
    assert blue.do(script_writing("a.py", f"{BLUES}more = 1\n")) == QUIETLY
    assert blue.do(script_writing("n.py", "one\n")) == blue.write("n.py", "one\ntwo") == QUIETLY
    assert blue.write("a.py", f"{BLUES}more = 2\n") == QUIETLY
    assert blue.do("git add n.py && git commit -qm New") == QUIETLY
    assert end() == ""
    blue.stop()
    assert "stopped once" in red.do("git reset --hard").denial


def test_what_a_person_may_have_written_is_not_lost_as_the_agents_own(team, blue):
    blue.start("Bash", {"command": "declined"})
    let_pass(team, 120)
    (team.repo / "b.py").write_text("first = 1")
    blue.prompt()
    (team.repo / "b.py").write_text("The person's own")
    assert blue.news() is None
    assert offered(team, blue.do("git reset --hard").told) == ["The person's own"]


def test_a_loss_during_the_authors_own_long_command_blames_nobody_else(team, blue):
    blue.write("a.py", f"import os\n{BLUES}")
    _, end = blue.start("Bash", {"command": "make fix test"})
    let_pass(team, 11)
    (team.repo / "a.py").write_text(BLUES)
    assert "perhaps by that command" in end()
    assert claims(team) == [("BlueLake", "a.py")]


def test_the_copy_of_a_file_goes_once_git_ignores_it(team, blue):
    blue.write(".env", "PASSWORD=1")
    blue.do("echo .env >> .gitignore")
    assert [each.path for each in team.client().saved_list().saved] == [".gitignore"]
    assert claims(team) == [("BlueLake", ".gitignore")]


def test_a_large_loss_is_told_whole_with_a_few_git_processes(team, blue):
    blue.do(script("for n in range(150): open(f'{n}.py', 'w').write(f'n = {n}')"))
    git(team.repo, "add", "-A")
    git(team.repo, "commit", "-qm", "Many")
    blue.do(script("for n in range(150): open(f'{n}.py', 'w').write(f'm = {n}')"))
    git(team.repo, "reset", "-q", "--hard")
    counted = patch.object(git_reader, "git", wraps=git_reader.git)
    with sessions.local_context_at(team.key, str(team.home)) as local, counted as processes:
        assert "145 more" in tool_use.news_of_work(local, "claude:bluelake")
    assert 0 < processes.call_count < 6


def test_an_empty_new_file_that_vanishes_is_no_loss(team, blue):
    blue.do(script_writing(".bash_profile", ""))
    (team.repo / ".bash_profile").unlink()
    assert (blue.prompt(), blue.shown) == ("", [])


def test_a_copy_follows_a_chmod(team, blue):
    blue.write("run.sh", "true")
    blue.do("chmod 755 run.sh")
    (team.repo / "run.sh").unlink()
    ends(blue.ama(re.search(r"`ama (saved restore[^`]*)`", blue.news())[1]))
    assert stat.S_IMODE((team.repo / "run.sh").stat().st_mode) == 0o755


@pytest.mark.parametrize("then", ["x = a + b * c\r\n", "x = a + b * c\ny = 1\n"])
def test_a_change_of_signs_alone_can_be_lost(team, blue, then):
    blue.write("a.py", "x = a + b * c\n")
    blue.do("git commit -qam Sum")
    blue.write("a.py", "x = (a + b) * c\n")
    (team.repo / "a.py").write_bytes(then.encode())
    assert offered(team, blue.news()) == ["x = (a + b) * c\n"]


def test_work_that_was_committed_before_its_worktree_went_is_no_loss(team, start):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    blue = start("BlueLake", folder=team.folder / "other")
    blue.write("a.py", BLUES)
    git(team.folder / "other", "commit", "-qam", "Work")
    git(team.repo, "worktree", "remove", team.folder / "other")
    blue.folder = team.key
    assert blue.prompt() == ""


@pytest.mark.parametrize("has_work_there", [False, True])
def test_what_a_script_wrote_during_anothers_tests_is_not_lost_in_silence(
    team, blue, red, has_work_there
):
    if has_work_there:
        red.write("a.py", f"{A}red = 1\n")
    _, end = red.start("Bash", {"command": "make test"})
    blue.do(script("open('a.py', 'a').write('blue = 1')"))
    end()
    red.do("git checkout -- a.py")
    assert offered(team, blue.news())[0].endswith("blue = 1")


def test_work_that_another_has_git_ignore_keeps_its_copy(team, blue, red):
    blue.write("build/tool.py", BLUES)
    red.do("echo build/ >> .gitignore")
    red.do("git clean -qfdX")
    assert "Git now ignores" in blue.news()
    assert team.client().saved_list(paths=["build/tool.py"]).saved


def test_agents_that_take_turns_in_a_file_lose_only_their_own_lines(team, blue, red):
    for agent, text in [(blue, "b1"), (red, "b1 r1"), (blue, "b1 r1 b2"), (red, "b1 r2 b2")]:
        assert "overw" not in agent.write("CHANGELOG.md", text.replace(" ", "\n")).told
        agent.stop()
    assert "overw" not in blue.prompt()


@pytest.mark.parametrize("own", ["b = 2\na = 1\n", "b = 2\n", "a = (1)\nb = 2\n"])
def test_an_earlier_commit_of_the_file_does_not_hide_a_loss(team, blue, own):
    for text in ("a = 1\n", "a = 1\nb = 2\nc = 3\n", "a = 1\nb = 2\n"):
        (team.repo / "a.py").write_text(text)
        git(team.repo, "commit", "-qam", "Earlier")
    blue.write("a.py", own)
    git(team.repo, "reset", "-q", "--hard")
    assert "overwritten or removed" in blue.news()


@pytest.mark.parametrize("rest", [A, "something = 'else'\n"], ids=["reset", "overwritten"])
def test_a_loss_says_how_much_is_gone_and_that_of_the_rest_is_told_too(team, blue, rest):
    blue.write("a.py", BLUES)
    (team.repo / "a.py").write_text(changed := BLUES.replace("'blue'", "'person'"))
    assert offered(team, told := blue.news()) == [BLUES]
    assert '"a.py" (only 1 of 2 lines; saved copy' in told
    (team.repo / "a.py").write_text(f"{changed}more = 1\n")
    assert blue.news() is None
    (team.repo / "a.py").write_text(rest)
    assert offered(team, told := blue.news()) == [BLUES]
    assert '"a.py" (saved copy' in told


@pytest.mark.parametrize("by", ["a person", "an agent"])
def test_work_follows_a_file_that_is_renamed_by(team, blue, red, by):
    blue.write("a.py", BLUES)
    if by == "a person":
        git(team.repo, "mv", "a.py", "moved.py")
    else:
        assert "overwrote" not in red.do(script("os.rename('a.py', 'moved.py')")).told
    heard = blue.do("true").told
    assert heard == 'Your uncommitted changes are now in "moved.py", after a rename.'
    assert ("BlueLake", "moved.py") in claims(team)

    (team.repo / "moved.py").write_text(A)
    assert offered(team, blue.do("true").told) == [BLUES]


def test_work_follows_a_file_back_to_its_old_name(team, blue, red):
    blue.write("a.py", BLUES)
    for old, new in (("a.py", "moved.py"), ("moved.py", "a.py")):
        assert "overwrote" not in red.do(script(f"os.rename({old!r}, {new!r})")).told
        heard = blue.do("true").told
        assert heard == f'Your uncommitted changes are now in "{new}", after a rename.'
    assert ("BlueLake", "a.py") in claims(team)


def test_work_follows_files_with_the_same_content(team, blue):
    for name in ("one.py", "two.py"):
        blue.write(f"old/{name}", BLUES)
    (team.repo / "old").rename(team.repo / "new")
    assert "overwritten" not in blue.do("true").told
    assert set(claims(team)) == {("BlueLake", "new/one.py"), ("BlueLake", "new/two.py")}


def test_a_removed_file_is_not_found_in_a_persons_older_one(team, blue):
    (team.repo / "notes.txt").touch()
    blue.write("__init__.py", "")
    blue.do("rm __init__.py")
    assert not claims(team)


def test_a_rename_that_undoes_a_removal_is_told(team, blue, red):
    red.do("rm a.py")
    blue.write("new.py", BLUES)
    (team.repo / "new.py").rename(team.repo / "a.py")
    assert '"a.py"' in red.do("true").told


@pytest.mark.parametrize("at_once", [True, False], ids=["at once", "afterwards"])
def test_a_line_that_was_wrapped_beside_a_linters_fix_is_still_protected(blue, red, at_once):
    blue.write("a.py", f"from os import sep, name\n{A}x = f(alpha, beta)\n")
    fixed = f"from os import name, sep\n{A}"
    if not at_once:
        red.do(script_writing("a.py", f"{fixed}x = f(alpha, beta)\n"))
    red.do(script_writing("a.py", f"{fixed}x = f(\n    alpha,\n    beta,\n)\n"))
    assert '"a.py" (only 1 of 2 lines; saved copy 1) were' in blue.news()
    blue.stop()
    assert 'work of BlueLake in "a.py"' in red.do("git reset --hard").denial


def test_a_small_loss_does_not_hide_a_large_one(blue, red):
    def version(count):
        return A + "".join(f"v{number} = {number}\n" for number in range(count))

    blue.write("a.py", version(50))
    red.do(script_writing("a.py", version(49)))
    assert "1 of 50 lines" in blue.news()
    assert red.do(script_writing("a.py", version(48))) == QUIETLY
    assert "49 of 50 lines" in red.do(script_writing("a.py", version(1))).told
    assert "49 of 50 lines" in blue.news()


def test_the_loss_of_a_binary_file_is_not_counted_in_lines(blue, red):
    blue.write("logo.png", b"PNG\n\0blue\n")
    assert '"logo.png" (saved copy' in red.do(script_writing("logo.png", "PNG\n\0red\n")).told
