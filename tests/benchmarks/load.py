"""Many agents at once, beside one plain client alone on the same server."""

import json
import multiprocessing
import os
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

from agent_mail_adapter import Client
from tests.benchmarks.scenes import Size, add_agents, header, row, scene
from tests.support import servers
from tests.support.resident import running
from tests.support.servers import KINDS, ToolError
from tests.support.team import AMA, ends, hold, say

CYCLES = 64
STALL_SECONDS = 15
_TIMEOUT_SECONDS = 120
_unused_folders = (f"work/{number}" for number in count())


def _library_cycle(team, agent, path):
    client = Client(project=team.key, agent=agent, home=team.home, timeout=_TIMEOUT_SECONDS)
    held = ends(hold(client, path))
    yield
    yield ends(say(client, "GreenCastle", thread=f"t-{agent}", ack_required=True))
    yield ends(client.release(held.made))


def _command_cycle(team, agent, path):
    def run(line):
        who = {"AMA_HOME": str(team.home), "AMA_PROJECT": team.key, "AGENT_NAME": agent}
        command = [*AMA, *line.split(), "--timeout", str(_TIMEOUT_SECONDS)]
        done = subprocess.run(command, env=os.environ | who, capture_output=True)
        assert done.returncode == 0, done.stdout  # Checking the schema would take from the cores.
        return json.loads(done.stdout)

    held = run(f"reserve {path} --ttl 10m --exclusive --reason bd-1")
    yield
    yield run(f"send --thread t-{agent} --to GreenCastle --subject Hi --body Auth. --ack-required")
    yield run(f"release --id {held['made'][0]}")


def _plain_cycle(team, agent, path):
    client = team.client(agent)
    [granted] = team.plain_reserve(client, path)["granted"]
    yield
    yield team.plain_send(client, "GreenCastle", thread_id=f"t-{agent}", ack_required=True)
    ids = [granted["id"]]
    yield team.plain("release_file_reservations", agent_name=agent, file_reservation_ids=ids)


class _Place(NamedTuple):
    """As much of a team as another process needs."""

    key: str
    home: os.PathLike


def _work(cycle, team, cycles, agent, folder):
    """When each call ended, up to the first that failed."""
    ended = []
    try:
        for number in range(cycles):
            for _ in cycle(team, agent, f"{folder}/{number}.py"):
                ended.append(time.monotonic())
    except (AssertionError, ToolError, OSError):
        pass
    return ended


class Run(NamedTuple):
    rate: float
    failed: int
    longest_gap: float
    """Seconds in which no call ended."""


def _run(pool, cycle, team, agents, cycles=CYCLES):
    each = max(1, cycles // len(agents))
    started = time.monotonic()
    ended = list(pool.map(partial(_work, cycle, team, each), agents, _unused_folders))
    marks = [started, *sorted(mark for marks in ended for mark in marks), time.monotonic()]
    return Run(
        (len(marks) - 2) / 3 / (marks[-1] - started),
        sum(len(marks) < each * 3 for marks in ended),
        max(later - earlier for earlier, later in pairwise(marks)),
    )


@contextmanager
def _threads(cycle, team, agents):
    with ThreadPoolExecutor(len(agents)) as pool:
        yield partial(_run, pool, cycle, team, agents)


@contextmanager
def _processes(cycle, team, agents):
    with ProcessPoolExecutor(len(agents), multiprocessing.get_context("spawn")) as pool:
        run = partial(_run, pool, cycle, _Place(team.key, team.home), agents)
        assert not run(len(agents)).failed  # Starts the processes, which is not timed.
        yield run


@contextmanager
def _through_resident(team, agents):
    with running(team.home), _threads(_command_cycle, team, agents) as run:
        yield run


WITH_RESIDENT = "`ama` with the resident"
CLIENTS = {
    "library, threads": partial(_threads, _library_cycle),
    "library, processes": partial(_processes, _library_cycle),
    "`ama`": partial(_threads, _command_cycle),
    WITH_RESIDENT: _through_resident,
    "plain": partial(_threads, _plain_cycle),
}
# Client, agents and rounds. A server that has stalled is no use for a second round.
CELLS = (
    ("library, threads", 32, 5),
    ("library, processes", 32, 3),
    *(("library, threads", agents, 3) for agents in (8, 2)),
    *((client, agents, 1) for client in ("`ama`", WITH_RESIDENT, "plain") for agents in (32, 8, 2)),
)


def compare(kind, client, size, rounds):
    """Each run, and its share of the rate of one plain client just before and after it.

    Both sides are needed, because a server slows down as its archive grows.
    """
    with scene(kind, Size()) as team:
        agents = [each.agent for each in add_agents(team, 32)[:size]]
        assert len(_work(_library_cycle, team, 1, "BlueLake", "warm-up")) == 3
        with (
            CLIENTS["plain"](team, ["BlueLake"]) as alone,
            CLIENTS[client](team, agents) as together,
        ):
            before = alone(CYCLES // 2)
            for _ in range(rounds):
                run = together()
                after = before if run.failed else alone(CYCLES // 2)
                assert not before.failed and not after.failed
                yield run, run.rate / statistics.harmonic_mean([before.rate, after.rate])
                before = after


def agents():
    header(
        f"Load: rounds of {CYCLES} cycles of reserve, send and release",
        *("server", "client", "agents", "cycles/s", "of one plain client", "each round"),
        *("agents that failed", "longest gap"),
    )
    servers.CALL_SECONDS = STALL_SECONDS  # A stalled server keeps a plain client for a minute.
    for kind in KINDS:
        for client, size, rounds in CELLS:
            runs, shares = zip(*compare(kind, client, size, rounds), strict=True)
            row(
                *(kind, client, size, f"{statistics.median(run.rate for run in runs):.1f}"),
                f"{statistics.median(shares):.0%}",
                ", ".join(f"{share:.0%}" for share in shares),
                sum(run.failed for run in runs),
                f"{max(run.longest_gap for run in runs):.1f} s",
            )
    servers.CALL_SECONDS = 120
