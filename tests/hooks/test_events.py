"""Which files each event shape is about."""

import subprocess
import sys

import pytest

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.models.outcome import Verdict
from tests.hooks.firing import edits_in, event, patch


@pytest.mark.parametrize(
    ("client", "tool", "field"),
    [
        ("claude", "Edit", "file_path"),
        ("claude", "Write", "file_path"),
        ("claude", "MultiEdit", "file_path"),
        ("claude", "NotebookEdit", "notebook_path"),
        ("gemini", "write_file", "file_path"),
        ("gemini", "replace", "file_path"),
    ],
)
def test_each_tool_names_its_file(client, tool, field, tmp_path):
    (tmp_path / "a b").touch()
    for path in ("a b", str(tmp_path / "a b")):
        given = event(client, tool, tmp_path, **{field: path})
        assert edits_in(given, client) == [Edit(str(tmp_path / "a b"))]


def test_a_patch_names_every_file_and_its_content_names_none():
    given = patch(
        "/p",
        "*** Add File: new file\r",
        "+*** Delete File: added",
        "  *** Delete File: /q/old",
        "*** Update File: from",
        "*** Move to: to",
        "@@",
        " *** Add File: context",
    )
    assert edits_in(given, "codex") == [
        Edit("/p/new file"),
        Edit("/q/old", removes=True),
        Edit("/p/from"),
        Edit("/p/from", removes=True),
        Edit("/p/to"),
    ]


def test_a_tool_that_edits_nothing_has_no_files():
    assert edits_in(event("claude", "Read", "/p", file_path="/p/a"), "claude") == []


@pytest.mark.parametrize(
    ("client", "given", "cause"),
    [
        ("claude", {}, "tool_name"),
        ("claude", event("claude", "Edit", "/p"), "file_path"),
        ("claude", event("claude", "Edit", "/p", file_path=["a"]), "file_path"),
        ("claude", event("claude", "Edit", "/p", file_path="/a\0"), "no usable path"),
        ("claude", event("claude", "Edit", "here", file_path="a"), "no usable path"),
        ("claude", patch("/p", "*** Add File: a"), "does not have"),
        ("codex", patch("/p", "+a"), "names no file"),
        ("codex", patch("/p", "*** Add File: "), "no usable path"),
        ("gemini", event("gemini", "replace", "/p", file_path="a.py"), "absolute path"),
    ],
)
def test_an_unreadable_event_is_invalid(client, given, cause):
    with pytest.raises(Verdict, match=cause):
        edits_in(given, client)


def test_what_every_hook_loads_is_light():
    code = "import sys, agent_mail_adapter.hooks.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"pydantic", "sqlite3", "subprocess", "tomllib", "shutil", "tree_sitter"}
    assert not {*heavy, "agent_mail_adapter.patterns"} & set(loaded)
