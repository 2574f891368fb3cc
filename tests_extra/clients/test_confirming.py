"""`doctor` confirms a real client whose hooks fire, and never one whose hooks are off."""

import json
import os
import shutil
import subprocess

from agent_mail_adapter.coding_clients.codex import listed_by
from tests.support.team import ends, hold
from tests_extra import programs
from tests_extra.clients.kinds import add_settings, save
from tests_extra.clients.steps import Edit, Mcp, Shell
from tests_extra.clients.test_protection import shop, text  # noqa: F401 (a fixture)
from tests_extra.clients.test_setup import approvals_of


def check_of(client, team):
    done = subprocess.run(["ama", "doctor"], cwd=team.repo, env=client.env, capture_output=True)
    return next(each for each in json.loads(done.stdout)["checks"] if each["name"] == client.name)


def off_at_its_start(client):
    """Options of a run, which no look at the user's settings could show."""
    elsewhere = client.home / "elsewhere"
    match client.name:
        case "claude":
            return {"arguments": ["--settings", '{"disableAllHooks": true}']}
        case "codex":
            return {"arguments": ["--disable", "hooks"]}
        case "gemini":
            shutil.copytree(client.home / ".gemini", elsewhere / ".gemini")
            add_settings(elsewhere / ".gemini/settings.json", {"hooks": {}})
            return {"env": {"GEMINI_CLI_HOME": str(elsewhere)}}
        case "opencode":
            return {"env": {"OPENCODE_PURE": "1"}}
        case "copilot":
            servers = client.home / ".copilot/mcp-config.json"
            save(elsewhere / "mcp-config.json", servers.read_text())
            return {"env": {"COPILOT_HOME": str(elsewhere)}}


def turn_off_in_settings(client):
    """The code has no rule for the values that Claude Code, Gemini CLI and Copilot CLI get."""
    home = client.home
    match client.name:
        case "claude":
            add_settings(home / ".claude/settings.json", {"cleanupPeriodDays": "soon"})
        case "codex":
            file = home / ".codex/config.toml"
            save(file, "features.hooks = false\n" + file.read_text())
        case "gemini":
            add_settings(home / ".gemini/settings.json", {"hooksConfig": {"enabled": 0}})
        case "opencode":
            file = home / ".config/opencode/plugins/agent-mail.js"
            file.rename(file.with_suffix(".off"))
        case "copilot":
            add_settings(home / ".copilot/hooks/agent-mail.json", {"version": "soon"})


def test_doctor_confirms_only_hooks_that_fire(client, shop, monkeypatch):  # noqa: F811
    def edits_a_held_file(*steps, **options):
        (shop.repo / "c.txt").write_text("old\n")
        run = client.run(shop.repo, [Edit("c.txt", "old"), *steps], **options)
        return text(shop, "c.txt") == "edited\n", run

    ends(hold(shop.green, "c.txt"))
    if client.name == "codex":
        for name in ("HOME", "PATH"):
            monkeypatch.setenv(name, client.env[name])
        hooks = listed_by(os.fspath(programs.NPM_PROGRAMS / "codex"), str(shop.repo), 60)["hooks"]
        file = client.home / ".codex/config.toml"
        save(file, file.read_text() + approvals_of(hooks))

    seen, tool, guard = [], Mcp("agents"), Shell("ama guard commit --hook")
    look = lambda: seen.append(check_of(client, shop))  # noqa: E731
    has_edited, run = edits_a_held_file(look, guard, tool, look, **off_at_its_start(client))
    assert has_edited
    assert [check["result"] for check in seen] == ["unknown", "failed"], seen
    assert "reached `ama serve` without its hooks" in seen[1]["detail"]
    for step in (guard, tool):
        assert "without the hooks" in run.result(step)

    has_edited, run = edits_a_held_file(guard, tool)
    assert not has_edited
    assert "without the hooks" not in run.result(guard) + run.result(tool)
    assert "Protection is on" in check_of(client, shop)["detail"]

    turn_off_in_settings(client)
    assert edits_a_held_file()[0]
    assert check_of(client, shop)["result"] != "passed"


def test_an_agent_is_told_once_that_the_state_folder_is_gone(client, shop):  # noqa: F811
    shutil.rmtree(shop.home)
    run = client.run(shop.repo, [Edit("c.txt", "old")])
    assert text(shop, "c.txt") == "edited\n"
    assert json.dumps(run.requests[-1]).count("protects no files here") == 1
