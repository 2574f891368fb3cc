"""`doctor` says that protection is on only once it has seen a client fire the hooks."""

import json
import os
import shutil
import subprocess

import pytest

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.coding_clients.sightings import Sightings
from agent_mail_adapter.state import process_table
from agent_mail_adapter.state.repository import Repository
from tests.admin.setup_support import User
from tests.hooks.sessions import Session
from tests.support.team import AMA, ends

pytestmark = pytest.mark.slow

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


def warning_in(user, folder):
    """What a session there is told, which is told once, and which `doctor` says too."""
    event = {"hook_event_name": "SessionStart", "session_id": "new", "cwd": str(folder)}
    with Session(user.team, "new", folder=folder) as session:
        said = session.run([*AMA, "hook", "event", "--client", "claude"], json.dumps(event))[1]
        answer = json.loads(said)
        assert answer["systemMessage"] in answer["hookSpecificOutput"]["additionalContext"]
        assert session.fire("UserPromptSubmit") == {}
        assert session.edit("new.txt") is None
        receipt = json.loads(session.run([*AMA, "doctor"])[1])
    assert (receipt["outcome"], receipt["code"]) == ("degraded", "protection_off")
    assert receipt["checks"][0]["remedy"] in answer["systemMessage"]
    return answer["systemMessage"]


def test_a_renamed_repository_is_said_to_be_unprotected_until_it_is_rebound(user):
    with Session(user.team, "running") as running:
        running.edit("new.txt")
        moved = user.repo.rename(user.repo.with_name("moved"))
        running.folder = str(moved)
        assert "has moved" in running.fire("PostToolUse", tool_name="Bash")["additionalContext"]
    assert f"--moved-from {user.repo}" in warning_in(user, moved / "src")
    ends(type(user.admin)(project=moved).do("rebind", moved_from=user.repo))
    with Session(user.team, "later", folder=moved) as later:
        assert later.fire("SessionStart") == {}


def test_a_copy_and_a_deleted_state_folder_are_said_to_be_unprotected(user):
    assert "is a copy" in warning_in(user, shutil.copytree(user.repo, user.repo.with_name("copy")))
    shutil.rmtree(user.team.home)
    assert "has lost" in warning_in(user, user.repo)


@pytest.mark.parametrize("place", ["beside", "shop/inside"])
def test_a_jj_workspace_is_said_to_be_unprotected(user, place):
    store, workspace = user.repo / ".jj/repo", user.repo.parent / place
    user.save(store / "store/git_target", "../../../.git")
    user.save(workspace / ".jj/repo", os.path.relpath(store, workspace / ".jj"))
    assert "jj workspace" in warning_in(user, workspace)
    with Session(user.team, "shared") as shared:
        assert shared.fire("SessionStart") == {}


def test_nothing_is_said_once_the_set_up_is_undone(user):
    ends(user.undo())
    assert not list(user.repo.glob(".git/ama-set-up*"))
    with Session(user.team, "one") as session:
        assert session.fire("SessionStart") == {}
