"""Git commands that would take or wipe another agent's work, through the whole hook."""

import pytest

from agent_mail_adapter.hooks.shell import git_commands
from agent_mail_adapter.hooks.shell.predict import plan_of
from agent_mail_adapter.state import setups
from tests.hooks.sessions import QUIETLY
from tests.support.servers import git, make_repo
from tests.support.team import hold
from tests.work.support import BLUES, A, claims, content_of_copy, offered, script_writing

pytestmark = pytest.mark.slow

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


def test_anothers_stash_is_popped_only_when_that_is_meant(team, blue, red):
    blue.write("a.py", BLUES)
    blue.do("git stash")
    assert "stopped once" in red.do("git stash pop").denial
    assert not red.do("git stash pop").denial
    assert claims(team) == [("BlueLake", "a.py")]
    assert offered(team, blue.prompt()) == []


def stop_once_over_blues_stash(team, blue, red, command):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    blue.write("a.py", BLUES)
    blue.do("git stash")
    assert "stopped once" in red.do(command).denial


@pytest.mark.parametrize(
    "command",
    [
        "git stash drop",
        "git stash clear",
        "git -C ../other stash drop; git worktree remove ../other",
    ],
)
def test_an_author_is_offered_its_stash_that_another_drops(team, blue, red, command):
    stop_once_over_blues_stash(team, blue, red, command)
    assert offered(team, blue.prompt()) == []
    assert not red.do(command).denial
    told = blue.prompt()
    assert "popped or dropped by RedStone" in told
    assert offered(team, told) == [BLUES]
    assert offered(team, blue.prompt()) == []


@pytest.mark.parametrize(
    "command",
    [
        "echo red > a.py; git stash pop || true",
        "git stash pop && git commit -qam Both",
        "git -C ../other stash apply",
    ],
)
def test_a_stash_whose_work_is_safe_is_not_told_as_lost(team, blue, red, command):
    stop_once_over_blues_stash(team, blue, red, command)
    assert not red.do(command).denial
    assert offered(team, blue.prompt()) == []


def test_a_stash_whose_work_was_committed_is_anyones_to_drop(team, blue, red):
    blue.write("a.py", BLUES)
    for command in ("git stash", "git stash apply", "git commit -qam Blue"):
        blue.do(command)
    blue.write("a.py", "newer")
    assert red.do("git stash drop") == QUIETLY
    assert offered(team, blue.prompt()) == []


def test_an_abort_or_an_autostash_does_not_take_anothers_work(team, blue, red):
    conflicting_side(team, red)
    blue.write("b.py", "blue\n")
    assert "BlueLake is working on" in red.do("git rebase --interactive --autostash side").denial
    blue.do("git commit -qam Blue && git merge side", may_fail=True)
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


def conflicting_side(team, red):
    """Make a branch that changes the changelog, and conflicts with main in a.py."""
    git(team.repo, "switch", "-qc", "side")
    for name in ("a.py", "CHANGELOG.md"):
        (team.repo / name).write_text("side\n")
    git(team.repo, "commit", "-qam", "Side")
    git(team.repo, "switch", "-q", "main")
    red.write("a.py", "main\n")
    red.do("git commit -qam Main")


@pytest.mark.parametrize("action", ["merge", "rebase", "cherry-pick"])
def test_going_on_after_a_conflict_takes_no_others_work_and_no_reservation_traps_it(
    team, blue, red, action
):
    conflicting_side(team, red)
    hold(team.green, "CHANGELOG.md")
    red.do(f"git {action} side", may_fail=True)
    assert not red.do(f"git {action} --abort").denial
    red.do(f"git {action} side", may_fail=True)
    red.write("a.py", "both\n")
    blue.write("new.py", "blue")
    go_on = f"GIT_EDITOR=true git {action} --continue"
    assert "BlueLake is working on" in red.do(f"git add -A && {go_on}").denial
    assert red.do(f"git add a.py && {go_on}") == QUIETLY


def test_ones_own_stash_is_not_kept_from_one_by_others_files(team, blue, red):
    blue.write("a.py", BLUES)
    blue.do("git add a.py")
    red.write("b.py", "red")
    assert red.do("git stash push -- b.py") == red.do("git stash apply") == QUIETLY
    red.do("git restore b.py")
    blue.write("b.py", "blue")
    assert red.do("git stash drop") == QUIETLY


def test_a_clean_that_reaches_a_worktree_inside_is_denied(team, red, start):
    git(team.repo, "worktree", "add", "-q", ".claude/worktrees/w")
    work_of(start("BlueLake", folder=team.repo / ".claude/worktrees/w"))
    assert red.do("git clean -fd") == QUIETLY
    assert "BlueLake is working on" in red.do("git clean -ffdx").denial


def test_a_command_is_not_passed_because_git_is_slow(team, monkeypatch):
    monkeypatch.setattr(git_commands, "DEFAULT_SECONDS", 0)
    with pytest.raises(TimeoutError):
        plan_of("git reset --hard", team.key, setups.load(str(team.home)))


def test_work_is_protected_while_any_of_its_lines_is_left(team, blue, red):
    blue.write("a.py", BLUES)
    blue.stop()
    (team.repo / "a.py").write_text(BLUES.replace("'blue'", "'person'"))
    assert "stopped once" in red.do("git reset --hard").denial
    blue.write("b.py", "blue = 1")
    blue.stop()
    red.write("b.py", "red = 1")
    assert red.do("git commit -qm Red b.py") == QUIETLY


def test_a_stash_from_another_worktree_is_still_its_authors(team, red, start):
    git(team.repo, "worktree", "add", "-q", team.folder / "other")
    blue = start("BlueLake", folder=team.folder / "other")
    blue.write("a.py", BLUES)
    blue.do("git stash")
    for command in ("git stash pop", "git stash drop", "git stash clear"):
        assert 'work of BlueLake in "a.py"' in red.do(command).denial, command
    assert blue.do("git stash pop") == QUIETLY


def test_a_linters_fix_in_ones_file_does_not_stop_ones_commit(blue, red):
    blue.write("a.py", f"from os import sep, name\n{BLUES}")
    red.do(script_writing("a.py", f"from os import name, sep\n{BLUES}"))
    assert not blue.do("git commit -qm Blue a.py").denial


def test_a_commit_of_a_shared_file_is_told_how_to_go_on(blue, red):
    blue.do("echo blue >> CHANGELOG.md")
    blue.stop()
    red.do("echo red >> CHANGELOG.md")
    assert "or they share a file with yours" in red.do("git commit -qam Red").denial
    assert red.do("git commit -qam Red") == QUIETLY
