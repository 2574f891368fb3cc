"""Claude Code with the plugin, and no settings of its own."""

import json
import os
import shutil
import subprocess

import pytest

from tests.hooks.firing import judgements
from tests.serve.support import set_up
from tests.support.team import CHECKOUT, ends, hold
from tests_extra import programs
from tests_extra.clients.kinds import add_settings
from tests_extra.clients.steps import Edit, Mcp, Shell, Write


@pytest.fixture
def claude(clients, one_team, tmp_path):
    client, clone = clients("claude"), tmp_path / "clone"
    for folder in (".claude-plugin", "skill"):
        shutil.copytree(CHECKOUT / folder, clone / folder)
    for words in (("marketplace", "add", clone), ("install", "agent-mail@agent-mail-adapter")):
        command = [programs.NPM_PROGRAMS / "claude", "plugin", *words]
        subprocess.run(command, env=client.env, cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    set_up(one_team)
    (one_team.repo / "held.txt").write_text("old\n")
    ends(hold(one_team.green, "held.txt"))
    return client


def test_the_plugin_denies_an_edit_and_brings_the_tools(claude, one_team):
    terms = {"paths": ["free.txt"], "ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}
    edit, reserve = Edit("held.txt", "old"), Mcp("reserve", terms, "plugin_agent-mail_ama")
    run = claude.run(one_team.repo, [edit, reserve])
    assert "GreenCastle holds" in run.result(edit)
    assert (one_team.repo / "held.txt").read_text() == "old\n"
    [name] = {row["name"] for row in one_team.rows("agents")} - {"GreenCastle"}
    assert one_team.live() == [("GreenCastle", "held.txt"), (name, "free.txt")]


def test_with_the_hooks_in_the_settings_too_an_edit_is_judged_once(claude, one_team):
    hooks = json.loads((CHECKOUT / ".claude-plugin/plugin.json").read_text())["hooks"]
    copy = json.dumps(hooks).replace('"ama hook', '"env ama hook')
    add_settings(claude.home / ".claude/settings.json", {"hooks": json.loads(copy)})
    claude.run(one_team.repo, [Edit("held.txt", "old"), Write("free.txt")])
    assert sorted(judgements(one_team)) == ["conflict", "ok"]


def test_without_ama_the_plugin_blocks_nothing(claude, one_team):
    path = os.pathsep.join([str(programs.NPM_PROGRAMS), os.defpath])
    assert not shutil.which("ama", path=path)
    claude.run(one_team.repo, [Edit("held.txt", "old"), Shell("touch ran")], env={"PATH": path})
    assert (one_team.repo / "held.txt").read_text() == "edited\n"
    assert (one_team.repo / "ran").exists()
