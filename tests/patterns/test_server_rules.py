"""The expected verdicts are those of each server's own conflict function."""

import pytest

from agent_mail_adapter.patterns import PatternSet, Tree, blocks_mail


@pytest.mark.parametrize(
    ("held", "asked", "servers"),
    [
        ("README.md", "docs/README.md", ["gitignore"]),
        ("docs/README.md", "README.md", []),
        ("build/", "a/build/x.o", ["gitignore"]),
        ("*.d", "a.d/b.py", ["gitignore"]),
        ("a/[bc]/**/d.e", "a/c/d.e/f.py", ["gitignore"]),
        ("caf?.py", "café.py", ["gitignore", "fnmatch"]),
        ("café.py", "caf?.py", ["fnmatch"]),
    ],
)
def test_a_conflict_that_only_a_server_sees_has_no_witness(tmp_path, held, asked, servers):
    patterns = PatternSet([held], Tree(str(tmp_path)), roots=list)
    for server in (None, "gitignore", "fnmatch"):
        expected = [(0, None)] if server in servers else []
        assert patterns.overlapping(asked, server=server) == expected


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
