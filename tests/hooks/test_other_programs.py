"""Hooks that another program has loaded, or that fire twice. VS Code and Cursor are imitated."""

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
from tests.hooks.firing import answer, edit, fire, judgements
from tests.hooks.sessions import Session, set_up
from tests.support.team import AMA, ends, hold

VS_CODE = {"timestamp": "2026-01-01T00:00:00Z"}
CURSOR = {"hook_event_name": "preToolUse", "cursor_version": "2.4.0"}
PATCH = {"tool_name": "apply_patch", "tool_input": {"input": "*** Begin Patch"}}


@pytest.mark.parametrize(
    ("client", "mark"),
    [
        ("claude", VS_CODE),
        ("claude", CURSOR),
        ("claude", {"turn_id": "t1"}),
        ("claude", {"transcript_path": None}),
        ("claude", {"transcript_path": "/u/.codex/sessions/rollout-1.jsonl"}),
        ("copilot", VS_CODE),
    ],
)
def test_a_mark_of_another_program_counts_unless_the_client_vouches(client, mark, monkeypatch):
    vouching = {"claude": "CLAUDE_CODE_SESSION_ID", "copilot": "COPILOT_PROJECT_DIR"}[client]
    monkeypatch.delenv(vouching, raising=False)
    given = {"session_id": "s1"}
    assert CLIENTS[client].has_sent(given)
    assert not CLIENTS[client].has_sent(given | mark)
    monkeypatch.setenv(vouching, "s1")
    assert CLIENTS[client].has_sent(given | mark)


def test_another_programs_events_are_not_denied_and_name_nobody(one_team):
    team = one_team
    set_up(team)
    write = {"tool_name": "Write", "tool_input": {"path": "a.py"}}
    with Session(team, "s1", CLAUDE_CODE_SESSION_ID="the one that started it") as other:
        for fields in (VS_CODE | PATCH, VS_CODE | write, CURSOR | write, PATCH):
            assert other.fire("PreToolUse", **fields) == {}
        assert other.edit("a.py", **VS_CODE) is None
    for fields in (VS_CODE | PATCH, CURSOR):
        assert fire(team, edit("claude", team.repo, "a.py") | fields) is None
    assert team.rows("agents") == []
    assert judgements(team) == []


def test_a_required_hook_that_names_the_wrong_client_still_denies_in_gemini_cli(one_team):
    given = edit("gemini", one_team.repo, "a.py") | {"timestamp": "2026-01-01T00:00:00Z"}
    command = [*AMA, "hook", "--client", "claude", "--require", "unclaimed"]
    assert "--client claude" in answer("gemini", command, given, one_team.environment("BlueLake"))


def test_one_copy_of_the_hook_judges_an_event_and_its_repeats(one_team):
    team = one_team
    set_up(team)
    ends(hold(team.green, "a.py"))
    with Session(team, "s1") as settings, Session(team, "s1", CLAUDE_PLUGIN_ROOT="/p") as plugin:
        for _ in range(2):
            assert "GreenCastle holds" in plugin.edit("a.py", tool_use_id="1")
            assert settings.edit("a.py", tool_use_id="1") is None
        assert "GreenCastle holds" in settings.edit("a.py", tool_use_id="2")
    assert judgements(team) == ["conflict"] * 3


def test_claude_codes_powershell_is_a_shell(one_team):
    team = one_team
    set_up(team)
    ends(hold(team.green, "README.md"))
    with Session(team, "s1") as session:
        answer, _ = session.start("PowerShell", {"command": "echo new > README.md"})
        assert "GreenCastle holds" in answer["permissionDecisionReason"]
        _, end = session.start("PowerShell", {"command": "Set-Content src/a.py new"})
        (team.repo / "src/a.py").write_text("new\n")
        end()
        assert len(ends(team.client().saved_list(paths=["src/a.py"])).saved) == 1
