"""`doctor` says that protection is on only once it has seen a client fire the hooks."""

import json
import os
import subprocess

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.coding_clients.sightings import Sightings
from agent_mail_adapter.state import process_table
from agent_mail_adapter.state.repository import Repository
from tests.admin.setup_support import User
from tests.hooks.sessions import Session
from tests.support.team import AMA, ends

CLAUDE = ".claude/settings.json"


@pytest.fixture
def user(shared_servers, tmp_path, monkeypatch):
    made = User(shared_servers("upstream"), tmp_path, monkeypatch).unfired()
    ends(made.set_up("claude", "gemini"))
    return made


def edit_once(user, **options):
    with Session(user.team, "once", **options) as session:
        session.edit("new.txt")


def test_only_a_hook_before_a_tool_from_a_client_with_the_present_settings_confirms(user):
    with Session(user.team, "old") as old:
        old.fire("SessionStart")
        old.fire("PreToolUse", ama_check=True)
        check = user.doctor("claude")
        assert (check.result, "invalid value" in check.remedy) == ("unknown", True)
        old.edit("new.txt")
        assert "last seen to fire the hooks at 20" in user.doctor("claude").detail
        assert user.doctor("gemini").result == "unknown"

        user.save(CLAUDE, user.read(CLAUDE) | {"cleanupPeriodDays": "soon"})
        assert user.doctor("claude").result == "unknown"
        old.fire("SessionStart", source="clear")
        old.edit("new.txt")
        assert "not yet confirmed" in ends(user.team.client().doctor()).summary
        assert user.doctor("claude").result == "unknown"
    edit_once(user)
    assert user.doctor("claude").result == "passed"

    user.save(CLAUDE, {})
    ends(user.set_up("claude"))
    assert user.doctor("claude").result == "unknown"


def test_what_a_client_writes_in_ordinary_use_is_no_change(user):
    edit_once(user)
    settings = dict(reversed(user.read(CLAUDE).items())) | {"model": "other"}
    user.save(CLAUDE, json.dumps(settings))
    user.save(user.repo / ".claude/settings.local.json", {"permissions": {"allow": ["Read"]}})
    assert user.doctor("claude").result == "passed"
    user.save(CLAUDE, settings | {"model": 5})
    assert user.doctor("claude").result == "unknown"


def test_a_worktree_that_gemini_cli_does_not_trust_is_not_confirmed(user):
    beside = user.repo.with_name("beside")
    subprocess.run(["git", "worktree", "add", "-q", beside], cwd=user.repo, check=True)
    user.save(".gemini/trustedFolders.json", {str(user.repo): "TRUST_FOLDER"})
    with Session(user.team, "one") as session:
        given = {"file_path": str(user.repo / "new.txt")}
        session.fire("BeforeTool", client="gemini", tool_name="write_file", tool_input=given)
        session.edit("other.txt")
    assert user.doctor("gemini").result == "passed"
    there = type(user.team.client())(project=beside, home=user.team.home).doctor()
    checks = {check.name: check for check in there.checks}
    assert (checks["claude"].result, checks["gemini"].result) == ("passed", "unknown")
    assert "untrusted" in checks["gemini"].remedy


def test_a_client_that_reaches_the_guard_without_hooks_is_told_and_named(user):
    guard = [*AMA, "guard", "commit", "--hook"]
    with Session(user.team, "hooked") as hooked, Session(user.team, "bare") as bare:
        hooked.edit("new.txt")
        assert hooked.run(guard) == [0, "", ""]
        status, _, said = bare.run(guard)
        assert (status, "without the hooks" in said) == (0, True)
        check = user.doctor("claude")
        assert (check.result, "reached the git guard" in check.detail) == ("unknown", True)
        assert "without its hooks" in ends(user.team.client().status()).summary
        hooked.edit("new.txt")
    assert user.doctor("claude").result == "passed"


def test_a_client_without_hooks_fails_the_check_while_it_runs_beside_one_with_them(user):
    own = next(process_table.lineage()).identity
    seen = Sightings(str(user.team.home), CLIENTS["claude"], Repository(str(user.repo)))
    seen.note_miss("`ama serve`", own)
    edit_once(user)
    ends(user.team.client().doctor(), "degraded", "protection_off")
