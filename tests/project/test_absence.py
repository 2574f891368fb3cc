"""Agents that are gone, and names that are at work elsewhere."""

import subprocess
from unittest.mock import patch

from agent_mail_adapter.project import name_rules, sessions
from agent_mail_adapter.state import process_table
from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.support.team import ends, hold, say

PROFILE = {"program": "pytest", "model": "none"}


def names(client):
    return sorted(agent.name for agent in ends(client.agents()).agents)


def absent(receipt):
    return [(each.agent, each.why) for each in receipt.absent]


def test_a_retired_agent_is_gone_on_every_host_until_it_registers(team):
    blue, green = team.blue, team.green
    ends(green.register(**PROFILE, task="auth"))
    [held] = ends(hold(green, "new.py")).reservations
    asked = ends(say(blue, green.agent, ack_required=True))
    assert not asked.absent
    retired = ends(green.retire(), code=None)
    assert [each.id for each in retired.left] == [held.id]
    assert [each.message for each in retired.owed] == [asked.message.id]
    assert team.live() == [(green.agent, "new.py")]
    assert "is retired" in ends(green.retire(), code="already_retired").observed[0]

    far = team.other_host(blue.agent)
    assert names(far) == [blue.agent]
    gate = ends(far.gate(thread="bd-1"), "ack_pending")
    for receipt in (gate, ends(say(far, green.agent)), ends(far.agents(all=True))):
        assert absent(receipt) == [(green.agent, "retired")]
    assert "GreenCastle is retired" in gate.summary

    assert ends(green.register(**PROFILE)).agents[0].task == "auth"
    assert names(far) == [blue.agent, green.agent]


def test_an_operator_retires_an_idle_agent_without_making_it_look_alive(
    shared_servers, tmp_path, monkeypatch
):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    team = with_operator(shared_servers("upstream"), tmp_path)
    team.idle(team.green, 125)
    sent = ends(say(team.blue, "GreenCastle"))
    assert "GreenCastle has been idle for 2h 5m" in sent.summary
    terms = {"name": "greencastle", "note": "Crashed"}
    assert (
        ends(
            team.admin.retire_agent(grant=team.admin.token("retire-agent", **terms), **terms)
        ).agent
        is None
    )
    assert ends(team.blue.agents(all=True)).absent == (
        sent.absent[0].model_copy(update={"why": "retired"}),
    )


def test_an_agent_that_cannot_register_again_retires_on_this_host(one_team):
    green = one_team.green
    with patch.object(name_rules, "would_double", return_value=True):
        assert "only this host" in ends(green.retire()).not_observed[0]
        assert names(green) == []
        ends(green.register(**PROFILE))
    assert names(green) == [green.agent]


def test_a_sessions_name_is_its_own_while_it_runs_and_gone_once_it_ends(one_team, monkeypatch):
    team, green = one_team, one_team.green

    def start(process):
        with (
            monkeypatch.context() as patched,
            sessions.local_context_at(team.key, str(team.home)) as local,
        ):
            patched.setenv("AGENT_NAME", green.agent)
            patched.setattr(process_table, "client_above", lambda: process)
            sessions.noted(local, "claude:one", None, "none", start="resume")

    def end():
        with sessions.local_context_at(team.key, str(team.home)) as local:
            sessions.end(local, sessions.named(local, green.agent))

    running = {"first"}
    monkeypatch.setattr(process_table, "has_ended", lambda process: process not in running)
    start("first")
    ends(green.register(**PROFILE), "refused", "name_at_work")
    with monkeypatch.context() as patched:
        patched.setenv("CLAUDE_CODE_SESSION_ID", "one")
        ends(green.register(**PROFILE), code=None)
    end()
    assert absent(ends(say(team.blue, green.agent))) == [(green.agent, "ended")]
    ends(say(team.blue, to_all=True), "refused", "no_recipients")

    start("first")
    assert green.agent in names(green)
    running.clear()
    assert green.agent not in names(green)
    ends(green.register(**PROFILE), code=None)
    assert green.agent in names(green)


def test_a_name_at_work_elsewhere_is_not_taken_silently(one_team):
    team, blue, tree = one_team, one_team.blue, one_team.folder / "tree"
    far = team.other_host(blue.agent)
    ends(far.register(program="codex", model="none"), "refused", "name_at_work")
    ends(hold(blue, "new.py"))
    ends(blue.register(**PROFILE, task="after a restart"), code=None)

    subprocess.run(["git", "-C", team.repo, "worktree", "add", "-q", "--detach", tree], check=True)
    beside = team.client(blue.agent, project=tree)
    assert "new.py" in ends(beside.register(**PROFILE), "refused", "name_at_work").summary
    ends(far.register(**PROFILE, task="other work"), "refused", "name_at_work")
    [row] = team.rows("agents")
    assert (row["program"], row["task_description"]) == ("pytest", "after a restart")

    assert "new.py" in ends(far.register(**PROFILE), code="name_shared").summary
    ends(beside.register(**PROFILE, take_over=True), code="name_shared")
    ends(beside.register(**PROFILE), code=None)
