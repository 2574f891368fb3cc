import pytest

from agent_mail_adapter.patterns import PatternSet, Tree, literal


@pytest.fixture
def project(tmp_path):
    for folder in ("src", "lib.d", "cafe\u0301.d"):
        (tmp_path / folder).mkdir()
    (tmp_path / "Makefile").touch()
    (tmp_path / "link").symlink_to("src")
    return tmp_path.resolve()


@pytest.fixture
def holding(project):
    def make(*patterns, **options):
        return PatternSet(patterns, Tree(str(project), **options), roots=lambda: [str(project)])

    return make


@pytest.mark.parametrize(
    ("one", "other", "witness"),
    [
        ("src/a.py", "src/**", "src/a.py"),
        ("src/a.py", "*.py", "src/a.py"),
        ("src/a.py", "src", "src/a.py"),
        ("src/a*", "src/*.py", "src/ax.py"),
        ("src/**", "**/*.py", "src/x.py"),
        ("app/[id].tsx", "app/[id].tsx", "app/[id].tsx"),
        ("app/[id].tsx", "app/i.tsx", "app/i.tsx"),
        ("src", "*.md", "src/x.md"),
        ("absent", "*.md", "absent/x.md"),
        (".github", "*.md", ".github/x.md"),
        ("lib.d", "*.md", "lib.d/x.md"),
        ("café.d", "*.md", "café.d/x.md"),
        ("v1.2/", "*.md", "v1.2/x.md"),
        ("v1.2", "v1.2/**", "v1.2/x"),
        ("v1.2", "v1.2/", "v1.2/x"),
        ("v1.2", "**/v1.2/*.md", "v1.2/x.md"),
        ("v1.2", "v1.2/a.md", "v1.2/a.md"),
        ("v1.2", "*.md", None),
        ("src/new.py", "*.md", None),
        ("Makefile", "*.md", None),
        ("link", "*.md", "src/x.md"),
        ("src", "src2", None),
        ("README.md", "docs/README.md", None),
        ("app/[id]/*", "app/\\[id\\]/page.tsx", "app/[id]/page.tsx"),
        ("app/[id]/[a-m]*.py", "app/[id]/b.py", "app/[id]/b.py"),
        ("*/[[...id]].tsx", "app/\\[[...id]].tsx", "app/[[...id]].tsx"),
        ("app/\\[user-id\\]/", "app/*.py", "app/[user-id]/x.py"),
        ("app/\\[user-id\\]/**", "app/u/a.py", None),
        ("*[a", "b[a", "b[a"),
        ("NOTIC[E]", "**/*.py", None),
        ("app/[id]/", "app/[id]/page.tsx", "app/[id]/page.tsx"),
        ("a/?/b", "a/[.]/b", None),
        ("a/*/b", "a?/b", None),
        ("Src/*", "src/*", None),
    ],
)
def test_overlap_is_symmetric_and_names_a_path(holding, one, other, witness):
    expected = [(0, witness)] if witness else []
    assert holding(one).overlapping(other) == holding(other).overlapping(one) == expected


def test_patterns_of_other_clients_are_normalised_or_overlap_everything(holding, project):
    held = holding("./src//a.py", "{docs,src}/*", f"{project}/src", "!", "/elsewhere", "b.py")
    assert held.overlapping("src/a.py") == [
        *[(index, "src/a.py") for index in range(3)],
        (3, None),
    ]
    assert held.not_understood == [3]
    assert not holding("!", "a**b").covers("ab")


@pytest.mark.parametrize(
    ("stored", "covered"),
    [
        ("../common-lib/x.py", []),
        ("../common-*/**", []),
        ("/srv/other/**", []),
        ("{../lib,src}/a.py", ["src/a.py"]),
        ("../NAME/src/**", ["src/a.py"]),
        ("../*/Makefile", ["Makefile"]),
        ("/src/a.py", ["src/a.py"]),
        ("..", ["Makefile", "src/a.py"]),
    ],
)
def test_a_pattern_that_leaves_the_project_covers_what_it_reaches(
    holding, project, stored, covered
):
    held = holding(stored.replace("NAME", project.name))
    assert [name for name in ("Makefile", "src/a.py") if held.overlapping(name)] == covered


@pytest.mark.parametrize("name", ["*", "a?", "{a,b}", "[a]", "a\\", "a\nb", "!a", ":a", "a" * 9999])
def test_a_literal_is_one_file(holding, name):
    held = holding("**", "a", "ab", "*.md")
    assert held.overlapping(literal(name)) == [(0, name)]
    assert held.covers(literal(name))


def test_a_literal_is_never_a_folder(holding):
    assert holding("src/a.py", "src/", "src/**").overlapping(literal("src")) == []


def test_a_path_that_is_not_utf8_overlaps_without_a_witness(holding):
    assert holding("*.py").overlapping(literal("\udcff.py")) == [(0, None)]


def test_unicode_forms_and_case(holding):
    assert holding("cafe\u0301/*").overlapping(literal("café/a")) == [(0, "café/a")]
    assert holding("café/*").overlapping(literal("cafe\u0301/a")) == [(0, "café/a")]
    folded = holding("CAFÉ/**/[A-C].py", "café/[!b].py", ignore_case=True)
    assert folded.overlapping("Café/B.PY") == [(0, "Café/B.PY")]


def test_mounts_say_where_a_prefix_lives(holding, project):
    mounts = {"web": str(project)}
    held = holding("*.md", f"{project}/src/a.py", mounts=mounts)
    assert held.overlapping("web/Makefile") == []
    assert held.overlapping("web/lib.d") == [(0, "web/lib.d/x.md")]
    assert held.overlapping("web/src/a.py") == [(1, "web/src/a.py")]


@pytest.mark.parametrize(
    ("held", "asked", "covered"),
    [
        (["src/**"], "src", True),
        (["src/"], "src/**/*.py", True),
        (["src"], "src/a/*", True),
        (["v1.2"], "v1.2/a.py", True),
        (["*.py"], "src/new.py", True),
        (["**/*.py"], "*.py", True),
        (["src/a*", "src/[!a]*"], "src/**", True),
        (["src/?", "src/??*"], "src/*", True),
        (["src/a*", "src/b*"], "src/**", False),
        (["src/*.py"], "src", False),
        (["src/*/*.py"], "src/**/*.py", False),
        (["absent/**"], "absent", False),
        (["app/i.tsx", "app/d.tsx"], "app/[id].tsx", False),
        (["app/[id]/"], "app/[id]/page.tsx", True),
        (["app/[id]"], "app/[id]/**", True),
        (["app/[id]/**"], "app/[id]/page.tsx", True),
        (["src/[!a]*"], "src/[ab].py", False),
        ([], "a.py", False),
        ([], "app/[id]/", False),
    ],
)
def test_covers(holding, held, asked, covered):
    assert holding(*held).covers(asked) is covered


def test_same(holding):
    held = ("./src", "src/", "src/**", "SRC", "{src,lib}", "v1.2/", "!")
    assert holding(*held).same("src") == [0, 1, 2]
    assert holding(*held, ignore_case=True).same("src") == [0, 1, 2, 3]
    assert holding(*held).same("src/**") == [0, 1, 2]
    assert holding(*held).same("v1.2/**") == [5]
    assert holding(*held).same("v1.2") == []


@pytest.mark.parametrize("unit", ["*a", "**/a/", "*[ab]", "*?", "?*/"])
def test_patterns_that_would_make_backtracking_endless(holding, unit):
    stem = "/".join([(unit * (240 // max(len(unit), 4 * unit.count("/")))).rstrip("/")] * 2)
    held = holding(stem + "?*[c]")
    assert held.overlapping(stem + "?*[d]") == []
    assert held.overlapping(literal("a" * 2000 + "/a" * 1000)) == []
    [(_, witness)] = held.overlapping("*[b]" + stem[1:].lstrip("*") + "?*")
    assert held.covers(literal(witness))


def test_covers_says_no_when_the_proof_is_too_large(holding):
    def covered(length):
        return holding("*a" + "?" * length, "*[!a]" + "?" * length).covers("*?" + "?" * length)

    assert covered(3)
    assert not covered(100)
