import pytest

from tests.reservations.test_wait import between_looks
from tests.support.team import Team, ends, hold

pytestmark = pytest.mark.slow


def test_a_path_that_the_server_withholds_is_not_asked_for_again_and_again(scripted, tmp_path):
    team = Team(scripted({"conflicts_withheld"}), tmp_path)
    held = ends(hold(team.blue, "package.json"))
    rows = []

    def count():
        rows.append(len(team.rows("file_reservations")))

    with between_looks(count, count, lambda: team.blue.release(held.made)):
        ends(hold(team.green, "web/package.json", "b", wait="1h"))
    assert rows[0] == rows[1]
    assert sorted(team.live()) == [("GreenCastle", "b"), ("GreenCastle", "web/package.json")]
