import pytest

from tests.admin.support import ama_admin, with_operator
from tests.support.servers import KINDS
from tests.support.team import ends, hold

NOTE = "Hung for ten minutes"


@pytest.mark.parametrize("kind", KINDS)
def test_an_active_holder_is_evicted_at_once_and_finds_the_note(shared_servers, tmp_path, kind):
    team = with_operator(shared_servers(kind), tmp_path)
    first, second = ends(hold(team.blue, "src/a.py", "docs/**")).reservations
    terms = {"holder": "bluelake", "ids": [first.id], "note": NOTE}
    ends(team.admin.evict(grant=None, **terms), "refused", "no_grant")
    evicted = ends(team.admin.evict(grant=team.admin.token("evict", **terms), **terms))
    assert [each.id for each in evicted.released] == [first.id]
    assert [each.id for each in evicted.reservations] == [second.id]
    assert team.live() == [("BlueLake", second.path)]
    ends(hold(team.green, first.path))

    told = ends(team.blue.inbox())
    assert [(each.id, each.note) for each in told.lost] == [(first.id, NOTE)]
    assert NOTE in told.summary
    assert "idle sweep" not in told.summary
    assert not ends(team.blue.inbox()).lost
    assert NOTE in ends(team.blue.renew([first.id], extend="5m"), "not_held").summary
    assert not ends(team.admin.do("evict", **terms), "ok", "already_released").released


def test_an_eviction_is_on_the_operators_record_and_takes_only_the_holders(keyed):
    [blue], [green] = (
        ends(hold(each, each.agent)).reservations for each in (keyed.blue, keyed.green)
    )
    both = {"holder": "BlueLake", "ids": [blue.id, green.id], "note": NOTE}
    ends(keyed.admin.grant("evict", by="operator", **both), "refused", "other_holder")
    token = keyed.admin.token("evict", **both | {"ids": [blue.id]})
    options = ("--holder", "BlueLake", "--id", blue.id, "--note", NOTE, "--grant", token)
    evicted = ends(ama_admin(keyed, "evict", *options, env={"AGENT_NAME": "BlueLake"}))
    assert evicted.agent is None
    assert "Granted by operator with the operator key." in evicted.observed
    assert keyed.live() == [("GreenCastle", "GreenCastle")]
