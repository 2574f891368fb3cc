"""Many agents at once, and a long journal."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise

from agent_mail_adapter.state import database, journal
from tests.benchmarks.interfaces import AMA
from tests.benchmarks.scenes import Size, add_agents, header, medians, ms, row, scene
from tests.support import servers
from tests.support.servers import KINDS, ToolError
from tests.support.team import ends, hold, say

CYCLES = 64
STALL_SECONDS = 15
_one_at_a_time = ThreadPoolExecutor(1)


def _adapter_cycle(team, client, number):
    held = ends(hold(client, f"work/{client.agent}/{number}.py"))
    yield
    yield ends(say(client, "GreenCastle", thread=f"t-{client.agent}", ack_required=True))
    yield ends(client.release(held.made))


def _plain_cycle(team, client, number):
    [granted] = team.plain_reserve(client, f"work/{client.agent}/{number}.py")["granted"]
    yield
    yield team.plain_send(client, "GreenCastle", thread_id=f"t-{client.agent}", ack_required=True)
    ids = [granted["id"]]
    yield team.plain("release_file_reservations", agent_name=client.agent, file_reservation_ids=ids)


def _plain_cycle_in_turn(team, client, number):
    """Plain calls, one at a time and in order: the most that any client could get."""
    calls, finished = _plain_cycle(team, client, number), object()
    while _one_at_a_time.submit(next, calls, finished).result() is not finished:
        yield


def _run(kind, cycle, count):
    """Cycles a second, agents that failed, and the longest time without any call ending."""
    with scene(kind, Size()) as team:
        agents, ended, failed = add_agents(team, 32)[:count], [], []

        def work(client):
            try:
                for number in range(CYCLES // count):
                    for _ in cycle(team, client, number):
                        ended.append(time.perf_counter())
            except (AssertionError, ToolError, OSError):
                failed.append(client.agent)

        list(cycle(team, team.blue, 0))
        started = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(work, agents))
        marks = [started, *sorted(ended), time.perf_counter()]
    longest_gap = max(later - earlier for earlier, later in pairwise(marks))
    return len(ended) / 3 / (marks[-1] - started), len(failed), longest_gap


def agents():
    header(
        f"Load: {CYCLES} cycles of reserve, send and release",
        *("server", "client", "agents", "cycles/s", "of one plain client"),
        *("agents that failed", "longest gap"),
    )
    servers.CALL_SECONDS = STALL_SECONDS  # A stalled server keeps a plain client for a minute.
    for kind in KINDS:
        alone = None
        for name, cycle, counts in (
            ("plain", _plain_cycle, (1,)),
            ("adapter", _adapter_cycle, (32, 8, 2)),
            ("plain, in turn", _plain_cycle_in_turn, (32,)),
            ("plain", _plain_cycle, (2, 8, 32)),
        ):
            for count in counts:
                rate, failed, gap = _run(kind, cycle, count)
                alone = alone or rate
                row(kind, name, count, f"{rate:.1f}", f"{rate / alone:.0%}", failed, f"{gap:.1f} s")
    servers.CALL_SECONDS = 120


def peak_megabytes(line, env):
    """Measured from a small parent, because a child starts out with its parent's peak."""
    watcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", watcher, *line], env=env))
    return peak / (1e6 if sys.platform == "darwin" else 1e3)


def long_journal():
    header("A journal of 100,000 entries", "what", "with none", "with 100,000", "ratio")
    with scene("upstream", Size()) as team:
        homes = {"none": team.other_host("BlueLake"), "long": team.other_host("BlueLake", "long")}
        receipt = ends(homes["long"].reservations()).model_dump(
            mode="json", by_alias=True, exclude_unset=True
        )
        with closing(database.connect(homes["long"].home)) as db, database.transaction(db):
            for _ in range(100_000):
                journal.append(db, "receipt", receipt=receipt)

        @contextmanager
        def calling(action, client):
            yield lambda: ends(action(client))

        def sending(client):
            return say(client, "GreenCastle", ack_required=True)

        for name, action in (("reservations", lambda c: c.reservations()), ("send", sending)):
            times = medians({k: partial(calling, action, c) for k, c in homes.items()}, 60)
            row(
                f"`{name}`",
                ms(times["none"]),
                ms(times["long"]),
                f"{times['long'] / times['none']:.2f}",
            )
        started = time.perf_counter()
        verify = [AMA, "audit", "verify", "--project", team.key, "--timeout", "300"]
        peak = peak_megabytes(verify, {"AMA_HOME": homes["long"].home})
        row("`audit verify`", "", f"{peak:.0f} MB, {time.perf_counter() - started:.0f} s", "")
