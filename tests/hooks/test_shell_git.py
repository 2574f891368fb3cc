"""Real git is the judge: what a command discards, stashes or commits is what was foretold."""

import os
import random
import shutil
import subprocess
from hashlib import sha256
from unittest.mock import patch

import pytest

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.hooks.plan import Plan, Taken
from agent_mail_adapter.hooks.shell.predict import plan_of
from agent_mail_adapter.state.setups import Setup

from .test_shell_edits import WRITES

PREPARE = """
git init -q --template= -b main shop; cd shop; mkdir d docs
git config user.name t; git config user.email t@example.com; git config maintenance.auto false
printf '*.log\n' > .gitignore; echo 'crlf eol=crlf' > .gitattributes
for f in clean staged unstaged both gone removed fought crlf 's p' d/é d/clean docs/a; do
    echo "first $f" > "$f"
done
git add .; git commit -qm first; git branch docs
git switch -qc other; echo other | tee clean fought > loose; git add .; git commit -qm other
git switch -qc rival main; echo rival | tee fought > clean; git commit -qam rival
git switch -qc ahead main; echo ahead > d/clean; git commit -qam ahead
git switch -q main; git remote add origin .; git update-ref refs/remotes/origin/far other
echo older > docs/a; git stash -q
printf 'stashed\r\n' > crlf; echo stashed > 'd/put é'; rm d/clean; echo x > s.log; git stash -qa
git worktree add -q ../linked rival
echo staged | tee staged both > added; git add .; git rm -q removed; rm gone
for f in unstaged both 's p' d/é docs/a loose 'd/new é' x.log d/x.log; do echo "new $f" > "$f"; done
mkdir -p fresh/deep; echo new | tee fresh/a > fresh/deep/b
cd ../linked; echo linked | tee unstaged loose.txt > x.log
"""
DISCARDS = """
git reset --hard
git reset -q --hard other
git reset --hard "$(echo HEAD)"
git branch new && git reset --hard new
cd d && git reset --hard HEAD
git -C ../linked reset --hard
git add both; git status ⇒ git reset --merge
git add -A && git reset --hard
git checkout -f
git checkout -f other
git checkout --force far
git checkout -f docs
git checkout -f -
git checkout -fb new
git checkout -f -B docs other
git branch new; git checkout -f new
git switch -f other
git switch --discard-changes -c new ahead
git switch -fd other
git checkout .
git checkout -f unstaged
git checkout -- both staged 's p' gone
git checkout HEAD -- .
git checkout other -- loose clean
git checkout --no-overlay HEAD .
git checkout -- . ':!d'
git checkout -- '*é'
cd d; git checkout -- . ../both
cd d; git checkout :/
git restore .
git restore -SW .
git restore --source=other .
git restore -s HEAD staged added removed
git restore --staged . && git restore .
git reset && git checkout . && git clean -fd
git clean -f
git clean -fd
git clean -fdxq
git clean -f fresh
git clean -fd -e loose -e deep
git -c clean.requireForce=false clean -d
cd d && git clean -fd
cd fresh && git clean -fd
git add loose && git clean -fd
git rm -f unstaged clean added
git rm -rf d
git mv -f clean unstaged ⇒ git clean -f d
git worktree remove --force ../linked
git worktree remove -f linked
git worktree lock ../linked ⇒ git worktree remove -ff ../linked
rm unstaged clean x.log loose
unlink 's p'
rm -rf d fresh
rm -rf ../linked
cp clean unstaged
cp -r docs/. fresh
mv clean loose
install clean d/é
ln -sf clean both
ln -s unstaged link ⇒ cp clean link
ln -s d link ⇒ rm link/é
cd ../linked; git merge other ⇒ cd ../linked; git merge --abort
cd ../linked; git cherry-pick other ⇒ cd ../linked; git cherry-pick --abort
cd ../linked; git revert -n other ⇒ cd ../linked; git revert --abort
cd ../linked; git stash; git rebase other; echo x > both ⇒ git -C ../linked rebase --abort
cd ../linked; git format-patch -1 --stdout other | git am -3 ⇒ git -C ../linked am --abort
cd ../linked; git merge other ⇒ cd ../linked; git checkout --theirs fought
""".strip().splitlines()
STASHES = """
git stash
git stash -u
git stash --all
git stash push -m 'a message' unstaged d
git stash -- both
git stash save -u some words
git stash push -u -- fresh staged
git stash --keep-index
git add both ⇒ git stash push --staged
cd d; git stash push -u .
git stash && git reset --hard
git stash -u; rm -rf fresh
""".strip().splitlines()
COMMITS = """
git commit -m x
git commit -am x
git commit -nm x
git commit --no-verify --amend --no-edit
git commit -m x unstaged 's p' gone
git commit -m x --include unstaged
git commit -m -a -- d
cd d; git commit -m x .
git add -A && git commit -m x
cd d && git add . && git commit -m "$(echo x)"
cd d && git add -u && git commit -m x
git add loose && git commit -m x loose
git add -N loose && git commit -m x
git add -N loose && git commit -am x
git add -n . && git commit -m x
git add . ':!d' && git commit -m x
git reset && git add unstaged && git commit -m x
git reset -q HEAD staged added && git commit -m x
git reset added && git commit -am x
git restore --staged both && git commit -m x
git rm gone && git commit -m x
git commit -am x && git reset --hard
git -C ../linked commit -am x
""".strip().splitlines()
NOTHING = """
git reset
git reset --soft other
git reset --keep ahead
git reset --keep other
git reset --merge
git reset --hard missing
git reset --hard -- unstaged
git reset -h --hard
git checkout other
git checkout docs
git checkout ahead
git checkout -B docs
git checkout -fb docs
git checkout -f missing
git checkout -- staged clean
git checkout -- unstaged missing
git checkout -- loose
git checkout -p .
git switch ahead
git switch -fc new
git switch --discard-changes other
git restore --staged .
git restore
git clean
git clean -nfd
git clean -fd --dry-run
git clean -fdX
cd fresh && git clean -f
cd fresh/deep && git clean -f
git stash list
git stash show -p
git stash -p
git stash -h
git stash push loose
git stash create
git stash pop 7
git rm unstaged clean
git rm -f d
git rm -nf unstaged
git rm --cached unstaged
git mv clean unstaged
git merge --abort
git rebase --abort
git cherry-pick --abort
git worktree remove ../linked
git worktree remove -f .
git worktree lock ../linked ⇒ git worktree remove -f ../linked
git commit --dry-run -am x
git commit --short -a
git commit -m x loose
git commit --amend --only -m x
git add -A
rm clean x.log
rm d
cp -n clean unstaged
cd ../linked; git merge other ⇒ cd ../linked; git commit -m x
cd ../linked; git merge other ⇒ cd ../linked; git stash
cd ../linked; git merge other ⇒ cd ../linked; git checkout .
""".strip().splitlines()


def bash(command, folder):
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "LC_ALL": "C"}
    return subprocess.run(
        ["bash", "-c", command], cwd=folder, env=environment, input=b"", capture_output=True
    )


def output(command, folder):
    done = bash(command, folder)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    root = tmp_path_factory.mktemp("template")
    output(f"set -e\n{PREPARE}", root)
    return root


@pytest.fixture
def shop(template, tmp_path, monkeypatch):
    root = shutil.copytree(template, tmp_path / "copy")
    (root / "linked/.git").write_text(f"gitdir: {root}/shop/.git/worktrees/linked\n")
    (root / "shop/.git/worktrees/linked/gitdir").write_text(f"{root}/linked/.git\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AGENT_MAIL_BYPASS", raising=False)
    return root / "shop"


def content(path):
    if path.is_symlink():
        return os.readlink(path)
    return path.read_bytes() if path.is_file() else None


def plan(command, shop):
    """Make the plan, and see that making it writes nothing."""

    def times():
        return {path: path.lstat().st_mtime_ns for path in shop.parent.rglob("*")}

    before = times()
    made = plan_of(command, str(shop), [Setup(str(shop), [])])
    assert times() == before
    return made


def really_taken(line, shop):
    """Run what follows any `⇒`. Return what was foretold, changed and committed of the dirty."""
    preparation, _, command = line.rpartition("⇒")
    bash(preparation, shop)
    dirty, heads = {}, {}
    for top in (shop, shop.parent / "linked"):
        asked = (
            "git rev-parse HEAD; git --no-optional-locks status --porcelain -z -uall --no-renames"
        )
        heads[top], entries = output(asked, top).split("\n", 1)
        dirty |= {top / e[3:]: content(top / e[3:]) for e in entries.split("\0") if e}
    taken = plan(command, shop).taken
    bash(command, shop)
    changed = {path for path in dirty if content(path) != dirty[path]}
    committed = {
        top / name
        for top, head in heads.items()
        if "commit" in command
        for name in output(f"git diff --name-only --no-renames -z {head} HEAD", top).split("\0")
    }
    return set(taken), changed, committed & dirty.keys()


def as_taken(paths, how):
    return {Taken(str(path), how) for path in paths}


@pytest.mark.parametrize(
    ("line", "how"), [*((x, "discard") for x in DISCARDS), *((x, "stash") for x in STASHES)]
)
def test_what_vanishes(line, how, shop):
    taken, changed, _ = really_taken(line, shop)
    assert changed
    assert taken == as_taken(changed, how)


@pytest.mark.parametrize("line", COMMITS)
def test_what_is_committed(line, shop):
    taken, changed, committed = really_taken(line, shop)
    assert committed
    assert not changed
    assert taken == as_taken(committed, "commit")


@pytest.mark.parametrize("line", NOTHING)
def test_what_takes_nothing(line, shop):
    assert really_taken(line, shop) == (set(), set(), set())


@pytest.mark.parametrize(
    ("line", "stashes"),
    [
        ("git rebase --autostash ahead", True),
        ("git merge --autostash ahead", True),
        ("git pull --rebase --autostash . ahead", True),
        ("git -c rebase.autoStash=true rebase ahead", True),
        ("git config merge.autoStash yes ⇒ git pull . ahead", True),
        ("git config rebase.autoStash 1; git config pull.rebase merges ⇒ git pull . ahead", True),
        ("git config rebase.autoStash true ⇒ git pull --no-rebase . ahead", False),
        ("git config rebase.autoStash true ⇒ git rebase --no-autostash ahead", False),
        ("git merge ahead", False),
    ],
)
def test_autostash(line, stashes, shop):
    preparation, _, command = line.rpartition("⇒")
    bash(preparation, shop)
    taken = plan(command, shop).taken
    _, said, rest = bash(command, shop).stdout.decode().partition("Created autostash: ")
    assert bool(said) == stashes
    asked = f"git diff --name-only --no-renames -z {rest[:7]}^ {rest[:7]}"
    names = output(asked, shop).split("\0")[:-1] if said else []
    assert set(taken) == as_taken((shop / name for name in names), "stash")


NEWER = {"crlf": b"stashed\r\n", "d/put é": b"stashed\n", "d/clean": None}
OLDER = {"docs/a": b"older\n"}


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("git stash pop", NEWER),
        ("cd d; git stash apply --index stash@{1}", OLDER),
        ("git stash branch new 1", OLDER),
        ("git stash; git stash pop", NEWER),  # With nothing to stash, the pop takes another's.
        ("git stash pop; git stash pop", NEWER | OLDER),
    ],
)
def test_a_stash_is_foretold_as_it_comes_to_the_disk(command, files, shop):
    output("git reset --hard; git clean -fd", shop)
    taken = plan(command, shop).taken
    output(command, shop)
    assert {name: content(shop / name) for name in files} == files
    assert {each[:3] for each in taken} == {
        (str(shop / name), "unstash", sha256(text).hexdigest() if text else "")
        for name, text in files.items()
    }


@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("git stash drop", NEWER),
        ("git stash clear", NEWER | OLDER),
        ("git stash && git stash pop", {}),
        ("git stash -u; git stash apply; git stash drop", {}),
        ("git stash; git stash drop stash@{2}", OLDER),
        ("git stash; git -C ../linked stash pop", {}),
    ],
)
def test_whose_stash_is_meant(command, files, shop):
    unstashed = {each.path for each in plan(command, shop).taken if each.how == "unstash"}
    assert unstashed == {str(shop / name) for name in files}


@pytest.mark.parametrize("rest", ["; git commit", "; git commit -a", " --index; git commit"])
def test_what_comes_back_from_its_own_stash_can_be_committed(shop, rest):
    taken, _, committed = really_taken(f"git stash; git stash pop{rest} -m x", shop)
    assert shop / "added" in committed
    assert {each for each in taken if each.how == "commit"} == as_taken(committed, "commit")


def test_a_merge_commit_does_not_take_what_git_staged(shop):
    linked = shop.parent / "linked"
    bash("git merge other; echo resolved | tee fought > clean", linked)
    taken = plan("cd ../linked; git add fought clean; git commit -m x", shop).taken
    assert "A  loose\n" in output("git status --porcelain", linked)
    assert set(taken) == as_taken([linked / "fought", linked / "clean"], "commit")


def test_the_bypass_frees_only_a_commit(shop, monkeypatch):
    monkeypatch.setenv("AGENT_MAIL_BYPASS", "1")
    assert plan("git commit -am x; rm loose", shop).taken == [Taken(str(shop / "loose"), "discard")]


@pytest.mark.parametrize("command", ["sed -i s/n/m/ both", "echo > both", "mv both elsewhere"])
def test_an_edit_or_a_move_is_no_discard(command, shop):
    made = plan(command, shop)
    assert made.edits[0].path == str(shop / "both")
    assert not made.taken


def test_the_edits_below_a_folder_leave_out_ignored_files(shop):
    assert plan("rm -r d", shop).edits == [
        Edit(str(shop / "d" / name), removes=True) for name in ("clean", "new é", "é")
    ]


def test_folders(shop):
    command = "(cd d; ls); git -C docs status; cd $X; git -C ~/copy/shop worktree remove linked"
    folders = [shop, shop / "d", shop / "docs", shop.parent / "linked"]
    assert plan(command, shop).folders == [str(folder) for folder in folders]


def test_git_is_not_started_without_need(shop, monkeypatch):
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("git was started"))
    assert not plan("git status; git log; git push; echo > both; cp both new", shop).taken
    assert plan_of("git reset --hard; rm -r d", str(shop), []) == Plan([], [], [str(shop)])


def test_a_plain_removal_asks_git_only_about_its_paths(shop):
    with patch.object(subprocess, "run", wraps=subprocess.run) as run:
        taken = plan("rm unstaged clean; git log", shop).taken
    assert taken == [Taken(str(shop / "unstaged"), "discard")]
    [asked] = (call.args[0] for call in run.call_args_list)
    assert asked[-3:] == ["--", ":(top,literal)unstaged", ":(top,literal)clean"]


def test_nothing_is_taken_if_git_fails(shop):
    (shop / ".git/index").write_text("broken")
    assert not plan("git reset --hard; git commit -am x; rm both", shop).taken


def test_garbage_never_raises(shop):
    chance = random.Random(0)
    lines = [line.split() for line in DISCARDS + STASHES + COMMITS if line.startswith("git")]
    pieces = [*" ".join(DISCARDS + NOTHING + WRITES).split(), "$X", "''", "\ud800", "--"]
    commands = [[*chance.choice(lines)[:3], *chance.choices(pieces, k=2)] for _ in range(100)]
    for words in commands:
        assert all(os.path.isabs(each.path) for each in plan(" ".join(words), shop).taken)
