"""What wide reservations and large teams cost the other agents, on upstream."""

import tempfile
import time
from contextlib import contextmanager
from functools import partial

from tests.benchmarks.scenes import LARGE_FILES, add_agents, header, medians, ms, row
from tests.hooks.firing import edit, fire
from tests.support.crowds import add_crowd
from tests.support.faults import LISTING, RENEW, together
from tests.support.proxy import FaultProxy
from tests.support.servers import RealServer
from tests.support.team import Team, ends, hold

_SOURCES = dict.fromkeys((f"src/{name}" for name in LARGE_FILES), "")


@contextmanager
def _project(server, files, url=None):
    with tempfile.TemporaryDirectory() as folder:
        team = Team(server, folder, files=files, url=url)
        assert team.blue and team.green and team.red
        yield team


def _after_a_change(team, action):
    """A plain client's call ends the remembered listing, so the sweep is paid in full."""
    team.plain(RENEW, agent_name="GreenCastle")
    return action


@contextmanager
def _reserve(team):
    made = []
    yield _after_a_change(team, lambda: made.extend(ends(hold(team.blue, "free.py")).made))
    ends(team.blue.release(made))


@contextmanager
def _hook(team):
    def passes():
        assert fire(team, edit("claude", team.repo, "free.py")) is None

    yield _after_a_change(team, passes)


@contextmanager
def _release(team):
    made = ends(hold(team.blue, "free.py")).made
    yield _after_a_change(team, lambda: ends(team.blue.release(made)))


def _wide_reservation(server):
    with _project(server, {}) as empty, _project(server, _SOURCES) as large:
        ends(hold(large.red, "src/**", ttl="1h"))
        for name, job in (("`reserve`", _reserve), ("a hook", _hook), ("`release`", _release)):
            t = medians({"empty": partial(job, empty), "large": partial(job, large)}, 9)
            measured = f"{t['large'] / t['empty']:.2f} ({ms(t['large'])} against {ms(t['empty'])})"
            row(f"{name} beside `src/**` over 5,000 files", "2x an empty project", measured)


def _hooks_at_once(server, proxy):
    with _project(server, dict.fromkeys(LARGE_FILES, ""), proxy.url) as team:
        # Folders come last, as each reserve would otherwise sweep all the globs before it.
        away = team.folder / "away"
        away.mkdir()
        folders = [f"pkg{n}" for n in range(100)]
        for folder in folders:
            (team.repo / folder).rename(away / folder)
        for n, agent in enumerate(add_agents(team, 20)):
            team.plain_reserve(agent, *(f"{each}/module1?.py" for each in folders[n::20]))
        for folder in folders:
            (away / folder).rename(team.repo / folder)
        started = time.perf_counter()
        team.sweep()
        listing = time.perf_counter() - started
        proxy.calls.clear()
        started = time.perf_counter()
        reasons = together(*[partial(fire, team, edit("claude", team.repo, "free.py"))] * 10)
        ratio = (time.perf_counter() - started) / listing
        listings = sum(name.startswith(LISTING) for name in proxy.calls)
    row(
        "20 agents with 5 plain globs each, 10 hooks at once",
        "none denied; at most 2 listings",
        f"{sum(map(bool, reasons))} denied; {listings} listed; all done in {ratio:.2f} times one "
        f"listing ({ms(listing)})",
    )


def _status(server, proxy):
    @contextmanager
    def status(team):
        proxy.calls.clear()
        yield lambda: ends(team.blue.status())

    with _project(server, {}, proxy.url) as few, _project(server, {}, proxy.url) as many:
        add_crowd(many, 197, 2000)
        with status(many) as first:
            first()
        requests = len(proxy.calls)
        t = medians({"few": partial(status, few), "many": partial(status, many)}, 9)
    row(
        "`status`, 200 agents and 2,000 unacknowledged messages",
        "at most 10 requests",
        f"{requests} requests; {t['many'] / t['few']:.2f} times as long as with 3 agents "
        f"({ms(t['many'])} against {ms(t['few'])})",
    )


def sweep():
    header("The sweep, on upstream", "case", "target", "measured")
    with RealServer("upstream") as server, FaultProxy(server.url) as proxy:
        _wide_reservation(server)
        _hooks_at_once(server, proxy)
        _status(server, proxy)
