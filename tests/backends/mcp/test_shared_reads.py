"""Calls that queue together share their first reads. A later call never does."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from agent_mail_adapter.backends.mcp import changes
from agent_mail_adapter.models.clock import Deadline, happened_since, instant
from agent_mail_adapter.state.locks import turn
from tests.support.faults import RELEASE, RESERVE, until
from tests.support.proxy import after, relay, status
from tests.support.servers import ToolError
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow

TERMS = ("--ttl", "10m", "--exclusive", "--reason", "bd-1")


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """However slow this machine is, a read stays young enough to share."""
    monkeypatch.setattr(changes, "_LONGEST_SHARING", 60)


def queued(team, *calls, meanwhile=lambda: None):
    """The receipts of calls that all joined the queue, in this order, before any was served."""
    with (
        ThreadPoolExecutor(len(calls)) as pool,
        turn(str(team.home), str(team.server.storage_root), Deadline(30)),
    ):
        waiting = []
        for call in calls:
            waiting.append(pool.submit(call))
            until(lambda: len(list(team.home.glob("lock-*/*.ticket"))) == len(waiting))
        meanwhile()
    return [call.result() for call in waiting]


def reserve_without_a_trace(team, client, path):
    """A reserve that the server stores, and then fails before it reaches the archive."""
    [project] = team.server.sql("SELECT slug FROM projects WHERE human_key = ?", team.key)
    folder = team.server.storage_root / "projects" / project["slug"] / "file_reservations"
    aside = folder.rename(folder.with_name("aside"))
    folder.touch()
    try:
        with pytest.raises(ToolError):
            team.plain_reserve(client, path)
    finally:
        folder.unlink()
        aside.rename(folder)
    assert team.live()[-1] == (client.agent, path)


@pytest.fixture
def team(proxied):
    """The listing is remembered."""
    for agent in (proxied.blue, proxied.green, proxied.red):
        ends(hold(agent, f"first/{agent.agent}.py"))
    return proxied


def test_queued_threads_and_processes_share_one_read(team, proxy):
    line = ("reserve", "lib/red.py", *TERMS)
    calls = [partial(hold, agent, f"lib/{agent.agent}.py") for agent in (team.blue, team.green)]
    for receipt in queued(
        team, partial(team.ama, "RedStone", *line), *calls, meanwhile=proxy.calls.clear
    ):
        ends(receipt)
    reads = sorted(name.partition("/")[0] for name in proxy.calls if name != RESERVE)
    assert reads == ["project", "tooling", "tools"]
    assert len(team.live()) == 6


def test_a_call_that_joins_the_queue_later_reads_for_itself(team):
    ends(*queued(team, partial(hold, team.blue, "lib/a.py")))
    team.plain("register_agent", name="PurpleBear", program="p", model="m")
    reserve_without_a_trace(team, team.green, "lib/b.py")
    late = partial(hold, team.client("PurpleBear"), "lib/b.py")
    ends(*queued(team, late), "conflict", "overlap")


@pytest.mark.parametrize("traceless", [False, True])
def test_a_rival_that_comes_after_the_shared_read_still_wins(team, proxy, traceless):
    rival = partial(reserve_without_a_trace, team) if traceless else team.plain_reserve
    # The server sees no overlap here, so its reply gives nothing away.
    proxy.inject(RESERVE, after(lambda: rival(team.red, "lib/b.py")))
    first, second = queued(
        team, partial(hold, team.blue, "notes.txt"), partial(hold, team.green, "lib/**")
    )
    ends(first)
    ends(second, "conflict", "beaten" if traceless else "overlap")


def test_a_release_after_the_shared_read_frees_the_path(team, proxy):
    proxy.inject(RESERVE, after(lambda: team.plain(RELEASE, agent_name="RedStone")))
    for receipt in queued(
        team, partial(hold, team.blue, "notes.txt"), partial(hold, team.green, "first/RedStone.py")
    ):
        ends(receipt)


def test_an_old_read_does_not_vouch_for_the_mailbox(team, proxy, monkeypatch):
    monkeypatch.setattr(changes, "_LONGEST_SHARING", 0.2)

    def replace():
        change = "UPDATE projects SET created_at = '2020-01-01 00:00:00' WHERE human_key = ?"
        team.server.execute(change, team.key)
        time.sleep(0.2)

    proxy.inject(RESERVE, after(replace))
    lease = team.rows("file_reservations")[1]["id"]
    _, second = queued(team, partial(hold, team.blue, "a.py"), partial(team.green.release, [lease]))
    ends(second, "degraded", "mailbox_changed")
    assert len(team.live()) == 4


def test_a_registration_ends_the_sharing(team, proxy):
    register = partial(team.blue.register, program="p", model="m")
    newcomer = partial(team.plain, "register_agent", name="PurpleBear", program="p", model="m")
    proxy.inject(RESERVE, after(newcomer))
    for receipt in queued(
        team,
        partial(register, task="new"),
        register,
        partial(hold, team.blue, "a.py"),
        partial(hold, team.client("PurpleBear"), "b.py"),
    ):
        ends(receipt)
    assert team.rows("agents", "name = 'BlueLake'")[0]["task_description"] == "new"


@pytest.mark.parametrize("server", ["fork"], indirect=True)
def test_mail_does_not_follow_a_recipient_who_left_during_the_wait(team, proxy, tmp_path):
    other = Team(team.server, tmp_path / "other")
    leave = partial(other.plain, "register_agent", name="RedStone", program="p", model="m")
    proxy.inject(RESERVE, after(leave))
    _, sent = queued(team, partial(hold, team.blue, "a.py"), partial(say, team.green, "RedStone"))
    ends(sent, "refused", "unknown_recipient")
    assert team.messages() == other.messages() == []


def test_a_caller_with_another_token_reads_for_itself(server, proxy, tmp_path, monkeypatch):
    def door(exchange):
        is_right = exchange._handler.headers["Authorization"] == "Bearer right"
        (relay if is_right else status(401))(exchange)

    monkeypatch.setenv("MAIL_TOKEN", "right")
    team = Team(server, tmp_path, url=proxy.url, token_env="MAIL_TOKEN")
    [lease] = ends(hold(team.blue, "a.py")).made
    ends(team.blue.release([lease]))
    proxy.inject("", door, times=None)

    def release_with_another_token():
        monkeypatch.setenv("MAIL_TOKEN", "wrong")
        return team.blue.release([lease])

    reserve = partial(team.ama, "BlueLake", "reserve", "b.py", *TERMS)
    first, second = queued(team, reserve, release_with_another_token)
    ends(first)
    ends(second, "refused", "unauthorized")


def test_a_read_is_recent_only_if_both_clocks_say_so():
    start = instant()
    time.sleep(0.05)
    wall, steady = instant()
    assert happened_since((wall, steady), start)
    assert not happened_since((wall, steady - 60), start)  # The clock was set back since.
    assert not happened_since((wall - 60, steady), start)  # It is from before a boot.
    assert not happened_since((wall + 60, steady + 60), start)
