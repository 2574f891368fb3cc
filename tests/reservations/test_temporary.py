"""Work gives back only what was taken for work alone."""

import pytest

from agent_mail_adapter import OutcomeError
from agent_mail_adapter.models.request import MAX_PATHS
from tests.support.team import ends, hold

HELD = [("BlueLake", "new.py")]


def work(client, ttl="10m"):
    return client.holding(["new.py"], ttl=ttl, exclusive=True, reason="bd-1")


@pytest.mark.parametrize(
    "ask",
    [
        lambda team, lease: hold(team.blue, "new.py", ttl="2h"),
        lambda team, lease: hold(team.blue, "new.py", ttl="5m"),
        lambda team, lease: team.blue.renew([lease.id], extend="2h"),
        lambda team, lease: hold(team.other_host("BlueLake"), "new.py", ttl="2h"),
    ],
    ids=["longer", "shorter", "renewed", "from another host"],
)
def test_a_lease_that_the_agent_asked_for_meanwhile_stays(one_team, ask):
    with work(one_team.blue) as held:
        ends(ask(one_team, held.reservations[0]))
    assert (held.receipt.released, one_team.live()) == ((), HELD)
    with work(one_team.blue):
        pass
    assert one_team.live() == HELD


@pytest.mark.parametrize("first_ends_first", [True, False])
def test_the_last_of_two_runs_gives_the_lease_back(team, first_ends_first):
    blocks = [work(team.blue), work(team.blue, ttl="30m")]
    holdings = [block.__enter__() for block in blocks]
    early, late = (0, 1) if first_ends_first else (1, 0)
    blocks[early].__exit__(None, None, None)
    assert team.live() == HELD
    blocks[late].__exit__(None, None, None)
    assert team.live() == []
    assert [row.path for row in holdings[late].receipt.released] == ["new.py"]


def test_work_that_was_refused_keeps_nothing_from_being_given_back(one_team):
    blue = one_team.blue
    shared = blue.holding(["new.py"], ttl="10m", exclusive=False, reason="bd-2")
    with work(blue), pytest.raises(OutcomeError, match="as exclusive"), shared:
        pytest.fail("the block ran")
    assert one_team.live() == []


def test_work_on_more_than_half_the_most_paths_is_given_back(one_team):
    paths = [f"lib/{number}.py" for number in range(MAX_PATHS // 2 + 1)]
    with one_team.blue.holding(paths, ttl="10m", exclusive=True, reason="bd-1") as held:
        pass
    assert (len(held.receipt.released), one_team.live()) == (len(paths), [])
