"""`holding` in Python, and the watch that `ama run` shares with it."""

import asyncio
import threading
from contextlib import contextmanager

import anyio
import pytest

from agent_mail_adapter import AsyncClient, OutcomeError
from agent_mail_adapter.reservations import holding
from tests.support import proxy as faults
from tests.support.running import eventually, shorten
from tests.support.team import Team, ends, hold

TERMS = {"ttl": 60, "exclusive": True, "reason": "bd-1"}


@contextmanager
def raises(outcome, code):
    with pytest.raises(OutcomeError) as raised:
        yield raised
    ends(raised.value.receipt, outcome, code)


def test_a_failing_block_releases_only_what_it_made(team):
    ends(hold(team.blue, "a.py"))
    with pytest.raises(KeyError), team.blue.holding(["a.py", "b.py"], **TERMS) as lease:
        assert len(team.live()) == len(lease.reservations) == 2
        with raises("conflict", "overlap"), team.green.holding(["b.py"], **TERMS):
            pytest.fail("the block ran")
        raise KeyError
    assert [row.path for row in lease.receipt.released] == ["b.py"]
    with team.blue.holding(["a.py"], **TERMS) as lease:
        lease.raise_if_lost()
    assert lease.receipt.released == ()
    assert team.live() == [("BlueLake", "a.py")]


def test_a_loss_just_before_the_end_is_not_ok(team):
    with raises("not_held", "lease_lost"), team.blue.holding(["a.py"], **TERMS) as lease:
        ends(team.blue.release([lease.reservations[0].id]))


def test_rows_that_lose_a_race_are_withdrawn(proxied, proxy):
    green, blue = proxied.green, proxied.blue
    rival = faults.before(lambda: proxied.plain_reserve(green, "a.py"))
    proxy.inject("file_reservation_paths", rival)
    with raises("conflict", "beaten"), blue.holding(["a.py"], **TERMS):
        pytest.fail("the block ran")
    assert proxied.live() == [("GreenCastle", "a.py")]


def test_the_end_comes_on_time_while_the_server_hangs(shared_servers, tmp_path, monkeypatch):
    monkeypatch.setattr(holding, "NOTICE_SECONDS", 58.5)
    server, told = shared_servers("upstream"), threading.Event()
    with faults.FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        block = team.blue.holding(["a.py"], **TERMS, on_lost=told.set)
        with raises("not_held", "lease_ended") as raised, block:
            proxy.inject("", faults.hang_before, times=None)
            assert told.wait(20)
            proxy.__exit__(None, None, None)
    assert "ama release --id" in raised.value.receipt.summary
    assert team.live() == [("BlueLake", "a.py")]


def test_a_server_out_of_reach_past_its_idle_limit_ends_the_work(
    shared_servers, tmp_path, monkeypatch
):
    monkeypatch.setattr(holding, "NOTICE_SECONDS", 0.5)
    server = shared_servers("upstream")
    with faults.FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url, idle_limit=1)
        with raises("not_held", "lease_unproven"), team.blue.holding(["a.py"], **TERMS) as lease:
            proxy.__exit__(None, None, None)
            assert lease.lost.wait(20)


def test_it_renews_when_asked_and_stops_at_the_bound(fork_team):
    team = fork_team
    with raises("invalid", "bad_request"), team.blue.holding(["a"], **TERMS, renew_up_to=60):
        pytest.fail("the block ran")
    block = team.blue.holding(["a.py"], **TERMS, renew_up_to="1h")
    with raises("not_held", "renewal_limit"), block as lease:
        shorten(team, 20)
        short = team.rows("file_reservations")[0]["expires_ts"]
        eventually(lambda: team.rows("file_reservations")[0]["expires_ts"] > short)
        lease._bound -= 3600
        assert lease.lost.wait(20)
    assert team.live() == []


def test_the_agent_is_kept_from_the_idle_sweep(team):
    with team.blue.holding(["a.py"], **TERMS):
        [before] = team.rows("agents")
        team.idle(team.blue, 29)
        eventually(lambda: team.rows("agents")[0]["last_active_ts"] > before["last_active_ts"])
        assert team.live() == [("BlueLake", "a.py")]


def test_an_async_block_is_cancelled_by_a_loss_and_releases_when_cancelled(one_team):
    team = one_team
    client = AsyncClient(project=team.repo, agent=team.blue.agent)

    async def losing():
        async with client.holding(["a.py", "b.py"], **TERMS) as lease:
            await client.release([lease.reservations[0].id])
            await anyio.sleep(20)
            pytest.fail("the block went on")

    async def cancelled():
        async with client.holding(["a.py"], **TERMS):
            asyncio.current_task().cancel()
            await anyio.sleep(20)

    with raises("not_held", "lease_lost"):
        anyio.run(losing)
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(cancelled())
    assert len(team.rows("file_reservations")) == 3
    assert team.live() == []


def test_a_block_that_hangs_lets_go_while_it_hangs(one_team, monkeypatch):
    monkeypatch.setattr(holding, "NOTICE_SECONDS", 0.1)
    terms = TERMS | {"heartbeat": "1h", "renew_up_to": "2h"}
    with raises("not_held", "heartbeat_missed"), one_team.blue.holding(["a.py"], **terms) as held:
        before = held._next_beat
        held.beat()
        assert held._next_beat.remaining() > before.remaining()
        held._next_beat.restart(0)
        eventually(lambda: one_team.live() == [])
        assert held.lost.is_set()
        held.beat()
    assert [each.path for each in held.receipt.released] == ["a.py"]
