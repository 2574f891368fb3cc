"""The Claude Code plugin's manifest."""

import json

from agent_mail_adapter.coding_clients import CLIENTS
from tests.support.team import CHECKOUT


def test_the_plugin_has_a_hook_for_each_of_claudes_events():
    claude = CLIENTS["claude"]
    hook = {"type": "command", "command": "ama hook event --client claude", "timeout": 30}
    hooks = {event: [{"hooks": [hook]}] for event in claude.events}
    tools = (*claude.edit_tools, *claude.shell_tools, claude.mcp_tools)
    hooks[claude.event_name("before")][0]["matcher"] = "|".join(tools)
    assert json.loads((CHECKOUT / ".claude-plugin/plugin.json").read_text())["hooks"] == hooks
