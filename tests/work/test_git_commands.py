"""Git commands that would take or wipe another agent's work, through the whole hook."""

import pytest

from tests.hooks.sessions import QUIETLY
from tests.support.servers import git, make_repo
from tests.support.team import hold
from tests.work.support import BLUES, A, claims, content_of_copy, offered

WIPING = [
    "git reset --hard",
    "git checkout -f",
    "git checkout -- .",
    "git restore .",
    "git switch --discard-changes main",
    "git stash",
    "git clean -fd",
]
TAKING = [*WIPING, "git add -A && git commit -m Work", "git commit -am Work"]


def work_of(agent):
    agent.write("a.py", BLUES)
    agent.write("new/c.py", "c")


def test_each_is_denied_while_the_author_is_at_work(team, blue, red):
    work_of(blue)
    for command in (*TAKING, *TAKING, "rm -r new", "mv a.py d.py"):
        assert "BlueLake is working on" in red.do(command).denial, command
    assert claims(team) == [("BlueLake", "a.py"), ("BlueLake", "new/c.py")]


@pytest.mark.parametrize("command", TAKING)
def test_it_is_stopped_once_when_the_author_is_idle(team, blue, red, command):
    work_of(blue)
    blue.stop()
    denial = red.do(command).denial
    assert "stopped once" in denial
    assert "work of BlueLake" in denial
    again = red.do(command)
    assert not again.denial
    lost = [] if command not in WIPING else ["c"] if "clean" in command else [BLUES]
    assert offered(team, again.told) == offered(team, blue.prompt()) == lost


def test_the_same_commands_pass_on_ones_own_files_and_as_dry_runs(team, blue, red):
    for command in TAKING:
        blue.write("a.py", f"{BLUES}# {command}\n")
        blue.write("new/c.py", command)
        assert blue.do(command) == QUIETLY, command
    work_of(blue)
    blue.write("d.py", "d")
    own = ["git restore b.py", "git stash push -- b.py", "git commit -m Red -- b.py"]
    for command in (
        *own,
        "git clean -nd",
        "git commit -a --dry-run",
        "git reset",
        "git stash list",
    ):
        red.write("b.py", f"# {command}\n")
        assert red.do(command) == QUIETLY, command


def test_work_that_changed_since_the_stop_stops_the_command_again(team, blue, red):
    for text in (BLUES, "more"):
        blue.write("a.py", text)
        blue.stop()
        assert "stopped once" in red.do("git reset --hard").denial


def test_a_persons_changes_are_saved_before_they_are_discarded(team, red):
    (team.repo / "a.py").write_text("The person's own")
    (team.repo / "notes.txt").write_text("The person's notes")
    used = red.do("git reset -q --hard && git clean -qfd")
    assert offered(team, used.told) == ["The person's own", "The person's notes"]


def test_a_command_is_denied_if_what_it_would_discard_cannot_be_saved(team, red):
    (team.repo / "a.py").write_text("The person's own")
    (team.home / "saved").touch()
    assert "blocked" in red.do("git reset --hard").denial


def test_a_worktree_with_anothers_work_is_not_removed(team, red, start):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    blue = start("BlueLake", folder=team.folder / "other")
    work_of(blue)
    command = "git worktree remove --force ../other"
    assert "BlueLake is working on" in red.do(command).denial
    blue.stop()
    assert "stopped once" in red.do(command).denial
    assert offered(team, red.do(command).told) == [BLUES, "c"]


def test_anothers_stash_is_not_popped(team, blue, red):
    blue.write("a.py", BLUES)
    blue.do("git stash")
    for _ in range(2):
        assert "git stash list" in red.do("git stash pop").denial
    blue.stop()
    assert "stopped once" in red.do("git stash pop").denial
    assert not red.do("git stash pop").denial
    blue.prompt()
    assert claims(team) == [("BlueLake", "a.py")]


def test_an_abort_or_an_autostash_does_not_take_anothers_work(team, blue, red):
    git(team.repo, "switch", "-qc", "side")
    (team.repo / "a.py").write_text("side\n")
    git(team.repo, "commit", "-qam", "Side")
    git(team.repo, "switch", "-q", "main")
    blue.write("b.py", "blue\n")
    assert "BlueLake is working on" in red.do("git rebase --autostash side").denial
    blue.write("a.py", "main\n")
    blue.do("git commit -qam Main && git merge side", may_fail=True)
    blue.write("a.py", "resolved\n")
    assert "BlueLake is working on" in red.do("git merge --abort").denial
    assert blue.do("git merge --abort") == QUIETLY
    [latest, *_] = team.client().saved_list().saved
    assert content_of_copy(team, latest.id) == b"resolved\n"


def test_a_reservation_stops_them_too(team, red):
    hold(team.green, "a.py")
    assert red.do("git reset --hard") == QUIETLY
    (team.repo / "a.py").write_text(f"{A}# green\n")
    for command in ("git reset --hard", "git stash", "git commit -am Work"):
        assert "GreenCastle holds" in red.do(command).denial, command


def test_work_in_a_submodule_is_protected_as_well(team, blue, red):
    library = make_repo(team.folder / "lib", {"x.c": ""})
    git(team.repo, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library))
    blue.write("lib/x.c", "blue")
    for command in ("git -C lib reset --hard", "cd lib && git restore x.c"):
        assert "BlueLake is working on" in red.do(command).denial, command
