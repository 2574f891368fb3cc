"""Claims on the server, as the real hook shows them."""

from tests.support.running import eventually
from tests.support.team import ends, hold


def test_a_scripts_claim_is_shown_to_another_host_until_the_turn_ends(team, blue):
    far = team.other_host("RedStone")
    ends(far.register(program="pytest", model="none"))
    blue.do("""python3 -c 'open("new.txt", "w").write("A line.")'""")
    eventually(lambda: team.live() == [("BlueLake", "new.txt")])
    assert ends(hold(far, "new.txt"), "conflict").conflicts[0].reservation.claim
    blue.stop()
    eventually(lambda: team.live() == [])
    ends(hold(far, "new.txt"))
