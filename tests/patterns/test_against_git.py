"""Real `git ls-files` judges generated patterns."""

import itertools
import random
import re
import subprocess

import pytest

from agent_mail_adapter.patterns import PatternError, PatternSet, Tree, literal, normalise

pytestmark = pytest.mark.slow

PIECES = [
    *["a", "b", "a", "b", "A", "/", "/", "/", "*", "*", "*", "?", "**/", "/**", "/**/", "."],
    *["[ab]", "[!a]", "[^b]", "[a-b]", "[[:upper:]]", "[]a]", "[.-0]", "[", "\\*", "é"],
]
NAMES = ["a", "b", "A", "aa", "ab", "ba", "a.b", ".a", "[ab]", "*", "é", "[", "]"]
PATHS = [
    "/".join(parts)
    for names, depth in ((NAMES, 1), (NAMES, 2), (NAMES[:6], 3), (NAMES[:2], 4))
    for parts in itertools.product(names, repeat=depth)
]


class Index:
    """A git index of (shelf, path) pairs. Shelves keep a file `a` apart from a folder `a`."""

    def __init__(self, directory, entries):
        self.directory = directory
        self.git("init", "-q")
        blob = self.git("hash-object", "-w", "--stdin").strip()
        lines = "".join(f"100644 {blob}\t{shelf}/{path}\0" for shelf, path in entries)
        self.git("update-index", "-z", "--index-info", stdin=lines)

    def git(self, *arguments, stdin=""):
        command = ["git", "-C", self.directory, *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, encoding="utf-8", check=True
        ).stdout

    def listed(self, shelved_patterns, magics=("", ":(glob)")):
        specs = [
            f"{magic}{shelf}/{reading}"
            for shelf, text in shelved_patterns
            for reading in readings(text)
            for magic in magics
        ]
        return set(self.git("ls-files", "-z", "--", *specs).split("\0")[:-1])


def readings(text):
    """The one correction to git: each component's brackets may also be part of a name."""
    parts = [{part, re.sub(r"[][]", r"\\\g<0>", part)} for part in text.split("/")]
    return ["/".join(chosen) for chosen in itertools.product(*parts)]


def generate(count, seed, tree):
    chance = random.Random(seed)
    patterns = {}
    while len(patterns) < count:
        try:
            [text] = normalise("".join(chance.choices(PIECES, k=chance.randint(1, 6))), roots=list)
        except PatternError:
            continue
        # Git would also list what is below `a.b`; test_overlap.py has that deliberate difference.
        if "*" in text or "?" in text or tree.may_be_folder(text):
            patterns[text] = None
    return list(patterns)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return Tree(str(tmp_path_factory.mktemp("empty")))


@pytest.fixture(scope="module")
def listings(tmp_path_factory, tree):
    """What git lists for each generated pattern."""
    index = Index(tmp_path_factory.mktemp("git"), [(path.count("/"), path) for path in PATHS])

    def listed(text):
        # The adapter never reads `*` or `?` as a literal name; nor can git, on a wildcard shelf.
        shelves = ["[0-3]"] if "*" in text or "?" in text else range(4)
        return {line[2:] for line in index.listed([(shelf, text) for shelf in shelves])}

    return {text: listed(text) for text in generate(400, 11, tree)}


def test_a_pattern_covers_the_paths_that_git_lists(listings, tree):
    held = PatternSet(list(listings), tree, roots=list)
    for path in PATHS:
        expected = [index for index, paths in enumerate(listings.values()) if path in paths]
        assert held.overlapping(literal(path)) == [(index, path) for index in expected]


def test_no_overlap_means_that_git_lists_no_path_for_both(listings, tree):
    held = PatternSet(list(listings), tree, roots=list)
    apart = 0
    for asked, paths in listings.items():
        overlapping = {overlap.index for overlap in held.overlapping(asked)}
        for index, (other, other_paths) in enumerate(listings.items()):
            if index not in overlapping:
                apart += 1
                assert not paths & other_paths, (asked, other)
    assert apart > 10_000


@pytest.mark.parametrize("ignore_case", [False, True])
def test_git_lists_every_witness_for_both_patterns(tmp_path, ignore_case):
    tree = Tree(str(tmp_path), ignore_case=ignore_case)
    patterns = generate(130, 2, tree)
    if ignore_case:
        # With icase, git lets a capital listed in brackets match neither case; here it is both.
        patterns = [text for text in patterns if not re.search(r"\[.*A", text)]
    held = PatternSet(patterns, tree, roots=list)
    cases = [
        (asked, patterns[index], witness)
        for asked in patterns
        for index, witness in held.overlapping(asked)
        if witness is not None
    ]
    cases = random.Random(3).sample(cases, 1200)
    index = Index(tmp_path, [(shelf, case[2]) for shelf, case in enumerate(cases)])
    magics = (":(icase)", ":(icase,glob)") if ignore_case else ("", ":(glob)")
    for side in (0, 1):
        listed = index.listed([(shelf, case[side]) for shelf, case in enumerate(cases)], magics)
        assert [
            case for shelf, case in enumerate(cases) if f"{shelf}/{case[2]}" not in listed
        ] == []


def test_covered_means_that_git_lists_nothing_outside_the_set(listings, tree):
    chance = random.Random(4)
    covered = 0
    for _ in range(3000):
        asked, *held = chance.sample(list(listings), 6)
        if PatternSet(held, tree, roots=list).covers(asked):
            covered += 1
            # Brackets that a held name spells too are that name, and no class.
            name = max((text.rstrip("/") for text in held if asked.startswith(text)), default="")
            meant = {path for path in listings[asked] if "[" not in name or path.startswith(name)}
            assert meant <= set().union(*map(listings.get, held)), (asked, held)
    assert 100 < covered < 2900
