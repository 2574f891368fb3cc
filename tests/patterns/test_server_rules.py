"""The expected verdicts are those of each server's own conflict function."""

import pytest

from agent_mail_adapter.patterns import PatternSet, Tree, blocks_mail


@pytest.mark.parametrize(
    ("held", "asked"),
    [
        ("README.md", "docs/README.md"),
        ("build/", "a/build/x.o"),
        ("*.d", "a.d/b.py"),
        ("a/[bc]/**/d.e", "a/c/d.e/f.py"),
        ("caf?.py", "café.py"),
        ("café.py", "caf?.py"),
    ],
)
def test_what_only_a_server_takes_for_an_overlap_is_none(tmp_path, held, asked):
    assert PatternSet([held], Tree(str(tmp_path)), roots=list).overlapping(asked) == []


@pytest.mark.parametrize(
    ("pattern", "gitignore", "fnmatch"),
    [
        ("**", True, True),
        ("*", True, True),
        ("*.md", True, True),
        ("**/*.md", True, True),
        ("agents/**", True, True),
        ("agents/BlueLake/inbox/**", True, True),
        ("agents", True, False),
        ("inbox/", True, False),
        ("agents/*.md", False, True),
        ("agents/core/**", False, False),
        ("README.md", False, False),
        ("docs/*.md", False, False),
        ("src/**", False, False),
    ],
)
def test_blocks_mail(pattern, gitignore, fnmatch):
    assert blocks_mail(pattern, server="gitignore") is gitignore
    assert blocks_mail(pattern, server="fnmatch") is fnmatch
    assert blocks_mail(pattern, server=None) is (gitignore or fnmatch)


def test_blocks_the_mail_of_a_known_agent():
    assert not blocks_mail("Blue*", server="gitignore")
    assert blocks_mail("Blue*", server="gitignore", agents=["BlueLake"])
