from tests.support.team import ends, hold
from tests.support.waiters import Waiters


def test_a_release_by_reason_wakes_a_waiter(team):
    ends(hold(team.blue, "src/a.py", reason="bd-7"))
    with Waiters(team) as waiters:
        waiter = waiters.reserve(team.green, "src/**")
        ends(team.blue.release(reasons=["bd-7"]))
        ends(waiter.result(30))
    assert team.live() == [("GreenCastle", "src/**")]
