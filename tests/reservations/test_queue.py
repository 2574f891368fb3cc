"""Waiting in turn."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anyio
import psutil
import pytest

from agent_mail_adapter import AsyncClient, OutcomeError
from agent_mail_adapter.engine import cancelling
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.polling import fresh_context
from agent_mail_adapter.engine.run import Interrupted
from agent_mail_adapter.reservations import notices
from tests.reservations.test_wait import between_looks
from tests.support import proxy as faults
from tests.support.faults import RESERVE
from tests.support.running import eventually
from tests.support.team import AMA, ends, hold, parsed_receipt
from tests.support.waiters import Waiters, places, waiting

TERMS = {"ttl": "10m", "exclusive": True, "reason": "bd-1"}


@pytest.fixture
def waiters(one_team):
    with Waiters(one_team) as started:
        yield started


@contextmanager
def context_of(client):
    with fresh_context(Call("hook", client.home), client.project, client.agent) as context:
        yield context


def test_a_wide_waiter_is_not_overtaken_and_a_release_wakes_it(team):
    blue, green, red = team.blue, team.green, team.red
    held = ends(hold(blue, "src/a.py"))
    with Waiters(team) as waiters:
        wide = waiters.reserve(green, "src/**", "README.md")
        refused = ends(hold(red, "src/b.py"), "conflict", "queued_behind")
        assert [(w.agent, w.paths) for w in refused.waiting] == [
            ("GreenCastle", ("src/**", "README.md"))
        ]
        narrow = waiters.reserve(red, "src/b.py")
        assert [(w.agent, w.waits_for) for w in team.client().status().waiting] == [
            ("GreenCastle", ("BlueLake",)),
            ("RedStone", ("GreenCastle",)),
        ]
        assert team.live() == [("BlueLake", "src/a.py")]
        ends(blue.release(held.made))
        granted = ends(wide.result(30))
        assert [w.agent for w in granted.waiting] == ["RedStone"]
        assert team.live() == [("GreenCastle", "src/**"), ("GreenCastle", "README.md")]
        ends(green.release(granted.made))
        ends(narrow.result(30))
    assert (team.live(), places(team)) == ([("RedStone", "src/b.py")], [])


def test_only_what_a_waiter_could_not_share_is_queued(one_team, waiters):
    team, red = one_team, one_team.red
    ends(hold(team.blue, "src/a.py"))
    waiters.reserve(team.green, "src/**", exclusive=False)
    ends(hold(red, "docs/**"))
    ends(hold(red, "src/b.py", exclusive=False))
    ends(hold(red, "src/c.py"), "conflict", "queued_behind")
    ends(red.wait_free(["src/c.py"], for_=0.01), "conflict", "queued_behind")
    ends(hold(red, "src/b.py", wait="1h"), "refused", "other_exclusivity")
    ends(hold(team.other_host("RedStone"), "src/c.py"))  # The queue is this host's.


def test_a_holder_is_told_and_can_finish(one_team, waiters):
    team, blue, red = one_team, one_team.blue, one_team.red
    purple = team.agent("PurpleBear")
    ends(hold(purple, "docs/a.md"))
    held = ends(hold(blue, "src/a.py", ttl="2m"))
    waiters.reserve(team.green, "src/**")
    waiters.reserve(red, "src/b.py", "lib/**")
    told = ends(blue.inbox())
    assert [w.agent for w in told.waiting] == ["GreenCastle"]
    assert f"GreenCastle waits for your src/a.py (id {held.made[0]})" in told.summary
    assert not ends(purple.inbox()).waiting
    with context_of(blue) as context:
        assert notices.news(context).startswith("GreenCastle waits for your src/a.py")
        assert notices.news(context) == ""
    ends(hold(blue, "src/a.py", ttl="20m"), "ok", "extended")
    ends(blue.renew(held.made, extend="1m"))
    ends(hold(blue, "lib/x.py"))  # RedStone is behind GreenCastle, which waits for BlueLake.
    ends(hold(blue, "src/c.py"))
    ends(hold(purple, "lib/y.py"), "conflict", "queued_behind")
    with context_of(blue) as context:
        assert notices.news(context).startswith("RedStone waits for your lib/x.py")


def test_a_cycle_through_holders_and_places_ends_at_once(one_team, waiters):
    team, blue, green, red = one_team, one_team.blue, one_team.green, one_team.red
    ends(hold(blue, "a"))
    ends(hold(red, "c"))
    waiters.reserve(green, "a", "b")
    waiters.reserve(red, "b")
    cycle = ends(hold(blue, "c", wait="1h"), "conflict", "deadlock")
    assert [w.agent for w in cycle.waiting] == ["RedStone", "GreenCastle"]
    assert "RedStone is queued behind GreenCastle, and GreenCastle waits for BlueLake's a" in (
        cycle.summary
    )
    ends(blue.wait_free(["c"], for_="1h"), "conflict", "deadlock")
    assert "would never end" in ends(hold(blue, "c"), "conflict", "overlap").summary
    assert waiting(team) == ["GreenCastle", "RedStone"]


def test_wait_free_is_seen_and_woken_but_holds_nobody_up(one_team, waiters):
    team, blue, green = one_team, one_team.blue, one_team.green
    held = ends(hold(blue, "src/a.py"))
    ends(hold(green, "b"))
    free = waiters.start(lambda: green.wait_free(["src/**"], for_="1h"))
    ends(blue.wait_free(["b"], for_="1h"), "conflict", "deadlock")
    ends(team.red.release(ends(hold(team.red, "src/b.py")).made))
    ends(blue.release(held.made))
    ends(free.result(30))


def test_a_killed_or_suspended_waiter_holds_nobody_up(one_team, waiters):
    team, red = one_team, one_team.red
    ends(hold(team.blue, "src/a.py"))
    process = waiters.in_a_process(team.green, "src/**")
    [place] = places(team)
    os.kill(process.pid, signal.SIGSTOP)
    eventually(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    os.utime(team.home / "waiting" / place.id, (0, 0))  # As after a long silence.
    assert places(team) == []
    os.kill(process.pid, signal.SIGCONT)
    eventually(lambda: places(team))
    behind = waiters.reserve(red, "src/b.py")
    assert not behind.done()
    process.kill()
    ends(behind.result(30))
    assert ends(red.status()).waiting == ()
    assert os.listdir(team.home / "waiting") == []


def test_a_wait_outlasts_an_outage_and_a_race_with_another_host(faulty):
    team, proxy = faulty
    blue, green = team.blue, team.green
    held = ends(hold(blue, "a"))
    late = ends(hold(green, "a", "b", wait=0.01), "conflict", "overlap")
    assert late.summary.startswith("The wait ended after")

    def release_into_a_race():
        assert waiting(team) == ["GreenCastle"]
        ends(blue.release(held.made))
        proxy.inject(RESERVE, faults.before(lambda: team.plain_reserve(blue, "a")))

    def end_the_winner():
        assert (team.live(), waiting(team)) == ([("BlueLake", "a")], ["GreenCastle"])
        team.plain("release_file_reservations", agent_name=blue.agent)

    with between_looks(
        lambda: proxy.inject("", faults.status(503)), release_into_a_race, end_the_winner
    ):
        granted = ends(hold(green, "a", "b", wait="1h"))
    assert [each.path for each in granted.released] == ["a", "b"]
    assert team.live() == [("GreenCastle", "a"), ("GreenCastle", "b")]


def test_a_waiter_stays_out_of_the_idle_sweep(one_team):
    team, green = one_team, one_team.green
    held = ends(hold(team.blue, "a"))
    ends(hold(green, "b"))

    def was_refreshed():
        active = team.rows("agents", "last_active_ts > datetime('now', '-1 minute')")
        assert green.agent in [row["name"] for row in active]
        ends(team.blue.release(held.made))

    with between_looks(lambda: team.idle(green, 25), was_refreshed):
        ends(hold(green, "a", wait="1h"))


def test_ctrl_c_during_the_grant_leaves_nothing(faulty):
    team, proxy = faulty
    proxy.inject(RESERVE, faults.before(lambda: os.kill(os.getpid(), signal.SIGINT)))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # As under nohup it is not.
    try:
        with pytest.raises(Interrupted):
            hold(team.green, "a", wait="1h")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (len(team.rows("file_reservations")), team.live()) == (1, [])


@pytest.mark.parametrize("is_block", [False, True])
def test_a_cancelled_task_leaves_nothing(faulty, is_block):
    team, proxy = faulty
    client = AsyncClient(project=team.repo, agent="GreenCastle")
    ends(hold(team.blue, "a"))

    async def wait_for(path):
        if not is_block:
            await client.reserve([path], wait="1h", **TERMS)
        else:
            async with client.holding([path], wait="1h", **TERMS):
                pass
        raise AssertionError("It was not cancelled.")

    async def cancel_twice():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(wait_for, "a")
            await anyio.to_thread.run_sync(eventually, lambda: places(team))
            tasks.cancel_scope.cancel()
        eventually(lambda: not places(team))
        loop = anyio.lowlevel.current_token()
        with anyio.CancelScope() as scope:
            cancel = faults.before(lambda: anyio.from_thread.run_sync(scope.cancel, token=loop))
            proxy.inject(RESERVE, cancel)
            await wait_for("b")

    anyio.run(cancel_twice)
    eventually(lambda: team.rows("file_reservations", "released_ts IS NOT NULL"))
    assert team.live() == [("BlueLake", "a")]


def test_a_grant_that_an_ending_server_cannot_pass_on_is_given_back(one_team):
    green = one_team.green
    with pytest.raises(InterruptedError), ThreadPoolExecutor(1) as pool:  # noqa: SIM117
        with cancelling.cancellable(lambda: hold(green, "a", wait="1h")) as work:
            ends(pool.submit(work).result())
            cancelling.cancel_all()
    eventually(lambda: one_team.live() == [])


def test_holding_waits_and_hears_of_waiters(one_team, waiters):
    team, green = one_team, one_team.green
    held = ends(hold(team.blue, "a"))
    with (
        pytest.raises(OutcomeError, match="The wait ended"),
        green.holding(["a"], wait=0.01, **TERMS),
    ):
        pass

    def work():
        with green.holding(["a"], wait="1h", **TERMS) as holding:
            return eventually(lambda: holding.waiting)

    first = waiters.start(work)
    second = waiters.reserve(team.red, "a")
    ends(team.blue.release(held.made))
    assert [w.agent for w in first.result(30)] == ["RedStone"]
    ends(second.result(30))


def test_a_signal_ends_the_wait_of_run_before_its_command(one_team):
    team = one_team
    ends(hold(team.blue, "a"))
    terms = ["--path", "a", "--ttl", "1m", "--exclusive", "--reason", "bd-1", "--wait", "1h"]
    with subprocess.Popen(
        [*AMA, "run", *terms, "--", "touch", team.folder / "ran"],
        env=os.environ | team.environment(team.green.agent),
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        try:
            eventually(lambda: places(team))
        finally:
            run.terminate()
        ends(parsed_receipt(run.stderr.read()), "conflict")
    assert (run.returncode, places(team)) == (128 + signal.SIGTERM, [])
    assert not (team.folder / "ran").exists()
