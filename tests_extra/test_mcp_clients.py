"""`ama serve` under real clients from npm, with the settings that the manual gives."""

import json
import re
import sys
from pathlib import Path

import pytest

from agent_mail_adapter.serve.offer import default_tools
from tests.support.team import CHECKOUT, ends, hold, parsed_receipt


@pytest.fixture
def settings(one_team):
    """Claude Code's `.mcp.json` from the manual, for this team."""
    manual = (CHECKOUT / "docs/clients.md").read_text()
    text = re.search(r"```json\n(.*?)```", manual, re.S)[1]
    content = json.loads(text.replace("/srv/shop", one_team.key))
    ama = str(Path(sys.executable).with_name("ama"))
    content["mcpServers"]["ama"] |= {"command": ama, "env": {"AMA_HOME": str(one_team.home)}}
    file = one_team.repo / ".mcp.json"
    file.write_text(json.dumps(content))
    return file


def test_mcporter_lists_and_calls_the_tools(one_team, settings, npm):
    def call(tool, **arguments):
        options = ("--args", json.dumps(arguments), "--output", "json")
        done = npm("mcporter", "--config", settings, "call", f"ama.{tool}", *options, check=False)
        return parsed_receipt(json.dumps(json.loads(done.stdout)))

    listed = json.loads(npm("mcporter", "--config", settings, "list", "ama", "--json").stdout)
    assert [tool["name"] for tool in listed["tools"]] == list(default_tools())

    ends(hold(one_team.green, "docs/**"))
    terms = {"ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}
    ends(call("register", program="mcporter", model="none"))
    ends(call("reserve", paths=["src/**"], **terms))
    ends(call("reserve", paths=["docs/guide.md"], **terms), "conflict")
    assert one_team.live() == [("GreenCastle", "docs/**"), ("BlueLake", "src/**")]


def test_claude_code_connects(settings, npm):
    server = json.loads(settings.read_text())["mcpServers"]["ama"]
    npm("claude", "mcp", "add-json", "ama", json.dumps(server))
    assert re.search(r"^ama: .* Connected$", npm("claude", "mcp", "list").stdout, re.M)
