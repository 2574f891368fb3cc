import pytest

from agent_mail_adapter.patterns import PatternError, normalise


def never_asked():
    raise AssertionError("only an absolute pattern needs the roots")


@pytest.mark.parametrize(
    ("raw", "stored"),
    [
        ("./src//x/../a.py", ["src/a.py"]),
        (":/src/*.py", ["src/*.py"]),
        (".", ["**"]),
        (":/", ["**"]),
        ("src/..", ["**"]),
        ("v1.2//", ["v1.2/"]),
        ("v1.2/.", ["v1.2/"]),
        ("src/*/", ["src/*/**"]),
        ("src/**/", ["src/**"]),
        ("cafe\u0301", ["café"]),
        ("{a,b{1,2}}/{x,}y", ["a/xy", "a/y", "b1/xy", "b1/y", "b2/xy", "b2/y"]),
        ("{a,./a}", ["a"]),
        ("{{name}}/{a,b", ["{{name}}/{a,b"]),
        ("\\{a,b}", ["\\{a,b}"]),
        ("\\#notes", ["\\#notes"]),
        ("app/[...slug]/my page.tsx", ["app/[...slug]/my page.tsx"]),
        ("app/\\[user-id\\].tsx", ["app/\\[user-id\\].tsx"]),
        ("a[b", ["a[b"]),
        ("*[a", ["*[a"]),
        ("app/[user-id]/[id]/*", ["app/\\[user-id\\]/[id]/*"]),
    ],
)
def test_stored_forms_are_stable(raw, stored):
    assert normalise(raw, roots=never_asked) == stored
    for form in stored:
        assert normalise(form, roots=never_asked) == [form]


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("", "empty"),
        ("{a,}", "empty"),
        ("a/../../b", "outside"),
        ("/srv/shop2/a", "outside"),
        ("/srv/shop/../a", "outside"),
        ("a\nb", "control"),
        ("a\udcff", "UTF-8"),
        ("a/" * 257, "512"),
        ("*/" * 128 + "a", "128 path components"),
        ("é" * 128, "255 bytes"),
        ("a" * 256, "255 bytes"),
        (":(glob)a", "magic"),
        (":!a", "magic"),
        ("!", "negation"),
        ("./#a", "comment"),
        (" a", "white space"),
        ("a ", "white space"),
        ("[a]/" * 9, "have brackets"),
        ("a\\", "backslash"),
        ("a\\/b", "backslash"),
        ("src\\auth", "separate folders"),
        ("a**b", "whole path component"),
        ("***", "whole path component"),
        ("{a,b}" * 100, "more than 200"),
    ],
)
def test_refusals_name_the_cause(raw, cause):
    with pytest.raises(PatternError, match=cause):
        normalise(raw, roots=lambda: ["/srv/shop"])


def test_the_limit_is_exact():
    assert len(normalise("{a,b}{c,d,e}", roots=never_asked, limit=6)) == 6
    with pytest.raises(PatternError, match="more than 5"):
        normalise("{a,b}{c,d,e}", roots=never_asked, limit=5)


def test_absolute_patterns(tmp_path):
    project = tmp_path.resolve() / "shop[1]"
    worktree = project / "trees" / "fix"
    worktree.mkdir(parents=True)
    (tmp_path / "alias").symlink_to(project)
    (project / "out").symlink_to(tmp_path)

    def stored(raw):
        return normalise(str(raw), roots=lambda: [str(project), str(worktree)])

    assert stored(project) == stored(tmp_path / "alias") == ["**"]
    assert stored(f"{project}/v1.2/") == ["v1.2/"]
    assert stored(worktree / "src/{a,b}*") == ["src/a*", "src/b*"]
    assert stored(tmp_path / "alias/trees/fix/a.py") == ["a.py"]
    assert stored(tmp_path / "alias/out/a.py") == ["out/a.py"]
    with pytest.raises(PatternError, match="outside"):
        stored(tmp_path / "other")
