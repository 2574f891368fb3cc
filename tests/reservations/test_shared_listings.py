"""Callers that need a listing at once share one, and a release does without."""

import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.hooks.firing import edit, fire
from tests.support.faults import LISTING, RELEASE, ids, together, until
from tests.support.proxy import after, hang_before
from tests.support.team import AMA, ends, hold


def listings(proxy):
    return sum(name.startswith(LISTING) for name in proxy.calls)


def waiters(team):
    return len(list(team.home.glob("lock-*/*.ticket")))


def free(client, path):
    return client.check([path], require="unclaimed")


@contextmanager
def listing_under_way(team, proxy):
    """The server has answered a listing, and its reply is kept back until the block ends."""
    answered, go = threading.Event(), threading.Event()
    proxy.calls.clear()
    proxy.inject(LISTING, after(lambda: (answered.set(), go.wait(60))))
    with ThreadPoolExecutor(12) as pool:
        pool.submit(free, team.blue, "lib/other.py")
        try:
            assert answered.wait(60)
            yield pool
        finally:
            go.set()


def test_ten_hooks_at_once_make_one_listing(faulty):
    team, proxy = faulty
    team.plain_reserve(team.green, *(f"lib/{n}/*.py" for n in range(5)))
    proxy.calls.clear()
    hooks = (partial(fire, team, edit("claude", team.repo, f"free{n}.py")) for n in range(10))
    assert together(*hooks) == [None] * 10
    assert listings(proxy) == 1


def test_waiters_see_what_finished_while_the_listing_was_under_way(proxied, proxy):
    team = proxied
    assert team.blue and team.green
    with listing_under_way(team, proxy) as pool:
        team.plain_reserve(team.green, "lib/x.py")
        checks = [pool.submit(free, team.blue, "lib/x.py") for _ in range(5)]
        until(lambda: waiters(team) == 5)
    assert [check.result().outcome for check in checks] == ["conflict"] * 5
    assert listings(proxy) == 2


def test_a_lister_that_hangs_or_is_killed_holds_nobody_up_for_good(faulty):
    team, proxy = faulty
    team.plain_reserve(team.green, "lib/x.py")
    proxy.calls.clear()
    proxy.inject(LISTING, hang_before)
    command = [*AMA, "reservations", "--timeout", "10m"]
    with subprocess.Popen(command, env=os.environ | team.environment()) as lister:
        try:
            until(lambda: listings(proxy) == 1)
            ends(free(team.client("BlueLake", timeout=4), "lib/x.py"), "conflict")
        finally:
            lister.kill()
    team.plain_reserve(team.green, "lib/y.py")
    ends(free(team.blue, "lib/y.py"), "conflict")


def test_a_release_makes_no_listing_and_says_what_it_did_not_see(proxied, proxy):
    team = proxied
    first, second, third = ends(hold(team.blue, "a.py", "b.py", "c.py")).made
    team.plain_reserve(team.green, "lib/**")
    proxy.calls.clear()
    receipt = ends(team.blue.release([first, second]), code=None)
    assert (ids(receipt.released), ids(receipt.left)) == ([first, second], [third])
    assert "left" in receipt.not_observed[0]
    assert listings(proxy) == 0
    ends(team.blue.status())
    proxy.calls.clear()
    proxy.inject(RELEASE, after(lambda: team.plain_reserve(team.green, "docs/**")))
    assert ends(team.blue.release([third])).not_observed
    assert (listings(proxy), team.live()) == (
        0,
        [("GreenCastle", p) for p in ("lib/**", "docs/**")],
    )
    ends(free(team.blue, "docs/guide.md"), "conflict")


def test_a_release_without_a_listing_does_not_claim_what_had_ended(faulty):
    team, _ = faulty
    [held] = ends(hold(team.blue, "a.py")).made
    team.plain(RELEASE, agent_name="BlueLake")
    assert ends(team.blue.release([held]), code="already_released").released == ()
