import json
import os
import shutil
import sys

from agent_mail_adapter.coding_clients.codex import listed_by
from tests.admin.setup_support import User
from tests.admin.support import KEY, KEY_VARIABLE
from tests.support.team import ends
from tests_extra import programs
from tests_extra.clients.steps import Mcp, Shell
from tests_extra.clients.test_plugin import claude  # noqa: F401 (a fixture)
from tests_extra.clients.test_protection import set_up


def approvals_of(hooks):
    """What Codex adds to its settings when the person approves these in /hooks."""
    return "".join(
        f'\n[hooks.state.{json.dumps(hook["key"])}]\ntrusted_hash = "{hook["currentHash"]}"\n'
        for hook in hooks
    )


def test_doctor_tells_codexs_approval_truly(clients, shared_servers, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    node = shutil.which("node")
    user = User(shared_servers("upstream"), tmp_path, monkeypatch).unfired()
    codex, config = user.bin / "codex", clients("codex").home / ".codex/config.toml"
    codex.symlink_to(programs.NPM_PROGRAMS / "codex")
    (user.bin / "node").symlink_to(node)

    def listed():
        return listed_by(str(codex), str(user.repo), 60)["hooks"]

    ends(user.set_up("codex"), "ok", "awaits_approval")
    receipt = ends(user.team.client(timeout=120).doctor(), "degraded", "awaits_approval")
    assert "approve 8 hooks" in receipt.checks[-1].detail

    hooks = user.read(".codex/hooks.json")
    hooks["hooks"]["Stop"].append({"hooks": [{"type": "command", "command": "true"}]})
    user.save(".codex/hooks.json", hooks)
    approvals = approvals_of(listed())
    approved = config.read_text() + approvals
    config.write_text(approved)
    assert "not yet confirmed" in user.doctor("codex").detail

    config.write_text("features.hooks = false\n" + approved)
    assert user.doctor("codex").result == "failed"

    config.write_text(approved)
    ends(user.undo())
    assert [(hook["command"], hook["trustStatus"]) for hook in listed()] == [("true", "trusted")]
    assert config.read_text().endswith(approvals)


def test_a_client_still_works_once_ama_is_gone(client, one_team):
    set_up(client, one_team)
    [script] = client.home.glob(".local/share/agent-mail-adapter/launcher*")
    script.write_text(script.read_text().replace(os.path.dirname(sys.executable), "/gone"))
    client.run(one_team.repo, [Shell("touch ran")])
    assert (one_team.repo / "ran").exists()


def test_the_tools_of_claude_codes_plugin_need_no_approval(claude, one_team):  # noqa: F811
    def is_answered():
        agents = Mcp("whoami", {}, "plugin_agent-mail_ama")
        return "You are" in claude.run(one_team.repo, [agents], unattended=False).result(agents)

    assert not is_answered()
    set_up(claude, one_team)
    assert "hooks" not in json.loads((claude.home / ".claude/settings.json").read_text())
    assert is_answered()
