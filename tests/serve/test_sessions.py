"""`ama serve` with no options, in a repository that was set up."""

import os

from mcp import StdioServerParameters

from agent_mail_adapter.serve import tools
from agent_mail_adapter.serve.offer import ServerOptions, offered
from agent_mail_adapter.serve.server import ToolServer
from tests.serve.support import connected, seen, set_up
from tests.support.running import eventually
from tests.support.team import AMA, ends, hold
from tests.support.waiters import Waiters, waiting

TERMS = {"ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}


def started_in(team, folder, *options, **variables):
    command, *arguments = *AMA, "serve", *options
    environment = os.environ | {"AMA_HOME": set_up(team), **variables}
    return connected(
        StdioServerParameters(command=command, args=arguments, env=environment, cwd=folder)
    )


def test_each_call_is_made_as_its_session(one_team):
    team, given = one_team, {"inherited": "RedStone"}
    seen(team, "codex:parent", name="RedStone", **given)
    seen(team, "codex:reader", "codex:parent", **given)
    seen(team, "claude:child", "claude:parent", "toolu_1", **given)
    seen(team, "opencode:ses_1", "opencode:ses_0", **given)
    parent, reader = {"threadId": "parent"}, {"threadId": "reader"}
    below = os.path.join(team.key, "below")
    os.mkdir(below)
    with started_in(team, below, AGENT_NAME="RedStone") as mail:
        assert "agent" not in mail.tools()["reserve"].input_schema["required"]
        callers = {
            "a": {"_meta": parent, "wait_for_previous": True, "agent": "redstone"},
            "b": {"_meta": {"claudecode/toolUseId": "toolu_1"}},
            "c": {"ama_session": "ses_1"},
        }
        held = {p: ends(mail.call("reserve", paths=[p], **TERMS, **c)) for p, c in callers.items()}
        names = [receipt.agent for receipt in held.values()]
        assert not held["a"].project
        assert names[0] == "RedStone" and len(set(names)) == 3
        assert ends(mail.call("whoami", ama_session="ses_1")).agent == names[2]

        ends(mail.call("reservations", _meta=reader))
        for meta, other in ((parent, names[1]), (reader, "RedStone")):
            theirs = mail.call("release", _meta=meta, agent=other, ids=held["a"].made)
            ends(theirs, "refused", "other_agent")
    assert team.live() == list(zip(names, "abc", strict=True))
    assert {row["name"] for row in team.rows("agents")} == set(names)


def test_a_session_that_no_hook_has_seen_names_itself(one_team):
    with started_in(one_team, one_team.key) as mail:
        assert "register" in ends(mail.call("reserve", paths=["a"], **TERMS), "invalid").summary
        name = ends(mail.call("register", generate_name=True, program="codex", model="m")).agent
        ends(mail.call("reserve", agent=name, paths=["a"], **TERMS))
    assert one_team.live() == [(name, "a")]


def test_more_calls_an_offered_tool_as_the_session_and_no_other_operation(one_team):
    seen(one_team, "opencode:ses_1")
    with started_in(one_team, one_team.key) as mail:
        held = ends(mail.call("reserve", ama_session="ses_1", paths=["a"], **TERMS))
        for tool in ("bind", "force_release", "more", None):
            assert "release" in ends(mail.call("more", tool=tool), "invalid").summary
        wrong = ends(mail.call("more", tool="renew", ama_session="ses_1", ids=held.made), "invalid")
        assert wrong.summary == "extend_seconds: is required"
        done = ends(mail.call("more", tool="release", ama_session="ses_1", ids=held.made))
    assert (done.operation, done.agent, one_team.live()) == ("release", held.agent, [])


def test_the_agent_option_still_fixes_the_name(one_team):
    seen(one_team, "codex:parent")
    with started_in(one_team, one_team.key, "--agent", one_team.blue.agent) as mail:
        ends(mail.call("reserve", _meta={"threadId": "parent"}, paths=["a"], **TERMS))
    assert one_team.live() == [("BlueLake", "a")]


def test_a_long_wait_is_cut_and_says_so(one_team, monkeypatch):
    ends(hold(one_team.green, "a"))
    monkeypatch.setenv("AMA_HOME", set_up(one_team))
    monkeypatch.setattr(tools, "LONGEST_WAIT", 0.2)
    terms = ServerOptions({"project": one_team.key}, by_session=True, is_brief=True)
    with connected(ToolServer(offered(), terms).protocol) as mail:
        cut = ends(mail.call("wait_free", paths=["a"], for_seconds="5m"), "conflict")
        assert "call again" in cut.not_observed[-1]
        whole = ends(mail.call("wait_free", paths=["a"], for_seconds=0.1), "conflict")
        assert "call again" not in str(whole.not_observed)


def test_a_wait_that_was_cut_keeps_its_place_for_a_while(one_team, monkeypatch):
    team, green = one_team, one_team.green
    held = ends(hold(green, "a"))
    monkeypatch.setenv("AMA_HOME", set_up(team))
    monkeypatch.setattr(tools, "LONGEST_WAIT", 0.2)
    terms = ServerOptions({"project": team.key, "agent": team.blue.agent}, is_brief=True)
    with connected(ToolServer(offered(), terms).protocol) as mail, Waiters(team) as waiters:

        def reserve(path):
            return mail.call("reserve", paths=[path], wait_seconds=0.2, **TERMS)

        assert "place" in ends(reserve("a"), "conflict").not_observed[-1]
        later = waiters.reserve(team.red, "a")
        ends(reserve("a"), "conflict")
        ends(green.release(held.made))
        assert waiting(team) == ["BlueLake", "RedStone"]
        ends(reserve("a"))
        assert waiting(team) == ["RedStone"] and not later.done()

        ends(hold(team.red, "b"))
        assert "call again" not in str(ends(reserve("b"), "conflict", "deadlock").not_observed)
        assert waiting(team) == ["RedStone"]
        ends(hold(green, "c"))
        monkeypatch.setattr(tools, "PLACE_SAVED_FOR", 0.1)
        ends(reserve("c"), "conflict", "overlap")
        eventually(lambda: waiting(team) == ["RedStone"])
