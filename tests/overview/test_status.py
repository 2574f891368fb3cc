import pytest

from tests.support.faults import RELEASE, ids
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.other_servers


def pairs(pending):
    return [(pair.message, pair.recipient) for pair in pending]


def test_one_call_gives_all_that_an_agent_needs_after_a_restart(team):
    blue, green, red = team.blue, team.green, team.red
    kept, released, taken, expired = ends(hold(blue, *(f"lib/{n}.py" for n in "abcd"))).made
    [theirs] = ends(hold(green, "lib/e.py")).made
    ends(blue.release([released]))
    overdue = "UPDATE file_reservations SET expires_ts = datetime('now', '-1 minute') WHERE id = ?"
    team.server.execute(overdue, expired)
    team.plain(RELEASE, agent_name=blue.agent, file_reservation_ids=[taken])
    asked = ends(say(blue, green.agent, cc=[red.agent], ack_required=True)).message.id
    owed = team.plain_send(green, blue.agent, ack_required=True, importance="urgent")
    aside = team.plain_send(green, red.agent, ack_required=True)
    ends(green.ack(thread="bd-1", message=asked))
    ends(red.reply(thread="bd-1", message=asked, to=[blue.agent], body="Not an acknowledgement."))

    mine = ends(team.ama("BlueLake", "status", "--full"))
    assert ids(mine.reservations) == [kept]
    assert 500 < mine.reservations[0].ttl_seconds <= 600
    assert (ids(mine.released), ids(mine.lost)) == ([released], [taken, expired])
    assert (pairs(mine.owed), pairs(mine.pending)) == ([(owed, "BlueLake")], [(asked, "RedStone")])
    assert ids(mine.messages) == [owed]

    whole = ends(team.client().status())
    assert ids(whole.reservations) == [kept, theirs]
    assert sorted(pairs(whole.pending)) == [
        (asked, "RedStone"),
        (owed, "BlueLake"),
        (aside, "RedStone"),
    ]
    assert len(whole.agents) == 3


def test_a_lease_that_another_clients_call_swept_is_lost(team):
    made = ends(hold(team.blue, "lib/a.py")).made
    team.idle(team.blue, 40)
    team.sweep()
    standing = ends(team.blue.status())
    assert (standing.reservations, ids(standing.lost), team.live()) == ((), list(made), [])


def test_status_is_brief_by_default(one_team):
    blue = one_team.blue
    made = ends(hold(blue, *(f"lib/{n}.py" for n in range(9)))).made
    ends(blue.release(made[:2]))
    one_team.plain(RELEASE, agent_name=blue.agent)
    brief, full = ends(blue.status()), ends(blue.status(full=True))
    assert (ids(full.released), ids(full.lost)) == (list(made[:2]), list(made[2:]))
    assert "released" not in brief.model_fields_set
    assert "7 lost (the newest 5 shown)" in brief.summary
    assert ids(blue.status().lost) == list(made[-5:])
