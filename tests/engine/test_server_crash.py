"""The server is killed inside a write, between its database and its archive."""

import threading

import pytest

from tests.support.faults import LISTING, RESERVE, SEND, until
from tests.support.proxy import FaultProxy, before, relay
from tests.support.servers import KINDS, RealServer
from tests.support.team import Team, ends, hold, say

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]


@pytest.fixture(params=KINDS)
def mortal(request):
    with RealServer(request.param) as server:
        yield server


def crash_when(server, stored):
    """The archive's commit lock is taken, so the write stops after its first row."""

    def fault(exchange):
        lock = server.storage_root / ".commit.lock"
        lock.touch()

        def kill():
            try:
                until(stored)
            finally:
                server.kill()
                lock.unlink(missing_ok=True)

        killer = threading.Thread(target=kill)
        killer.start()
        try:
            relay(exchange)
        finally:
            killer.join()

    return fault


def test_nothing_is_lost_or_doubled(mortal, tmp_path):
    with FaultProxy(mortal.url) as proxy:
        team = Team(mortal, tmp_path, url=proxy.url)
        blue, green = team.blue, team.other_host(team.green.agent)
        ends(green.check(["lib/a.py"], require="unclaimed"))

        proxy.inject(RESERVE, crash_when(mortal, team.live))
        assert ends(hold(blue, "lib/a.py", "lib/b.py"), "degraded").unresolved
        mortal.start()
        # The row is in no log, and the new server has counted no calls, as before the row.
        assert team.live() == [("BlueLake", "lib/a.py")]
        ends(green.check(["lib/a.py"], require="unclaimed"), "conflict")
        [write] = ends(hold(blue, "lib/a.py", "lib/b.py"), "degraded", "write_unknown").unresolved
        ends(blue.abandon(write=write.id))
        ends(hold(blue, "lib/a.py", "lib/b.py"))
        assert team.live() == [("BlueLake", "lib/a.py"), ("BlueLake", "lib/b.py")]

        proxy.inject(SEND, crash_when(mortal, team.messages))
        ends(say(blue, "GreenCastle", key="k"), "degraded")
        mortal.start()
        found = ends(say(blue, "GreenCastle", key="k"), code="already_sent")
        assert [row["id"] for row in team.messages()] == [found.message.id]
        assert [mail.id for mail in ends(green.inbox()).messages] == [found.message.id]

        proxy.calls.clear()
        ends(blue.check(["lib/c.py"], require="unclaimed"))
        assert any(call.startswith(LISTING) for call in proxy.calls)

        proxy.inject(SEND, before(mortal.kill))
        [write] = ends(say(blue, "GreenCastle", thread="bd-2"), "degraded").unresolved

    # Now nothing listens at all.
    assert ends(say(blue, "GreenCastle", thread="bd-2"), "degraded").unresolved == (write,)
    ends(say(blue, "GreenCastle", thread="bd-3"), "unavailable")
    assert ends(blue.status(), "unavailable").unresolved == (write,)
    ends(blue.abandon(write=write.id))


def test_a_restart_on_another_root_ends_the_remembered_listing(tmp_path):
    with RealServer("upstream") as server:
        team = Team(server, tmp_path)
        blue, green = team.blue, team.green
        ends(hold(blue, "lib/a.py"))
        ends(blue.check(["lib/b.py"], require="unclaimed"))
        server.stop()
        server.env["STORAGE_ROOT"] = str(tmp_path / "other root")
        server.start()
        # The bound root's log stands still, and the server has counted one reserve again.
        team.plain_reserve(green, "lib/b.py")
        ends(blue.check(["lib/b.py"], require="unclaimed"), "conflict")


@pytest.mark.parametrize("registers", [False, True])
def test_a_crash_shows_although_the_counts_are_as_before(mortal, tmp_path, registers):
    def restart():
        mortal.start()
        if registers:
            team.plain("register_agent", name="RedStone", program="p", model="m")

    with FaultProxy(mortal.url) as proxy:
        team = Team(mortal, tmp_path, url=proxy.url)
        blue, green = team.blue, team.other_host(team.green.agent)
        ends(green.check(["lib/a.py"], require="unclaimed"))  # A host's first may register again.
        mortal.kill()
        restart()
        ends(green.check(["lib/a.py"], require="unclaimed"))
        proxy.calls.clear()
        ends(green.check(["lib/a.py"], require="unclaimed"))
        assert any(call.startswith(LISTING) for call in proxy.calls) != registers

        proxy.inject(RESERVE, crash_when(mortal, team.live))
        ends(hold(blue, "lib/a.py"), "degraded")
        restart()
        ends(green.check(["lib/a.py"], require="unclaimed"), "conflict")
