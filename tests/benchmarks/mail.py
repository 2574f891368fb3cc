"""`threads` and `inbox --unread` among 10,000 messages, when little is new."""

from contextlib import contextmanager
from functools import partial

from tests.benchmarks.scenes import Size, add_agents, header, medians, ms, row, scene
from tests.support.servers import KINDS
from tests.support.team import ends, say

_MOST_BARE_CALLS = 3


def _compare(team, case, action, *, bodies, before=lambda: None):
    def bare():
        team.plain("fetch_inbox", agent_name="BlueLake", limit=100, include_bodies=bodies)

    @contextmanager
    def adapter():
        before()
        yield lambda: ends(action())

    @contextmanager
    def unchecked():
        yield bare

    t = medians({"adapter": adapter, "bare": unchecked}, 11)
    ratio = t["adapter"] / t["bare"]
    measured = f"{ratio:.1f} ({ms(t['adapter'])} against {ms(t['bare'])})"
    row(case, team.server.kind, measured, "yes" if ratio <= _MOST_BARE_CALLS else "no")


def _threads(team):
    compare = partial(_compare, team, action=team.blue.threads, bodies=False)
    agents = f"`threads`, {len(team.rows('agents'))} agents"
    compare(f"{agents}, nothing new")
    compare(f"{agents}, one new from this host", before=lambda: ends(say(team.green, "BlueLake")))
    compare(
        f"{agents}, one new from another client",
        before=lambda: team.plain_send(team.green, "BlueLake"),
    )


def _unread(team):
    compare = partial(_compare, team, action=partial(team.blue.inbox, unread=True), bodies=True)
    send = partial(team.plain_send, team.green, "BlueLake")
    compare("`inbox --unread`, one new above 5,000 unread", before=send)
    team.server.execute("UPDATE message_recipients SET read_ts = datetime('now')")
    compare("`inbox --unread`, all read")

    def read_the_last_and_send():
        ends(team.blue.inbox(unread=True, mark_read=True))
        send()

    compare("`inbox --unread`, one new above 5,000 read", before=read_the_last_and_send)


def long_history():
    """The bare call fetches the newest 100 messages of one inbox. The warm-up reads them all."""
    title = f"10,000 messages: at most {_MOST_BARE_CALLS} bare calls"
    header(title, "case", "server", "bare calls", "met")
    for kind in KINDS:
        with scene(kind, Size(messages=10_000)) as team:
            team.server.execute("UPDATE messages SET created_ts = datetime(created_ts, '-1 hour')")
            _unread(team)
        with scene(kind, Size(messages=10_000)) as team:
            _threads(team)
            add_agents(team, 17)
            _threads(team)
