"""The guard beside the real lefthook and husky."""

import subprocess

import pytest

from tests.hooks.guard.conftest import checkout  # noqa: F401
from tests.hooks.guard.support import passes, script, stopped
from tests.support.servers import git
from tests.support.team import ends
from tests_extra import programs

JOB = "{0}:\n  commands:\n    mine:\n      run: echo {1}-{0}\n"


@pytest.fixture
def repo(checkout, npm):  # noqa: F811
    return checkout


def lefthook(cwd, *arguments):
    # Only its binary is installed: the `lefthook` package writes hooks into the checkout around it.
    (binary,) = programs.FOLDER.glob("node_modules/lefthook-*/bin/lefthook")
    subprocess.run([binary, *arguments], cwd=cwd, check=True, capture_output=True)


def configure(repo, word):
    jobs = (JOB.format(hook, word) for hook in ("pre-commit", "pre-push", "commit-msg"))
    (repo.top / "lefthook.yml").write_text("".join(jobs))
    (repo.top / ".git/info/lefthook.checksum").write_text("stale 0\n")


@pytest.mark.parametrize("linked_hooks", [False, True])
def test_it_stays_on_when_lefthook_writes_its_hooks_again(repo, linked_hooks):
    if linked_hooks:
        repo.hooks.symlink_to(repo.hooks.rename(repo.team.folder / "hooks"))
    script(repo.hooks / "pre-commit", "echo before lefthook")
    configure(repo, "first")
    repo.slip()
    repo.add_remote()
    lefthook(repo.top, "install")
    before = sorted(path.name for path in repo.hooks.iterdir())
    of_the_binding = set((repo.top / ".git").glob("*ama*"))
    repo.install(prepush=True)

    configure(repo, "second")
    repo.edit("README.md")
    assert "second-commit-msg" in passes(repo.commit())
    assert repo.state().result == "passed"
    repo.slip("src/a.py")
    stopped(repo.git("push", "origin", "main"))

    linked = repo.team.folder / "linked"
    git(repo.top, "worktree", "add", "--quiet", str(linked))
    lefthook(linked, "install")
    repo.edit("src/a.py", cwd=linked)
    assert "second-pre-commit" in stopped(repo.commit(cwd=linked))
    lefthook(linked, "install")
    stopped(repo.commit(cwd=linked))  # Nothing was staged since, so git writes no index.

    lefthook(repo.top, "install")
    assert repo.state().remedy == "Run `ama-admin guard-install`."
    repo.install()
    stopped(repo.commit(cwd=linked))

    lefthook(repo.top, "install")
    ends(repo.admin.do("guard-uninstall"))
    assert sorted(path.name for path in repo.hooks.iterdir()) == before
    assert set((repo.top / ".git").glob("*ama*")) == of_the_binding
    assert "second-pre-commit" in passes(repo.commit(cwd=linked))


def test_doctor_fails_when_lefthook_comes_later(repo):
    repo.install()
    configure(repo, "first")
    assert "Lefthook" in repo.state().detail
    lefthook(repo.top, "install")
    assert repo.state().result == "failed"
    repo.install()
    repo.edit("src/a.py")
    assert "first-pre-commit" in stopped(repo.commit())


@pytest.mark.parametrize("husky_first", [True, False])
def test_it_stays_on_when_husky_is_installed_again(repo, npm, husky_first):
    script(repo.top / ".husky/pre-commit", "echo mine")
    if husky_first:
        npm("husky", cwd=repo.top)
    repo.install()
    npm("husky", cwd=repo.top)
    assert repo.state().result == "passed"
    repo.edit("src/a.py")
    assert "mine" in stopped(repo.commit())
    stopped(repo.commit(HUSKY="0"))
    ends(repo.admin.do("guard-uninstall"))
    assert "mine" in passes(repo.commit())
