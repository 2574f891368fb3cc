import math
import threading
from functools import partial

import pytest

from tests.support.faults import RELEASE, RESERVE, ids, together
from tests.support.proxy import before, drop_request, rate_limit
from tests.support.team import ends, hold

pytestmark = pytest.mark.other_servers


def beaten(team, proxy, rival="lib/a.py", **options):
    """Blue's reserve, with a plain client's slipped in between its look and its write."""
    blue, green = team.blue, team.green
    proxy.inject(RESERVE, before(lambda: team.plain_reserve(green, rival)))
    return ends(hold(blue, "lib/**", "notes.txt", **options), "conflict", "beaten")


def test_racers_on_one_host_write_one_row(team):
    clients = [team.blue, team.green, team.red]
    receipts = together(*(partial(hold, client, "lib/a.py") for client in clients))
    assert sorted(receipt.outcome for receipt in receipts) == ["conflict", "conflict", "ok"]
    assert team.live() == [(r.agent, "lib/a.py") for r in receipts if r.outcome == "ok"]


@pytest.mark.parametrize("theirs", ["lib/a.py", "lib/**"])
def test_simultaneous_requests_from_two_hosts_have_one_winner(proxied, proxy, theirs):
    blue, green = proxied.blue, proxied.other_host(proxied.green.agent)
    for _ in range(2):  # The second round starts from a remembered listing.
        proxy.inject(RESERVE, before(threading.Barrier(2, timeout=30).wait), times=2)
        racers = together(partial(hold, blue, "lib/a.py"), partial(hold, green, theirs))
        winner, loser = sorted(racers, key=lambda receipt: receipt.made or (math.inf,))
        ends(winner)
        assert ends(loser, "conflict", "beaten").conflicts[0].reservation.id in winner.made
        assert proxied.live()[0][0] == winner.agent
        for client, receipt in zip((blue, green), racers, strict=True):
            assert client.check(["lib/a.py"]).outcome == receipt.outcome
        for client, receipt in zip((blue, green), racers, strict=True):
            if receipt.made:  # A server may have withheld the loser's path.
                ends(client.release(receipt.made))


def test_beaten_rows_stay_and_only_keep_others_off(proxied, proxy):
    receipt, blue = beaten(proxied, proxy), proxied.blue
    lost_row, good_row = receipt.made
    assert ids(receipt.left) == [lost_row, good_row]
    assert len(proxied.live()) == 3
    ends(proxied.green.check(["lib/a.py"]))
    ends(proxied.red.check(["lib/b.py"], require="unclaimed"), "conflict")
    ends(hold(proxied.red, "lib/b.py"), "conflict", "overlap")
    ends(blue.check(["lib/b.py"]), "not_held", "beaten")
    ends(hold(blue, "lib/**"), "conflict", "overlap")
    ends(blue.renew([lost_row], extend=60), "conflict", "beaten")
    ends(blue.renew([good_row], extend=60))
    standing = ends(blue.status())
    assert (ids(standing.reservations), ids(standing.left)) == ([good_row], [lost_row, good_row])
    assert [(c.path, c.reservation.agent) for c in standing.conflicts] == [
        ("lib/**", "GreenCastle")
    ]


def test_withdrawing_takes_back_only_the_rows_of_that_call(faulty):
    proxied, proxy = faulty
    earlier = ends(hold(proxied.blue, "notes.txt")).made
    receipt = beaten(proxied, proxy, withdraw_if_beaten=True)
    assert [row.path for row in receipt.released] == ["lib/**"]
    assert ids(receipt.left) == list(earlier)
    assert proxied.live() == [("BlueLake", "notes.txt"), ("GreenCastle", "lib/a.py")]


@pytest.mark.parametrize("fault", [drop_request, rate_limit(3600)], ids=["lost", "refused"])
def test_a_failed_withdrawal_still_reports_the_race_and_the_rows(faulty, fault):
    proxied, proxy = faulty
    proxy.inject(RELEASE, fault)
    receipt = beaten(proxied, proxy, withdraw_if_beaten=True)
    assert (receipt.released, ids(receipt.left)) == ((), list(receipt.made))
    assert len(proxied.live()) == 3
