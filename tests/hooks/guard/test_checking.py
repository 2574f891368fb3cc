import os
import pty
import shlex
import subprocess

import pytest

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.project.git_changes import Changes
from agent_mail_adapter.state.repository import Repository
from tests.hooks.guard.support import passes, script, stopped
from tests.support.am import StandIn
from tests.support.proxy import FaultProxy
from tests.support.servers import git, make_repo
from tests.support.team import AMA, ama, ends

pytestmark = pytest.mark.slow

ODD = ["src/[id].tsx", "src/a b\n.py", 'src/"é"*', "src/-x", os.fsdecode(b"src/\xff.py")]


def test_a_commit_of_a_held_file_is_for_its_holder_alone_until_it_is_released(checkout):
    checkout.install()
    checkout.edit("README.md")
    assert "ama guard" not in passes(checkout.commit())
    (checkout.top / "src/a.py").write_text("Not staged: git gives the hook another index.")
    assert 'src/a.py: BlueLake holds src/** ("bd-1")' in stopped(checkout.commit("--all"))
    to_a_person = stopped(checkout.commit("--all", AGENT_NAME="", TZ="JST-9"))
    assert "An agent commits its own files by setting AGENT_NAME" in to_a_person
    assert "`ama-admin evict --path src/a.py`" in to_a_person
    assert "`ama-admin pause 10m`" in to_a_person
    assert ("JST" in to_a_person, "UTC" in to_a_person) == (True, False)
    assert "ama-admin" not in stopped(checkout.commit("--all"))
    passes(checkout.commit("--all", AGENT_NAME="bluelake"))
    blue = checkout.team.blue
    ends(blue.release([row.id for row in blue.reservations().reservations]))
    checkout.edit("src/a.py")
    passes(checkout.commit())


def test_a_person_at_a_terminal_gets_no_advice_for_agents(checkout):
    checkout.edit("src/a.py")
    screen, terminal = pty.openpty()
    env = os.environ | environment(checkout) | {"AGENT_NAME": ""}
    subprocess.run([*AMA, "guard", "commit", "--hook"], cwd=checkout.top, env=env, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", 0) as shown:
        text = shown.read(4096).decode()
    assert "`ama-admin evict --path src/a.py`" in text and "AGENT_NAME" not in text


def test_renames_deletions_and_odd_names_are_covered(checkout):
    git(checkout.top, "mv", "src/a.py", "moved.py")
    git(checkout.top, "mv", "README.md", "src/README.md")
    git(checkout.top, "rm", "--quiet", "src/auth/login.py")
    checkout.edit(*ODD, "free[1].md")
    receipt = ends(ama("guard", "commit", cwd=checkout.top, env=environment(checkout)), "conflict")
    paths = {conflict.path for conflict in receipt.conflicts}
    assert len(paths) == len(ODD) + 3
    assert paths > {"src/a.py", "src/README.md", "src/auth/login.py"}


def environment(checkout):
    return checkout.team.environment("GreenCastle")


def test_a_linked_worktree_is_guarded_and_knows_its_writer(checkout):
    checkout.install()
    linked = checkout.team.folder / "linked"
    git(checkout.top, "worktree", "add", "--quiet", str(linked))
    checkout.edit("src/a.py", cwd=linked)
    stopped(checkout.commit(cwd=linked, AMA_PROJECT=str(checkout.top)))
    ends(checkout.team.blue.call("register", program="pytest", model="none", worktree=linked))
    passes(checkout.commit(cwd=linked, AGENT_NAME=""))


def test_it_fails_closed_unless_told_to_warn_or_bypassed_which_is_journaled(checkout):
    checkout.install()
    with FaultProxy(checkout.team.server.url) as proxy:
        ends(checkout.admin.do("rebind", url=proxy.url))
        checkout.edit("src/a.py")
        assert "warning (conflict)" in passes(checkout.commit(AGENT_MAIL_GUARD_MODE="warn"))
    checkout.edit("README.md")
    stopped(checkout.commit(AGENT_MAIL_BYPASS="0"), "unavailable")
    passes(checkout.commit(AGENT_MAIL_BYPASS="1"))
    entries = checkout.team.client().call("audit list").entries
    assert [(e.operation, e.agent) for e in entries if e.code == "bypassed"] == [
        ("guard", "GreenCastle")
    ]


def diverged(checkout, side, main):
    """Two published branches, each with a change to one file."""
    git(checkout.top, "switch", "--quiet", "--create", "side")
    checkout.slip(side)
    git(checkout.top, "switch", "--quiet", "main")
    checkout.slip(main)
    checkout.add_remote()
    return checkout.top, Changes(str(checkout.top), Deadline(60))


def test_a_merge_counts_only_what_the_merger_wrote(checkout):
    top, changes = diverged(checkout, side="README.md", main="src/a.py")
    git(top, "switch", "--quiet", "side")
    git(top, "merge", "--quiet", "--no-commit", "main")
    assert changes.staged() == set()
    checkout.edit("src/auth/login.py")
    assert changes.staged() == {"src/auth/login.py"}
    checkout.slip()
    assert changes.pushed("origin", [("side", None)]) == {"src/auth/login.py"}
    everything = {"README.md", "src/a.py", "src/auth/login.py", "docs/guide.md"}
    git(top, "remote", "add", "empty", str(top / "nowhere"))
    assert changes.pushed("empty", [("side", None)]) == everything


def test_a_push_is_checked_commit_by_commit(checkout):
    checkout.add_remote()
    checkout.install(prepush=True)
    checkout.slip("README.md")
    passes(checkout.git("push", "origin", "main", "main:new"))
    checkout.slip("src/new.py")
    git(checkout.top, "rm", "--quiet", "src/new.py")
    checkout.slip()
    stopped(checkout.git("push", "origin", "main"))
    stopped(checkout.git("push", "origin", "main:newer"))
    passes(checkout.git("push", "origin", "main", ":new", AGENT_NAME="BlueLake"))
    stopped(checkout.git("push", "--force", "origin", "main~2:main"))


def test_lines_that_are_not_gits_stop_the_push(checkout):
    receipt = ama("guard", "push", stdin="--all\n", cwd=checkout.top, env=environment(checkout))
    ends(receipt, "invalid")


def test_after_a_rebind_to_am_it_checks_there_without_passing_on_gits_index(checkout):
    team = checkout.team
    am, wrapper = StandIn(team.server, team.folder.parent, "help"), team.folder.parent / "wrapper"
    script(wrapper, f'[ -z "$GIT_INDEX_FILE" ] && exec {shlex.quote(str(am.path))} "$@"')
    receipt = ends(checkout.admin.do("rebind", am=wrapper, storage_root=am.root))
    assert (receipt.binding.mode, receipt.binding.url) == ("cli", None)
    checkout.install()
    checkout.edit("src/a.py")
    stopped(checkout.commit())


def test_a_published_branch_counts_when_it_reaches_main_but_main_does_not(checkout):
    top, changes = diverged(checkout, side="src/a.py", main="README.md")
    git(top, "merge", "--quiet", "--no-edit", "side")
    assert changes.pushed("origin", [("main", "origin/main")]) == {"src/a.py"}
    assert changes.pushed("origin", [("main", "origin/side")]) == set()
    git(top, "remote", "set-head", "origin", "side")
    assert changes.pushed("origin", [("main", "origin/side")]) == {"README.md"}


def test_a_push_erases_nothing_unseen(checkout):
    top = checkout.top
    checkout.add_remote()
    other = checkout.team.folder / "other"
    git(checkout.team.folder, "clone", "--quiet", "origin.git", "other")
    checkout.edit("src/a.py", cwd=other)
    git(other, "commit", "--quiet", "--message=The holder's")
    git(other, "push", "--quiet", "origin", "main:work")
    checkout.install(prepush=True)
    checkout.slip("README.md")
    assert "fetch" in stopped(checkout.git("push", "--force", "origin", "main:work"), "refused")
    git(top, "fetch", "--quiet")
    stopped(checkout.git("push", "origin", ":work"))
    git(top, "merge", "--quiet", "--strategy=ours", "--no-edit", "origin/work")
    assert "src/a.py" in stopped(checkout.git("push", "origin", "main:work"))
    git(other, "push", "--quiet", "origin", "main")
    git(top, "fetch", "--quiet")
    passes(checkout.git("push", "origin", ":work"))


@pytest.mark.parametrize(
    ("mine", "way", "counted"),
    [
        ("README.md", "--strategy=ours", {"src/a.py"}),
        ("src/a.py", "-Xours", {"src/a.py"}),
        ("src/a.py", "-Xtheirs", {"src/a.py"}),
        ("README.md", "-Xours", set()),
    ],
)
def test_a_merge_counts_the_changes_that_it_drops(tmp_path, mine, way, counted):
    top = make_repo(tmp_path / "repo", {"README.md": "", "src/a.py": ""})
    for branch, name in (("theirs", "src/a.py"), ("mine", mine)):
        git(top, "switch", "--quiet", "--create", branch, "main")
        (top / name).write_text(branch)
        git(top, "commit", "--quiet", "--all", "--message=Change")
        git(top, "update-ref", f"refs/remotes/origin/{branch}", "HEAD")
    changes = Changes(str(top), Deadline(60))
    git(top, "merge", "--quiet", "--no-commit", way, "theirs")
    assert changes.staged() == counted
    git(top, "commit", "--quiet", "--message=Merge")
    assert changes.pushed(None, [("mine", None)]) == counted


def test_a_submodules_files_are_the_projects(checkout):
    top, library = checkout.top, make_repo(checkout.team.folder / "library", {"x.py": ""})
    checkout.install(prepush=True)
    for place in ("src/lib", "free"):
        git(top, "-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), place)
    assert "src/lib" in checkout.state().detail
    checkout.install()
    held, linked = top / "src/lib", checkout.team.folder / "linked"
    git(held, "worktree", "add", "--quiet", str(linked))
    for place in (held, linked, top / "free"):
        checkout.edit("x.py", cwd=place)
    assert "src/lib/x.py: BlueLake" in stopped(checkout.commit("--all", cwd=held))
    stopped(checkout.commit(cwd=linked))
    passes(checkout.commit(cwd=top / "free"))
    passes(checkout.commit("--no-verify", cwd=held))
    stopped(checkout.git("push", "origin", "HEAD:refs/heads/new", cwd=held))
    ends(checkout.admin.do("guard-uninstall"))
    passes(checkout.commit(cwd=linked))


def test_another_repositorys_variables_change_nothing(checkout, monkeypatch):
    other = make_repo(checkout.team.folder / "other", {"README.md": ""}) / ".git"
    checkout.edit("src/a.py")
    variables = {
        "GIT_DIR": other,
        "GIT_COMMON_DIR": other,
        "GIT_INDEX_FILE": other / "index",
        "GIT_OBJECT_DIRECTORY": other / "objects",
        "GIT_WORK_TREE": other.parent,
    }
    for name, value in variables.items():
        with monkeypatch.context() as patch:
            patch.setenv(name, str(value))
            assert Changes(str(checkout.top), Deadline(60)).staged() == {"src/a.py"}, name
    env = environment(checkout) | {"GIT_DIR": str(other)}
    ends(ama("guard", "commit", cwd=checkout.top, env=env), "invalid")
    monkeypatch.chdir(other.parent)
    monkeypatch.setenv("GIT_DIR", ".git")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    ends(checkout.team.green.call("check", staged=True), "conflict")


def test_case_is_ignored_where_git_distrusts_the_owner(tmp_path, monkeypatch):
    top = make_repo(tmp_path / "repo", {"README.md": ""})
    git(top, "config", "core.ignoreCase", "true")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert Repository(str(top)).ignores_case(10)
    with pytest.raises(OSError, match="dubious ownership"):
        Changes(str(top), Deadline(60)).staged()
