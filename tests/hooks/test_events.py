"""What each client's events mean, and which files they are about."""

import subprocess
import sys

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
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


@pytest.mark.parametrize(
    ("client", "ours", "another"),
    [
        ("claude", "mcp__plugin_agent-mail_ama__check", "mcp__files__write"),
        ("codex", "mcp__ama__check", "mcp__files__write"),
        ("gemini", "mcp_ama_check", "mcp_files_write"),
        ("opencode", "ama_check", "files_write"),
    ],
)
def test_another_servers_tool_is_known_and_is_not_judged(client, ours, another):
    before = {"hook_event_name": CLIENTS[client].event_name("before")}
    events = [CLIENTS[client].parse(before | {"tool_name": t}) for t in (ours, another, "read")]
    assert [each.tool for each in events] == ["ama", "mcp", "other"]
    assert not any(each.may_edit for each in events)


def test_a_use_of_a_tool_has_one_id_even_where_the_client_gives_none():
    def use(name, **given):
        raw = event("gemini", "write_file", "/p", **given) | {"hook_event_name": name}
        return CLIENTS["gemini"].parse(raw).tool_use

    before = use("BeforeTool", file_path="a", content="b")
    assert before == use("AfterTool", content="b", file_path="a")
    assert before != use("AfterTool", content="b", file_path="c")


@pytest.mark.parametrize(
    ("client", "name", "is_final"),
    [("claude", "Stop", False), ("claude", "StopFailure", True), ("codex", "Interrupt", True)],
)
def test_a_turn_that_is_cut_short_ends_and_takes_no_reminder(client, name, is_final):
    parsed = CLIENTS[client].parse({"hook_event_name": name})
    assert (parsed.moment, parsed.was_kept) == ("stop", is_final)


@pytest.mark.parametrize(
    ("client", "command_line", "is_shared"),
    [
        ("codex", "/opt/bin/codex app-server --listen unix://", True),
        ("codex", "/opt/app-server/codex exec --json", False),
        ("opencode", "/opt/bin/opencode serve --port 4096", True),
        ("opencode", "opencode run serve it", False),
        ("claude", "claude", False),
    ],
)
def test_only_a_clients_server_is_shared_by_terminals(client, command_line, is_shared):
    assert CLIENTS[client].shares_process(command_line) is is_shared


def test_what_every_hook_loads_is_light():
    code = "import sys, agent_mail_adapter.hooks.supervisor; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"pydantic", "sqlite3", "subprocess", "tomllib", "shutil", "tree_sitter"}
    assert not {*heavy, "agent_mail_adapter.patterns"} & set(loaded)


def test_news_loads_nothing_for_asking_the_server_until_it_asks():
    code = "import sys, agent_mail_adapter.hooks.news; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    subjects = ("mail", "patterns", "reservations.listings", "reservations.notices")
    assert not {"pydantic", *(f"agent_mail_adapter.{each}" for each in subjects)} & set(loaded)
