"""Each real client's agent has the name that it took or was given."""

import json
import sys

import pytest

from tests.support.team import Team
from tests_extra.clients import mail_relay
from tests_extra.clients.steps import Edit, Mcp, Shell, SubAgent
from tests_extra.clients.test_protection import FILES, claims, set_up, text


@pytest.fixture
def team(shared_servers, tmp_path):
    return Team(shared_servers("upstream"), tmp_path, files=FILES, bind=False)


def test_an_agent_keeps_the_name_that_it_took_with_agent_mails_own_tools(client, team):
    command = [sys.executable, mail_relay.__file__, team.server.url]
    client.kind.add_server(client.home, "mail", command)
    set_up(client, team)
    project, seen = {"project_key": team.key}, []
    register = Mcp("register_agent", project | {"program": "p", "model": "m"}, "mail")

    def reserve():
        [agent] = team.rows("agents")
        terms = {"agent_name": agent["name"], "paths": ["c.txt"]}
        return Mcp("file_reservation_paths", project | terms, "mail")

    edits = [Edit("src/a.txt", "old"), lambda: seen.append(claims(team)), reserve]
    client.run(team.repo, [register, *edits, Edit("c.txt", "old")])
    [(me, _)] = team.live()
    assert seen == [{"src/a.txt": me}]
    assert text(team, "c.txt") == "edited\n"


@pytest.mark.parametrize("client", ["claude"], indirect=True)
def test_a_sub_agents_command_keeps_the_users_rewrite_and_the_name_that_it_takes(client, team):
    set_up(client, team)
    rewrite = (
        "import json, sys; given = json.load(sys.stdin)['tool_input']; "
        "given['command'] = 'touch rewritten; ' + given['command']; "
        "print(json.dumps({'hookSpecificOutput': "
        "{'hookEventName': 'PreToolUse', 'updatedInput': given}}))"
    )
    file = client.home / ".claude/settings.json"
    settings = json.loads(file.read_text())
    hook = {"type": "command", "command": f'{sys.executable} -ISc "{rewrite}"'}
    settings["hooks"]["PreToolUse"].append({"matcher": "Bash", "hooks": [hook]})
    file.write_text(json.dumps(settings))
    take = Shell(
        "ama register --agent RedStone --program p --model m && "
        "ama reserve c.txt --agent RedStone --ttl 10m --exclusive --reason bd-1"
    )
    parents = Edit("c.txt", "edited", "parent")
    run = client.run(team.repo, [SubAgent([take, Edit("c.txt", "old")]), parents])
    assert (team.repo / "rewritten").exists()
    assert text(team, "c.txt") == "edited\n"
    assert "RedStone" in run.result(parents)


@pytest.mark.parametrize("client", ["codex"], indirect=True)
def test_no_terminal_gets_the_name_of_the_one_that_started_the_shared_server(client, desk, team):
    set_up(client, team)
    client.env["AGENT_NAME"] = "BlueLake"
    first = desk.open(team.repo)
    client.env["AGENT_NAME"] = "RedStone"
    desk.open(team.repo / "src")
    del client.env["AGENT_NAME"]
    third = desk.open(team.repo / "src")
    for terminal, is_named in ((third, False), (first, True)):
        terminal.turn(whoami := Mcp("whoami"))
        assert "You are" in terminal.result(whoami)
        assert ("You are BlueLake" in terminal.result(whoami)) is is_named
        assert "You are RedStone" not in terminal.result(whoami)
    first.start_anew()
    first.turn(whoami := Mcp("whoami"))
    assert "You are BlueLake" in first.result(whoami)
