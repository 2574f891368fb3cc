"""An agent has the name that it took or was given, and never that of another."""

import json
import os
import sys
import time
from collections import namedtuple

import psutil
import pytest

from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import machine, process_table
from tests.hooks.sessions import QUIETLY, Session, set_up
from tests.support import resident
from tests.support.team import AMA, ends, hold, parsed_receipt

pytestmark = pytest.mark.slow

TERMS = "--ttl 10m --exclusive --reason bd-1"
PROFILE = "--program p --model m"


@pytest.fixture
def team(one_team, shared_resident):
    resident.share(shared_resident[0], one_team.home)
    set_up(one_team)
    return one_team


def use_own_tool(team, session, tool, **arguments):
    use = {"tool_name": f"mcp__mail__{tool}", "tool_input": arguments, "tool_use_id": tool}
    session.fire("PreToolUse", **use)
    answer = team.plain(tool, **arguments)
    session.fire("PostToolUse", tool_response=[{"text": json.dumps(answer)}], **use)
    return answer


def test_work_and_claims_follow_a_name_that_the_server_picked(team):
    with Session(team, "s1") as session, Session(team, "s2") as other:
        session.write("README.md", "mine")
        me = use_own_tool(team, session, "register_agent", program="p", model="m")["name"]
        use_own_tool(team, session, "file_reservation_paths", agent_name=me, paths=["src/a.py"])
        assert session.write("src/a.py", "x") == session.write("README.md", "more") == QUIETLY
        assert me in other.edit("README.md")


def test_no_agent_takes_the_name_of_one_that_runs_or_holds_something(team):
    hold(team.green, "README.md")
    with Session(team, "s1") as first, Session(team, "s2") as second:
        ends(first.ama(f"register --agent RedStone {PROFILE}"))
        ends(first.ama(f"reserve src/a.py --agent RedStone {TERMS}"))
        assert first.edit("src/a.py") is None
        first.write("src/a.py", "x")
        ends(first.ama(f"register --agent PinkHill {PROFILE}"))  # For a worker.
        first.stop()
        for name, path in (("RedStone", "src/a.py"), ("GreenCastle", "README.md")):
            second.ama(f"reserve {path} --agent {name} {TERMS}")
            use_own_tool(team, second, "file_reservation_paths", agent_name=name, paths=[path])
            assert f"{name} holds" in second.edit(path)
        assert first.name() == "RedStone"


@pytest.mark.parametrize("given", [{}, {"AGENT_NAME": "BlueLake"}])
def test_an_agent_may_edit_what_it_reserved_under_a_second_name(team, given):
    with Session(team, "s1", **given) as session:
        first = ends(session.ama(f"reserve src/a.py {TERMS}")).agent
        second = use_own_tool(team, session, "register_agent", program="p", model="m")["name"]
        use_own_tool(team, session, "file_reservation_paths", agent_name=second, paths=["b.py"])
        ends(session.ama(f"reserve c.py --agent {second} {TERMS}"))
        assert session.write("b.py", "x") == QUIETLY
        assert session.edit("c.py") is session.edit("src/a.py") is None
        team.plain("file_reservation_paths", agent_name=second, paths=["elsewhere.py"])
        assert f"{second} holds" in session.edit("elsewhere.py")
        with Session(team, "s2", AGENT_NAME=second) as worker:
            assert worker.edit("c.py") is None
            assert f"{second} holds" in session.edit("c.py")
        assert session.name() == first


def test_an_agent_with_several_names_leaves_its_reservations_only_to_its_sub_agents(team):
    with Session(team, "s1") as first, Session(team, "s2") as second:
        for name, path in (("RedStone", "a.py"), ("PinkHill", "b.py")):
            ends(first.ama(f"register --agent {name} {PROFILE}"))
            ends(first.ama(f"reserve {path} --agent {name} {TERMS}"))
        second.ama(f"reserve c.py --agent RedStone {TERMS}")
        assert "RedStone holds" in (second.edit("a.py") or "")
        assert first.name() == "RedStone"
        for name, path in (("RedStone", "a.py"), ("PinkHill", "b.py")):
            ends(first.ama(f"reserve {path} --agent {name} {TERMS} # {name}", name))
            assert first.edit(path, name) is None


def test_a_client_that_an_agent_starts_gets_the_name_that_it_prepared(team):
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s2", "cwd": team.key})
    hook = [*AMA, "hook", "event", "--client", "claude"]
    client = f"import subprocess as s; s.run({hook}, input={event.encode()}, stdout=s.PIPE)"
    with Session(team, "s1") as lead:
        ends(lead.ama(f"register --agent RedStone {PROFILE}"))
        lead.run(["env", "AGENT_NAME=RedStone", sys.executable, "-IS"], client)
        with sessions.local_context_at(team.key, str(team.home)) as local:
            assert [each.key for each in sessions.all_named(local, "RedStone")] == ["claude:s2"]


def test_names_that_an_agent_prepared_go_to_its_workers(team):
    with Session(team, "s1") as lead:
        own = lead.name()
        for name in ("RedStone", "PinkHill"):
            ends(lead.ama(f"register --agent {name} {PROFILE}"))
        with Session(team, "s2", AGENT_NAME="RedStone") as red, Session(team, "s3") as pink:
            assert red.name() == "RedStone"
            ends(pink.ama(f"reserve src/a.py --agent PinkHill {TERMS}"))
            assert pink.edit("src/a.py") is None
            assert lead.name() == own


@pytest.mark.parametrize("source", ["clear", "startup"])
def test_a_terminals_next_session_goes_on_with_its_reservations(team, source):
    with Session(team, "s1") as client:
        me = ends(client.ama(f"reserve src/a.py {TERMS}")).agent
        client.fire("SessionEnd") if source == "clear" else client.stop()
        told = client.fire("SessionStart", session_id="s2", source=source)
        assert f"you are {me}" in told["additionalContext"]
        assert client.edit("src/a.py", session_id="s2") is None


def test_a_client_in_another_container_keeps_its_name_only_while_at_work(team):
    with Session(team, "s1", AGENT_NAME="BlueLake") as old:
        old.prompt()
        with sessions.local_context_at(team.key, str(team.home)) as local:
            unseen = sessions.change(local, "claude:s1", process="7 1.0 pid:[1]")
        assert sessions.is_running(unseen)
        assert not sessions.is_running(unseen._replace(seen=time.time() - 3601))
        with Session(team, "s2", AGENT_NAME="BlueLake") as early:
            assert "BlueLake is not your name" in early.fire("SessionStart")["additionalContext"]
        old.stop()
    with Session(team, "s3", AGENT_NAME="BlueLake") as new:
        assert new.name() == "BlueLake"


def test_sub_agents_are_told_apart_though_the_user_rewrites_their_commands(team):
    def ran(command):
        return parsed_receipt(session.bash(f"env A=1 true && {command}")[1])

    with Session(team, "s1") as session:
        commands = {None: "ama whoami --json", "a1": "ama whoami", "a2": "ama whoami # second"}
        names = [session.name(sub) for sub in commands]
        assert len(set(names)) == 3
        for sub, command in commands.items():
            assert session.start("Bash", {"command": command}, sub)[0] == {}
        assert [ran(command).agent for command in commands.values()] == names
        for sub in ("a1", "a2"):
            session.start("Bash", {"command": "ama whoami"}, sub)
        ends(ran("ama whoami"), "refused", "caller_unclear")


def test_a_shell_that_cannot_see_its_own_process_still_gets_an_answer(team, monkeypatch):
    def unseen(pid=None):
        raise psutil.NoSuchProcess(pid)

    with Session(team, "s1") as session:
        parent = session.name()
        assert session.name("a1") != parent
        monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "s1")
        monkeypatch.setenv("AMA_HOME", str(team.home))
        with monkeypatch.context() as sandbox:
            sandbox.setattr(psutil, "Process", unseen)
            assert with_caller({"project": team.key})["agent"] == parent


def test_a_clock_step_on_macos_ends_no_client(monkeypatch):
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil, "OSX", True)
    identity, unshifted = next(process_table.lineage()).identity, psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: unshifted(process) + 5)
    assert not process_table.has_ended(identity)


@pytest.mark.parametrize(
    ("drive", "host", "boot", "outcome"),
    [
        ("nfs4", "other", "other", "refused"),
        ("nfs4", os.uname().nodename, "before a restart", "ok"),
        ("nfs4", "another container", machine._boot(), "ok"),
        ("ext4", "before it was renamed", "other", "ok"),
    ],
)
def test_only_a_second_machine_is_refused(one_team, monkeypatch, drive, host, boot, outcome):
    mount = namedtuple("Mount", "mountpoint fstype")
    mounts = [mount("/", "ext4"), mount(os.path.realpath(one_team.home), drive)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (one_team.home / machine.FILE).write_text(json.dumps({"format": 1, "host": host, "boot": boot}))
    receipt = ends(one_team.client().reservations(), outcome)
    assert (receipt.code == "shared_state") is (outcome == "refused")
