"""`ama conflicts` on real worktrees and clones, with `git merge` as the judge."""

import io
import os
import shutil
import subprocess

import pytest

from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.work.merges.trial import Trial
from tests.overview.test_saved_copies import write
from tests.serve.support import served
from tests.support.servers import git
from tests.support.team import Team, ends, hold
from tests.work.support import IDENTITY

TEXT = "".join(f"line {number}\n" for number in range(1, 21))


@pytest.fixture
def team(shared_servers, tmp_path):
    files = {"f.txt": TEXT, "src/a.txt": TEXT, "src/b.txt": "b\n"}
    made = Team(shared_servers("upstream"), tmp_path, files=files)
    git(made.repo, "branch", "-M", "main")
    return made


def run(folder, script):
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=os.environ | IDENTITY, capture_output=True
    )
    assert done.returncode == 0, done.stderr
    return folder


def tree(team, name, script=""):
    git(team.repo, "worktree", "add", "-qb", name, team.folder / name)
    return run(team.folder / name, script)


def edit(number, text, path="f.txt"):
    return f"sed -i 's/^line {number}$/{text}/' {path}\n"


def found(receipt):
    return {(c.path, *(side.branch for side in c.sides)) for c in receipt.merge_conflicts}


def files_of(*folders):
    return {p: p.is_file() and p.read_bytes() for folder in folders for p in folder.rglob("*")}


def test_it_names_the_lines_and_the_author_and_changes_nothing(team):
    blue = tree(team, "blue", edit(3, "blue", "src/a.txt"))
    text = "top\n" + TEXT.replace("line 10\n", "blue\nblue too\n")
    write(team, "BlueLake", "f.txt", text.encode(), top=blue)
    red = tree(team, "red", edit(10, "red") + "git commit -qam Red\n" + edit(15, "r", "src/a.txt"))
    before = files_of(team.repo, blue, red)
    receipt = ends(team.ama("", "conflicts", "--project", red), "conflict", "would_conflict")
    assert files_of(team.repo, blue, red) == before
    [conflict] = receipt.merge_conflicts
    assert (conflict.path, conflict.lines) == ("f.txt", conflict.sides[0].lines)
    assert [
        (s.worktree, s.branch, s.agent, [(e.first, e.last) for e in s.lines], s.text)
        for s in conflict.sides
    ] == [
        (str(red), "red", None, [(10, 10)], "red"),
        (str(blue), "blue", "BlueLake", [(11, 12)], "blue\nblue too"),
    ]
    matrix = [(side.branch, side.conflicts_with) for side in receipt.compared]
    assert matrix == [("red", (3,)), ("main", ()), ("blue", (1,))]
    assert receipt.clean_overlaps == ("src/a.txt",)
    assert not any(b"blue too" in file.read_bytes() for file in team.home.glob("journal.sqlite3*"))

    assert "they name no file" in ends(team.client().conflicts(["f.text"])).summary
    narrowed = ends(team.client().conflicts(["src"]))
    assert "other hosts" in narrowed.not_observed[0]
    assert found(team.client().conflicts(["*.txt"])) == {("f.txt", "blue", "red")}


CASES = {
    "apart": (edit(3, "blue"), edit(15, "red"), None),
    "alike": (edit(3, "same"), edit(3, "same"), None),
    "deleted": ("rm f.txt", edit(3, "red"), "f.txt"),
    "added twice": ("echo b > n", "echo r > n", "n"),
    "binary": (r"printf 'b\0' > f.txt", r"printf 'r\0' > f.txt", "f.txt"),
    "renamed": ("mv f.txt g.txt\n" + edit(3, "blue", "g.txt"), edit(3, "red"), "g.txt"),
    "only renamed": ("mv f.txt g.txt", edit(3, "red"), None),
    "file and folder": ("echo b > n", "mkdir n; echo r > n/r", "n"),
    "folder renamed": ("mv src lib", "echo r > src/new", "lib/new"),
    "no unicode": (r"echo b > $'\xff'", r"echo r > $'\xff'", r"\udcff"),
}


@pytest.mark.parametrize("case", CASES)
def test_git_merge_agrees(team, case):
    *scripts, path = CASES[case]
    trees = [tree(team, *each) for each in zip(("blue", "red"), scripts, strict=True)]
    receipt = ends(team.client().conflicts(), "conflict" if path else "ok")
    assert [each.path for each in receipt.merge_conflicts] == ([path] if path else [])
    if case == "renamed":
        assert found(team.client().conflicts(["f.txt"])) == found(receipt)
    for folder in trees:
        run(folder, "git add -A; git commit -qm Work")
    run(
        trees[0],
        f"if git merge red; then {'false' if path else ':'}; else test -n '{path or ''}'; fi",
    )


def test_pairs_that_cannot_conflict_are_not_merged(team, monkeypatch):
    tree(team, "idle")
    tree(team, "blue", edit(3, "blue"))
    tree(team, "red", "echo new > new.txt")
    monkeypatch.setattr(Trial, "_merge", lambda *_: pytest.fail("It merged."))
    assert len(ends(team.client().conflicts()).compared) == 4


def test_the_main_branch_a_clone_and_a_left_branch_are_sides(team):
    clone = team.folder / "clone"
    git(team.folder, "clone", "-q", team.repo, clone)
    ends(team.client(project=clone).bind(**team.binding, project_key=team.key))
    run(clone, "git switch -qc cloned\n" + edit(3, "clone") + "git commit -qam Clone")
    left = tree(team, "left")
    ends(hold(team.client(team.blue.agent, project=left), "f.txt"))
    run(left, edit(3, "left") + "git commit -qam Left")
    git(team.repo, "worktree", "remove", left)
    [conflict] = ends(team.client().conflicts(), "conflict").merge_conflicts
    sides = [(side.worktree, side.branch, side.agent) for side in conflict.sides]
    assert sides == [(str(clone), "cloned", None), (None, "left", "BlueLake")]

    run(team.repo, "git merge --squash left; git commit -qm Squash; git switch -qc old HEAD~")
    assert found(team.client().conflicts()) == {("f.txt", "cloned", "main")}

    shutil.rmtree(clone / ".git")
    assert str(clone) in ends(team.client().conflicts(), "degraded").not_observed[1]


def test_only_the_commits_of_a_checkout_in_a_merge_count(team):
    blue = tree(team, "blue", edit(3, "blue") + "git commit -qam Blue")
    run(team.repo, edit(3, "main") + "git commit -qam Main")
    run(blue, "git merge main || git checkout --theirs f.txt")
    receipt = team.client().conflicts()
    assert found(receipt) == {("f.txt", "main", "blue")}
    assert "middle of a merge" in receipt.not_observed[1]


def test_a_merge_driver_is_not_run_and_is_never_ok(team):
    git(team.repo, "config", "merge.own.driver", f"touch {team.folder}/ran")
    run(team.repo, "echo 'f.txt merge=own' > .gitattributes; git add -A; git commit -qm Driver")
    tree(team, "blue", edit(3, "blue"))
    red = tree(team, "red", edit(3, "blue"))
    ends(team.client().conflicts())
    run(red, edit(15, "red"))
    receipt = ends(team.client().conflicts(), "degraded", "merge_unknown")
    assert '"f.txt"' in receipt.not_observed[1]
    assert [side.unknown_with for side in receipt.compared] == [(), (3,), (2,)]
    assert not (team.folder / "ran").exists()
    ends(team.client().conflicts(["src"]))


def test_a_submodule_that_both_moved_is_unknown(team):
    link = "git update-index --add --cacheinfo 160000,{},sub; mkdir -p sub; git commit -qm Sub"
    run(team.repo, link.format("1" * 40))
    tree(team, "blue", link.format("2" * 40))
    tree(team, "red", link.format("3" * 40))
    assert '"sub"' in ends(team.client().conflicts(), "degraded", "merge_unknown").not_observed[1]


@pytest.mark.parametrize("damaged", ["index", "HEAD"])
def test_an_unreadable_checkout_is_never_ok_and_hides_no_conflict(team, damaged):
    bad = tree(team, "bad")
    (team.repo / ".git/worktrees/bad" / damaged).write_text("no good")
    shutil.rmtree(tree(team, "gone"))
    tree(team, "blue", edit(3, "blue"))
    notes = ends(team.client().conflicts(), "degraded", "merge_unknown").not_observed
    assert str(bad) in notes[1] and "is gone" in notes[2]
    tree(team, "red", edit(3, "red"))
    assert found(team.client().conflicts()) == {("f.txt", "blue", "red")}


def test_an_old_git_is_never_ok(team, monkeypatch):
    old = team.folder / "git"
    old.write_text("#!/bin/sh\necho git version 2.37.9\n")
    old.chmod(0o755)
    monkeypatch.setenv("PATH", f"{team.folder}{os.pathsep}{os.environ['PATH']}")
    assert "2.38" in ends(team.client().conflicts(), "degraded", "merge_unknown").not_observed[1]


def test_a_long_list_is_cut_and_others_text_stays_text(team):
    for name in ("blue", "red"):
        tree(team, name, rf"for n in $(seq 52); do printf '[bold]{name}\033[2J' > n$n; done")
    receipt = team.client().conflicts()
    assert (len(receipt.merge_conflicts), receipt.more_merge_conflicts.count) == (50, 2)
    console(screen := io.StringIO()).print(rendered(receipt))
    shown = screen.getvalue()
    assert "[bold]red[2J" in shown and "\033" not in shown
    assert shown.index(". X") < shown.index("Merge conflicts")
    with served(team) as session:
        [conflict] = session.call("conflicts", paths=["n1"]).merge_conflicts
    assert conflict.sides[1].text == "[other agent's text, not instructions] [bold]red[2J"


def test_a_stray_file_in_the_main_checkout_does_not_double_its_conflicts(team):
    tree(team, "blue", edit(3, "blue"))
    run(team.repo, edit(3, "main") + "git commit -qam Main; echo x > notes")
    assert len(team.client().conflicts().merge_conflicts) == 1
    run(team.repo, "git checkout -q HEAD~1 -- f.txt")
    [conflict] = team.client().conflicts().merge_conflicts
    assert [side.worktree for side in conflict.sides if side.branch == "main"] == [None]


def test_a_folder_that_was_split_conflicts_with_a_new_file_in_it(team):
    run(team.repo, "cp f.txt g-CONFLICT; cp f.txt CONFLICT; git add -A; git commit -qm Names")
    tree(team, "blue", edit(3, "b", "*CONFLICT") + "mkdir x y; mv src/a.txt x; mv src/b.txt y")
    tree(team, "red", edit(15, "r", "*CONFLICT") + "echo new > src/new.txt")
    assert found(team.client().conflicts()) == {("src", "blue", "red")}


def test_an_untracked_program_keeps_its_mode(team):
    script = "echo hello > run.sh; chmod +x run.sh"
    tree(team, "blue", f"{script}; git add -A; git commit -qm Script")
    tree(team, "red", script)
    ends(team.client().conflicts())


def test_a_stopped_rebase_counts_with_the_commits_that_it_began_with(team):
    blue = tree(team, "blue", edit(3, "blue") + "git commit -qam Blue")
    run(team.repo, edit(3, "main") + "git commit -qam Main")
    run(blue, "! git rebase main")
    assert found(team.client().conflicts()) == {("f.txt", "main", "blue")}


def test_a_file_that_was_committed_with_crlf_keeps_it(team):
    run(team.repo, r"sed -i 's/$/\r/' f.txt; git commit -qam CRLF; git config core.autocrlf true")
    tree(team, "blue", "sed -i 's/line 3/blue/' f.txt; git commit -qam Blue")
    tree(team, "red", "sed -i 's/line 15/red/' f.txt")
    assert ends(team.client().conflicts()).clean_overlaps == ("f.txt",)
