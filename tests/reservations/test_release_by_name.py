from tests.support.team import ends, hold


def released(receipt):
    return sorted(each.path for each in ends(receipt).released)


def test_release_by_path_or_reason_takes_only_the_callers_and_nothing_wider(one_team):
    team, blue = one_team, one_team.blue
    ends(hold(blue, "lib/a.py", "lib/b/**", "app/[id].tsx", reason="bd-4"))
    ends(hold(blue, "new/**", reason="Café  work"))
    ends(hold(blue, "other.py", reason="bd-42"))
    ends(hold(team.green, "lib/theirs.py", reason="bd-4"))
    before = team.live()
    ends(blue.release(), "invalid")
    ends(blue.release(paths=["other.py", "new/x.py"]), "refused", "wider_reservation")
    ends(blue.release(paths=["lib/theirs.py"]), "refused", "unknown_reservation")
    ends(blue.release(reasons=["bd-4", "bd-5"]), "refused", "unknown_reservation")
    assert team.live() == before

    assert released(blue.release(paths=["./lib/**"])) == ["lib/a.py", "lib/b/**"]
    assert not ends(blue.release(paths=["lib/a.py"]), code="already_released").released
    assert len(released(blue.release(reasons=["BD-4", "cafe\u0301 work"]))) == 2
    assert team.live() == [("BlueLake", "other.py"), ("GreenCastle", "lib/theirs.py")]
