"""A link and its target are one file, from either side."""

import pytest

from agent_mail_adapter.engine.git_files import files_in
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.patterns import Entry, PatternSet, Tree, literal
from tests.support.servers import git, make_repo

FILES = ["AGENTS.md", "Makefile", "lib/[id]/a.py", "lib/b.txt", "ui/c.js", "web/chart.js/d.css"]
LINKS = {
    "CLAUDE.md": "AGENTS.md",
    "docs/rules.txt": "../CLAUDE.md",
    "docs/code": "../lib",
    "web/make": "../Makefile",
    "web/node_modules/ui": "../../ui",
    "odd/top": "..",
    "odd/out": "../../elsewhere",
    "odd/loop": "loop/again",
    "soon.md": "lib/new.md",
}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    top = make_repo(tmp_path_factory.mktemp("links") / "shop", dict.fromkeys(FILES, ""))
    (top / ".gitignore").write_text("node_modules\n")
    for name, target in LINKS.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).symlink_to(target)
    git(top, "add", "--all")
    git(top, "commit", "--quiet", "--message=Link")
    return top


@pytest.fixture(scope="module")
def sparse(repo):
    git(repo.parent, "clone", "--quiet", "--sparse", repo, "sparse")
    git(repo.parent / "sparse", "sparse-checkout", "set", "--sparse-index", "ui")
    assert not (repo.parent / "sparse/web").exists()
    return repo.parent / "sparse"


def holding(top, *patterns):
    tree = Tree(str(top), files=lambda folder: files_in(folder, Deadline(30)))
    return PatternSet(patterns, tree, roots=lambda: [str(top)])


@pytest.mark.parametrize(
    ("one", "other", "overlaps"),
    [
        ("CLAUDE.md", "AGENTS.md", True),
        ("docs/rules.txt", "CLAUDE.md", True),
        ("soon.md", "lib/new.md", True),
        ("C*", "A*", True),
        ("docs", "AGENTS.md", True),
        ("docs/code", "lib/b.txt", True),
        ("docs/code/[id]/**", "lib/[id]/a.py", True),
        ("docs/**/*.py", "lib/[id]/a.py", True),
        ("d*/code/b.txt", "lib/b.txt", True),
        ("docs/*.py", "lib/b.txt", False),
        ("docs/*.py", "lib/*.txt", False),
        ("odd/top/ui/c.js", "ui/c.js", True),
        ("odd/out", "*.md", False),
        ("odd/loop", "ui", False),
        ("web/**", "Makefile", True),
        ("web/**", "ui/c.js", False),
        ("web/chart.js", "*.css", True),
        ("web/make", "*.css", False),
    ],
)
def test_a_whole_and_a_sparse_checkout_give_one_answer(repo, sparse, one, other, overlaps):
    for top in (repo, sparse):
        assert bool(holding(top, one).overlapping(other)) is overlaps
        assert bool(holding(top, other).overlapping(one)) is overlaps


def test_either_name_holds_both(repo):
    assert holding(repo, "CLAUDE.md").covers(literal("AGENTS.md"))
    assert holding(repo, "AGENTS.md").covers("CLAUDE.md")
    assert holding(repo, "lib").covers("docs/code/**")
    assert not holding(repo, "lib/b.txt").covers("docs/code")
    assert holding(repo, "AGENTS.md").overlapping(Entry("CLAUDE.md")) == []


def test_a_link_that_only_another_worktree_has_counts(tmp_path):
    top = make_repo(tmp_path / "shop")
    git(top, "worktree", "add", "--quiet", "--detach", tmp_path / "tree")
    (tmp_path / "tree/CLAUDE.md").symlink_to("README.md")
    assert holding(top, "CLAUDE.md").overlapping("README.md") == [(0, "README.md")]


def test_links_count_where_git_distrusts_the_folders_owner(repo, monkeypatch):
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert holding(repo, "docs/**").overlapping("AGENTS.md") == [(0, "AGENTS.md")]
