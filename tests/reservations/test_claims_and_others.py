"""Claims on edit, as waiters and releases by reason meet them."""

from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import operations
from tests.reservations.test_queue import visit_by
from tests.serve.support import seen
from tests.support.team import ends, hold


def claim(client, path):
    with visit_by(client) as visit:
        ends(operations.claim(visit, [path], 600, "run"))


def test_a_waiter_frees_only_the_claims_of_a_killed_session(one_team):
    team, blue, green = one_team, one_team.blue, one_team.green
    ends(hold(blue, "kept"))
    claim(blue, "a")
    ends(hold(green, "a", wait=0.01), "conflict", "overlap")
    seen(team, "codex:killed")
    with visit_by(green) as visit:
        sessions.change(visit, "codex:killed", process=None, name=blue.agent)
    ends(hold(green, "a", wait=20))
    claim(blue, "b")
    ends(green.wait_free(["b"], for_=20))
    assert team.live() == [("BlueLake", "kept"), ("GreenCastle", "a")]


def test_a_claim_that_was_then_reserved_is_released_by_that_reason(one_team):
    blue = one_team.blue
    claim(blue, "a")
    ends(hold(blue, "a", "b", reason="bd-7"))
    assert [each.path for each in ends(blue.release(reasons=["BD-7"])).released] == ["a", "b"]
    assert one_team.live() == []
