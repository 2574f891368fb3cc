import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from agent_mail_adapter.admin import guard_scripts
from agent_mail_adapter.project.installed_guard import guard_check
from agent_mail_adapter.state.repository import Repository
from tests.admin.support import files
from tests.hooks.guard.support import passes, script, stopped
from tests.support.servers import git, make_repo
from tests.support.team import CHECKOUT, ends

pytestmark = pytest.mark.slow

# Like many hook managers, it finds its helper, and its job, from its own path.
DISPATCHER = '. "$(dirname "$0")/helper.sh"; note "$(basename "$0")" "$1"'
HELPER = 'note() { echo "ran $*"; cat; [ -z "$FAIL" ]; }'


def write_hooks(folder):
    script(folder / "helper.sh", HELPER)
    for name in ("pre-commit", "pre-push", "post-commit"):
        script(folder / name, DISPATCHER)


@pytest.mark.parametrize("place", ["default", "local", "global", "linked"])
def test_existing_hooks_go_on_working_and_come_back(checkout, place):
    top, shared = checkout.top, checkout.team.folder / "shared hooks"
    folder = {"default": checkout.hooks, "local": top / ".githooks"}.get(place, shared)
    write_hooks(folder)
    if place == "linked":
        checkout.hooks.rename(top / ".git/unused")
        checkout.hooks.symlink_to(shared)
    elif place != "default":
        setting = ".githooks" if place == "local" else str(shared)
        passes(checkout.git("config", f"--{place}", "core.hooksPath", setting))
    checkout.add_remote()
    before, config = files(folder), (top / ".git/config").read_text()
    checkout.install(prepush=True)
    checkout.install()
    assert checkout.state().detail == "Checks each commit and push."
    assert place == "default" or files(folder) == before

    checkout.edit("README.md")
    assert checkout.commit(FAIL="1").returncode != 0
    output = passes(checkout.commit())
    assert (output.count("ran pre-commit"), output.count("ran post-commit")) == (1, 1)
    checkout.slip("src/a.py")
    assert "ran pre-push origin\nrefs/heads/main " in stopped(
        checkout.git("push", "origin", "main")
    )

    ends(checkout.admin.do("guard-uninstall"))
    assert (files(folder), (top / ".git/config").read_text()) == (before, config)
    assert [each.name for each in (top / ".git").glob("*ama*")] == ["ama-bound.json"]
    assert checkout.state().detail == "Not installed."


def test_what_an_existing_hook_stages_is_checked_too(checkout):
    script(checkout.top / "tools/format", "echo formatted >> src/a.py; git add src/a.py")
    (checkout.hooks / "pre-commit").symlink_to("../../tools/format")
    checkout.install()
    checkout.edit("README.md")
    stopped(checkout.commit())
    assert "ama" not in (checkout.top / "tools/format").read_text()


def test_the_state_is_what_git_would_do(checkout, monkeypatch):
    hook = checkout.hooks / "pre-commit"
    script(hook, "true")
    assert checkout.state().detail == "Not installed."
    checkout.install()
    hook.chmod(0o644)
    assert "not executable" in checkout.state().detail
    checkout.install()
    git(checkout.top, "config", "core.hooksPath", ".husky/_")
    assert checkout.state().result == "failed"
    checkout.install()
    assert checkout.state().result == "passed"
    monkeypatch.setenv("AGENT_MAIL_GUARD_MODE", "warn")
    assert "stops nothing" in checkout.state().detail


@pytest.mark.parametrize("is_forwarding", [False, True])
def test_a_guard_whose_python_is_gone_stops_nothing_and_names_the_way_out(
    checkout, monkeypatch, is_forwarding
):
    if is_forwarding:
        git(checkout.top, "config", "core.hooksPath", ".git/hooks")
    script(checkout.hooks / "pre-commit", "echo mine")
    gone = checkout.team.folder / "python"
    gone.symlink_to(sys.executable)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(gone))
        checkout.install()
    gone.unlink()
    said = passes(checkout.commit("--allow-empty"))
    assert "nothing was checked" in said
    if is_forwarding:
        shutil.rmtree(checkout.top / re.search(r"delete the folder (.*)\.", said)[1])
    else:
        guard, kept = re.search("delete (.*), and move (.*) there", said).groups()
        (checkout.top / kept).replace(checkout.top / guard)
    said = passes(checkout.commit("--allow-empty"))
    assert ("mine" in said, "ama guard" in said) == (True, False)


def test_a_projects_python_settings_do_not_reach_the_guard(checkout):
    checkout.install()
    (checkout.top / "json.py").write_text("raise SystemExit(9)")
    said = passes(checkout.commit("--allow-empty", PYTHONPATH=".", PYTHONHOME="/nowhere"))
    assert "nothing was checked" not in said


def pre_commit(checkout, *arguments):
    command = [sys.executable, "-m", "pre_commit", *arguments]
    subprocess.run(command, cwd=checkout.top, check=True, capture_output=True)


def test_the_pre_commit_framework_runs_it_from_the_published_hooks(checkout):
    published = {".pre-commit-hooks.yaml": (CHECKOUT / ".pre-commit-hooks.yaml").read_text()}
    source = make_repo(checkout.team.folder.parent / "source", published)
    (checkout.top / ".pre-commit-config.yaml").write_text(
        f"repos:\n- repo: {source}\n  rev: '{git(source, 'rev-parse', 'HEAD').strip()}'\n"
        "  hooks:\n  - id: ama-guard\n  - id: ama-guard-push\n"
    )
    checkout.add_remote()
    pre_commit(checkout, "install", "-t", "pre-commit", "-t", "pre-push")
    assert checkout.state().detail == "Checks each commit and push."
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {"PATH": path, "AMA_HOME": str(checkout.team.home)}
    checkout.edit("README.md")
    passes(checkout.commit(**env))
    git(checkout.top, "rm", "--quiet", "src/a.py")
    stopped(checkout.commit(**env))
    checkout.slip()
    stopped(checkout.git("push", "origin", "main", **env))
    origin = checkout.team.folder / "origin.git"
    unseen = git(origin, "commit-tree", "-m", "Unseen", "-p", "main", "main^{tree}").strip()
    git(origin, "update-ref", "refs/heads/main", unseen)
    stopped(checkout.git("push", "--force", "origin", "main", **env), "refused")


def test_it_outlives_the_framework_being_installed_over_it(checkout):
    (checkout.top / ".pre-commit-config.yaml").write_text("repos: []\n")
    pre_commit(checkout, "install")
    checkout.install()
    pre_commit(checkout, "install")
    assert checkout.state().detail == "Checks each commit."
    checkout.edit("README.md")
    passes(checkout.commit())
    checkout.edit("src/a.py")
    stopped(checkout.commit())
    ends(checkout.admin.do("guard-uninstall"))
    passes(checkout.commit())


def test_a_folder_with_a_file_of_the_users_stays_and_is_named(checkout):
    script(checkout.hooks / "pre-commit", "echo mine")
    checkout.install()
    script(mine := checkout.top / ".git/hooks.ama-kept/notes", "echo later")
    observed = ends(checkout.admin.do("guard-uninstall")).observed
    assert f"{mine.parent} is left, as it holds hooks of yours." in observed
    assert mine.exists()


def refuses_to_lose(checkout, operation, hook):
    assert str(hook) in ends(checkout.admin.preview(operation), "refused", "hook_edited").summary


def test_appended_lines_neither_hide_a_failure_nor_get_lost(checkout):
    checkout.add_remote()
    checkout.install(prepush=True)
    for hook in (checkout.hooks / "pre-commit", checkout.hooks / "pre-push"):
        hook.write_text(hook.read_text() + "echo linted\n")
    checkout.install()
    checkout.edit("src/a.py")
    stopped(checkout.commit())
    assert "linted" in passes(checkout.commit(AGENT_NAME="BlueLake"))
    stopped(checkout.git("push", "origin", "main"))
    assert checkout.state().result == "passed"
    refuses_to_lose(checkout, "guard-uninstall", hook)

    hook.write_text(hook.read_text().replace("refs=", "exit 0\nrefs="))
    assert (checkout.state().result, "was edited" in checkout.state().detail) == ("failed", True)
    refuses_to_lose(checkout, "guard-install", hook)


def test_forwarding_keeps_the_push_guard_and_hooks_written_among_its_own(checkout):
    checkout.install(prepush=True)
    git(checkout.top, "config", "core.hooksPath", ".husky")
    assert [check.detail for check in checkout.install().checks] == ["Checks each commit and push."]
    mine = checkout.top / ".git/ama-hooks/commit-msg"
    script(mine, "echo mine")
    checkout.install()
    assert "mine" in passes(checkout.commit("--allow-empty"))
    refuses_to_lose(checkout, "guard-uninstall", mine)
    refuses_to_lose(checkout, "guard-install", mine.replace(mine.with_name("pre-commit")))


def test_a_moved_repository_runs_the_users_hooks_and_the_guard(checkout):
    folder = checkout.team.folder
    script(checkout.top / ".githooks/pre-commit", "echo mine")
    checkout.slip()
    git(checkout.top, "config", "core.hooksPath", ".githooks")
    git(checkout.top, "worktree", "add", "--quiet", str(folder / "linked"))
    checkout.install()
    moved = checkout.top.rename(folder / "moved")
    git(moved, "worktree", "repair")
    output = passes(checkout.commit("--allow-empty", cwd=moved, AGENT_MAIL_BYPASS="1"))
    assert ("mine" in output, "ama guard" in output) == (True, True)
    assert "mine" in passes(checkout.commit("--allow-empty", cwd=folder / "linked"))
    assert "linked" in guard_check(Repository(str(moved))).detail


def test_doctor_misses_a_guard_that_is_gone_or_outranked(checkout):
    top = checkout.top
    checkout.install()
    script(checkout.hooks / "pre-commit", "true")
    assert checkout.state().remedy == "Run `ama-admin guard-install`."
    git(top, "config", "core.hooksPath", ".githooks")
    checkout.install()
    script(top / ".githooks/reference-transaction", "true")
    assert "reference-transaction" in checkout.state().detail
    checkout.install()
    git(top, "config", "extensions.worktreeConfig", "true")
    git(top, "config", "--worktree", "core.hooksPath", "elsewhere")
    passes(checkout.git(*shlex.split(checkout.state().remedy.split("`")[1])[1:]))
    assert checkout.state().result == "passed"


def test_version_1_forwarding_is_reported_and_upgraded(checkout):
    top, forwarder = checkout.top, checkout.top / ".git/ama-hooks"
    script(top / ".githooks/pre-commit", "echo mine")
    forwarder.mkdir()
    (forwarder / "forwarding.json").write_text('{"folder": ".githooks", "local": ".githooks"}')
    hook = forwarder / "pre-commit"
    hook.write_text(guard_scripts.guarding(hook.name, ".githooks", str(checkout.team.home)))
    hook.chmod(0o755)
    git(top, "config", "core.hooksPath", str(forwarder))
    assert "is moved" in checkout.state().detail
    git(top, "config", "core.hooksPath", "/before/the/move/.git/ama-hooks")
    assert checkout.state().result == "failed"
    checkout.install()
    assert git(top, "config", "--local", "core.hooksPath").strip() == ".githooks"
    checkout.edit("src/a.py")
    assert "mine" in stopped(checkout.commit())
