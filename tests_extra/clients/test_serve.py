"""`ama serve`, installed for the user with no options, under each client and without hooks."""

import json

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.project import versions
from tests.serve.support import set_up
from tests_extra.clients.steps import Mcp

MOST_BYTES = {"claude": 570, "codex": 300, "copilot": 2900, "gemini": 4999, "opencode": 3450}


def size(run):
    return len(json.dumps(run.requests[0], ensure_ascii=False, separators=(",", ":")).encode())


def test_the_tools_come_with_the_set_up_and_are_small(client, one_team):
    team = one_team
    client.kind.add_server(client.home, "ama", ["ama", "serve"])
    before = client.run(team.repo, [])
    assert "wait_free" not in json.dumps(before.requests)
    assert "MCP issues" not in before.output  # As Gemini CLI says of a server that offers nothing.

    set_up(team)
    terms = {"paths": ["a.txt"], "ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}
    more = {"wait_for_previous": True} if client.name == "gemini" else {}
    reserve = Mcp("reserve", {"agent": team.blue.agent, **terms, **more})
    note = {"thread": "t", "to": [team.green.agent], "subject": "s", "body": "b"}
    send = Mcp("send", {"agent": team.blue.agent, **note, "ack_required": True, **more})
    after = client.run(team.repo, [reserve, send])
    added = size(after) - size(before)
    print(f"{client.name}: {added} bytes")
    assert team.live() == [("BlueLake", "a.txt")], after.result(reserve)
    assert "BlueLake" in after.result(reserve)
    assert [message["subject"] for message in team.messages("t")] == ["s"], after.result(send)
    kind = CLIENTS[client.name]
    assert versions.of_client(str(team.home), kind) == kind.tested_version
    assert 0 < added <= MOST_BYTES[client.name]
