"""Hooks that reach a program which they were not written for, and tools that few models use."""

import json
import subprocess

import pytest

from tests.hooks.firing import judgements
from tests.support.team import Team, ends, hold
from tests_extra.clients.kinds import save
from tests_extra.clients.steps import Call, Edit, Shell
from tests_extra.clients.test_protection import FILES, set_up, text


@pytest.fixture
def shop(shared_servers, tmp_path):
    return Team(shared_servers("upstream"), tmp_path, files=FILES, bind=False)


def hooks_in(file):
    return json.loads(file.read_text())["hooks"]


def works_under_one_name(client, shop):
    ends(hold(shop.green, "c.txt"))
    before = len(shop.rows("agents"))
    held = Edit("c.txt", "old")
    run = client.run(shop.repo, [Edit("src/a.txt", "old"), Shell("echo new > src/a.txt"), held])
    assert (text(shop, "src/a.txt"), text(shop, "c.txt")) == ("new\n", "old\n")
    assert "GreenCastle holds" in run.result(held)
    assert len(shop.rows("agents")) == before + 1
    assert len(judgements(shop)) == 3


@pytest.mark.parametrize("client", ["codex", "copilot"], indirect=True)
def test_claude_codes_hooks_leave_another_client_to_its_own(client, clients, shop):
    claude = clients("claude")
    set_up(claude, shop)
    set_up(client, shop)
    copied = hooks_in(claude.home / ".claude/settings.json")
    printed = subprocess.check_output(
        ["ama", "hook", "settings", "--client", "claude", "--require", "unclaimed"],
        env=claude.env | {"AMA_PROJECT": str(shop.repo)},
    )
    copied["PreToolUse"] += json.loads(printed)["hooks"]["PreToolUse"]
    if client.name == "codex":  # As its import of Claude Code's settings leaves them.
        own = hooks_in(file := client.home / ".codex/hooks.json")
        save(file, {"hooks": {name: copied.get(name, []) + own[name] for name in own}})
    else:
        save(shop.repo / ".claude/settings.json", {"hooks": copied})
    works_under_one_name(client, shop)


def test_copilots_patches_are_judged(clients, shop):
    set_up(copilot := clients("copilot"), shop)
    ends(hold(shop.green, "c.txt"))
    patch = "*** Begin Patch\n*** Update File: {}\n@@\n-old\n+new\n*** End Patch\n"
    held, free = (Call("apply_patch", patch.format(path)) for path in ("c.txt", "src/a.txt"))
    model = {
        "COPILOT_PROVIDER_TYPE": "openai",
        "COPILOT_PROVIDER_WIRE_API": "responses",
        "COPILOT_MODEL": "gpt-5.3-codex",
    }
    run = copilot.run(shop.repo, [held, free], env=model)
    assert (text(shop, "src/a.txt"), text(shop, "c.txt")) == ("new\n", "old\n")
    assert "GreenCastle" in run.result(held)
