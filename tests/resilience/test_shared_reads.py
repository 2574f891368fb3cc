"""Calls that queue together share their first reads. A later call never does."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from agent_mail_adapter.model.clock import Deadline, happened_since, instant
from agent_mail_adapter.state.locks import turn
from tests.resilience.support import RELEASE, RESERVE, until
from tests.support.proxy import after
from tests.support.servers import ToolError
from tests.support.team import ends, hold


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
    line = ("reserve", "lib/red.py", "--ttl", "10m", "--exclusive", "--reason", "bd-1")
    calls = [partial(hold, agent, f"lib/{agent.agent}.py") for agent in (team.blue, team.green)]
    for receipt in queued(
        team, *calls, partial(team.ama, "RedStone", *line), meanwhile=proxy.calls.clear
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


def test_a_read_is_recent_only_if_both_clocks_say_so():
    start = instant()
    time.sleep(0.05)
    wall, steady = instant()
    assert happened_since((wall, steady), start)
    assert not happened_since((wall, steady - 60), start)  # The clock was set back since.
    assert not happened_since((wall - 60, steady), start)  # It is from before a boot.
    assert not happened_since((wall + 60, steady + 60), start)
