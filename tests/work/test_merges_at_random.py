"""Agents edit three worktrees at random, and a real `git merge` judges all that they are told."""

import json
import os
import random
import re
import subprocess
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.servers import git
from tests.work.support import IDENTITY

SEEDS = range(int(os.environ.get("AMA_TEST_MERGE_SEEDS", "3")))
STEPS = 14
AGENTS = {"blue": "BlueLake", "red": "RedStone", "pink": "PinkHill"}
CONFLICT = re.compile(
    r'In a merge, "(?P<path>.+?)" would conflict (?:at your lines? (?P<lines>.+?)|as a whole) '
    r"with (?P<agent>\w+)'s change on branch \"(?P<branch>\w+)\"\."
    r'(?: Its version .+?: (?P<text>".*")\.)?'
)
CLEAN = re.compile(r'"(.+?)" merges cleanly with .+ on branch "(\w+)"')
MARKED = re.compile(r"^<{7} .*?\n(.*?)^={7}\n(.*?)^>{7} ", re.MULTILINE | re.DOTALL)


class Hunk(NamedTuple):
    ours: str
    theirs: str


def family(path):
    """A file keeps its first letter when it is renamed."""
    return path[0]


class Judge:
    """A throwaway clone, in which each worktree's files are committed and really merged."""

    def __init__(self, team):
        self.clone, self.folder, self.commits = team.folder / "judge", team.folder, {}
        git(team.folder, "clone", "-q", "--shared", team.repo, self.clone)

    def git(self, *arguments, fine=(0,), **env):
        env = os.environ | IDENTITY | env
        done = subprocess.run(
            ["git", *arguments], cwd=self.clone, env=env, capture_output=True, text=True
        )
        assert done.returncode in fine, done.stderr
        return done.stdout

    def look_at(self, branch):
        top, index = str(self.folder / branch), self.folder / "index"
        index.unlink(missing_ok=True)
        self.git("add", "-A", GIT_WORK_TREE=top, GIT_INDEX_FILE=str(index))
        tree = self.git("write-tree", GIT_INDEX_FILE=str(index)).strip()
        head = self.git("-C", top, "rev-parse", "HEAD").strip()
        self.commits[branch] = self.git("commit-tree", "-p", head, "-m", "All", tree).strip()

    def merge(self, ours, theirs):
        """The hunks of each family of files that conflicts."""
        self.git("reset", "-q", "--hard", self.commits[ours])
        style = ("-c", "merge.conflictStyle=merge")
        self.git(*style, "merge", "--no-commit", "--no-ff", self.commits[theirs], fine=(0, 1))
        found = {}
        for path in self.git("diff", "--name-only", "-z", "--diff-filter=U").split("\0")[:-1]:
            file = self.clone / path
            marked = MARKED.findall(file.read_text()) if file.exists() else []
            found.setdefault(family(path), []).extend(map(Hunk._make, marked))
        return found


def first_text(letter):
    blocks = ([f"{letter} starts block {n} here", "pass", f"{letter} ends {n}", ""] for n in "1234")
    return "".join(f"{line}\n" for block in blocks for line in block)


def act(chance, agent, mark):
    """Make one random change, with the edit tool or by a command."""
    name = chance.choice(sorted(file.name for file in Path(agent.folder).glob("*.txt")) or [None])
    [kind] = chance.choices(["edit", "new", "commit", "rename", "delete"], [14, 2, 3, 2, 1])
    commit = "git add -A && git commit -q --allow-empty -m Work"
    if kind == "new" or not name:
        return agent.write("new.txt", chance.choice(["the same\n", f"{mark}\n"]))
    if kind != "edit":
        move = f"{chance.choice(['mv', 'git add -A && git mv'])} '{name}' '{name[0]} {mark} é.txt'"
        if kind == "rename" and name == "new.txt":
            kind = "commit"
        return agent.do({"commit": commit, "rename": move, "delete": f"rm '{name}'"}[kind])
    lines = Path(agent.folder, name).read_text().splitlines()
    for _ in range(chance.randint(1, 2)):
        at = chance.randint(0, len(lines))
        new = chance.choices([mark, "", "pass"], [3, 1, 1], k=chance.randint(0, 2))
        lines[at : at + chance.randint(0, 2)] = new
    text = "".join(f"{line}\n" for line in lines)
    if chance.random() < 0.6:
        return agent.write(name, text)
    return agent.do(f"printf '{text}' > '{name}'" + chance.choice(["", f" && {commit}"]))


def check_conflict(notice, top, merged):
    """Git has that conflict, at those lines of the reader's file, and with that text."""
    assert notice["agent"] == AGENTS[notice["branch"]]
    hunks = merged[family(notice["path"])]
    if not notice["lines"]:
        return
    own = Path(top, notice["path"]).read_text().splitlines(keepends=True)
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", notice["lines"]):
        named = "".join(own[int(first) - 1 : int(last or first)])
        assert any(hunk.ours == named or not (hunk.ours or last) for hunk in hunks)
    quoted = json.loads(notice["text"] or '""')
    if not quoted.endswith("..."):
        assert set(quoted.split("\n...\n")) - {""} <= {hunk.theirs[:-1] for hunk in hunks}


def is_new(before, after):
    """There was no conflict in the file, or there is one more beside all that there were."""
    old, new = (Counter(hunk.theirs for hunk in hunks or ()) for hunks in (before, after))
    return before is None or new > old


@pytest.mark.parametrize("seed", SEEDS)
def test_git_merge_agrees_with_every_notice_and_with_ama_conflicts(team, start, seed):
    chance, counts = random.Random(seed), Counter()
    for letter in "ab":
        (team.repo / f"{letter}.txt").write_text(first_text(letter))
    git(team.repo, "add", "-A")
    git(team.repo, "commit", "-qm", "Lines")
    judge, agents = Judge(team), {}
    for branch, name in AGENTS.items():
        git(team.repo, "worktree", "add", "-qb", branch, team.folder / branch)
        agents[branch] = start(name, folder=team.folder / branch)
        judge.look_at(branch)
    for step in range(STEPS):
        own = chance.choice(list(agents))
        before = {other: judge.merge(own, other) for other in agents if other != own}
        used = act(chance, agents[own], f"{own}{step}")
        assert not used.denial
        judge.look_at(own)
        notices = list(CONFLICT.finditer(used.told))
        assert len(notices) == used.told.count("would conflict"), used.told
        for other, old in before.items():
            merged = judge.merge(own, other)
            story = f"step {step}, {own} with {other}: {old} became {merged}; {used.told}"
            told = [each for each in notices if each["branch"] == other]
            families = {family(each["path"]) for each in told}
            new = {each for each in merged if is_new(old.get(each), merged[each])}
            assert new <= families or "more conflict" in used.told, story
            assert all(old.get(each) != merged[each] for each in families), story
            for notice in told:
                check_conflict(notice, agents[own].folder, merged)
            clean = {family(path) for path, branch in CLEAN.findall(used.told) if branch == other}
            assert not clean & merged.keys(), story
            heard = list(CONFLICT.finditer(agents[other].news() or ""))
            assert {family(each["path"]) for each in heard} >= families, story
            for notice in heard:
                assert notice["branch"] == own
                mirrored = {name: [Hunk(*h[::-1]) for h in merged[name]] for name in merged}
                check_conflict(notice, agents[other].folder, mirrored)
            counts.update(
                merges=1, new=len(new), told=len(told), heard=len(heard), clean=len(clean)
            )
    listed = {
        (family(each.path), frozenset(side.branch for side in each.sides))
        for each in team.client().conflicts().merge_conflicts
    }
    pairs = combinations(agents, 2)
    assert listed == {(name, frozenset(two)) for two in pairs for name in judge.merge(*two)}
    print("counts", dict(counts, listed=len(listed)))
