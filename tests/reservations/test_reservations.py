"""Reservations, against the server's database. Where its own answer is wrong, that is shown too."""

import pytest

from tests.support import over_am
from tests.support.servers import git
from tests.support.team import ends, hold

pytestmark = pytest.mark.other_servers
team = over_am.team

MISSED_OVERLAPS = [
    ("src/a.py", "src/**"),
    ("src/a.py", "*.py"),
    ("src/a.py", "src"),
    ("src/*.py", "src/**"),
    ("src/a*", "src/*.py"),
    ("src/**", "**/*.py"),
    ("app/[id].tsx", "app/[id].tsx"),
    ("src/a.py", "./src/a.py"),
    ("src/a.py", "src//a.py"),
    ("src/a.py", "docs/../src/a.py"),
    ("src/a.py", ":/src/a.py"),
    ("src/a.py", "PROJECT/src/a.py"),
    ("src/a.py", "src/{a,b}.py"),
    ("./src/{a,b}.py", "src/b.py"),
    ("PROJECT/src/a.py", "src/a.py"),
]


@pytest.mark.not_on("am", why="this is about one real server's own answers")
def test_overlaps_that_the_server_misses_are_conflicts(team):
    missed = 0
    for held, asked in ([p.replace("PROJECT", team.key) for p in pair] for pair in MISSED_OVERLAPS):
        [row] = team.plain_reserve(team.blue, held)["granted"]
        conflict = ends(hold(team.green, asked), "conflict").conflicts[0]
        assert (conflict.reservation.id, conflict.reservation.agent) == (row["id"], "BlueLake")
        assert conflict.witness, (held, asked)
        assert team.live() == [("BlueLake", held)]

        missed += not team.plain_reserve(team.green, asked)["conflicts"]
        for agent in ("BlueLake", "GreenCastle"):
            team.plain("release_file_reservations", agent_name=agent)
    assert missed >= 8


def test_a_conflict_writes_nothing_where_the_server_grants_it(team):
    ends(hold(team.blue, "src/a.py", reason="bd-42"))
    [conflict] = ends(hold(team.green, "docs/guide.md", "src/a.py"), "conflict").conflicts
    assert (conflict.path, conflict.witness) == ("src/a.py", "src/a.py")
    assert conflict.reservation.reason == "bd-42"
    assert team.live() == [("BlueLake", "src/a.py")]

    plain = team.plain_reserve(team.green, "src/a.py")
    assert plain["granted"] and plain["conflicts"]


def test_an_overlap_that_only_the_server_sees_is_none_unless_it_withholds_the_path(team):
    ends(hold(team.blue, "package.json"))
    ends(team.green.check(["web/package.json"], require="unclaimed"))
    receipt = hold(team.green, "web/package.json")
    if "conflicts_withheld" in team.differences:
        [conflict] = ends(receipt, "conflict", "withheld").conflicts
        assert (conflict.reservation.path, conflict.witness) == ("package.json", None)
    else:
        ends(receipt)
        ends(team.green.check(["web/package.json"]))
        assert len(team.live()) == 2


def test_shared_reservations_exclude_only_exclusive_ones(team):
    ends(hold(team.blue, "src/**", exclusive=False))
    ends(hold(team.green, "src/a.py", exclusive=False))
    ends(hold(team.red, "src/a.py"), "conflict")
    ends(team.green.check(["src/a.py"]))
    ends(team.red.check(["src/a.py"], require="unclaimed"))
    ends(hold(team.green, "src/a.py"), "conflict")


def test_reserving_again_makes_no_second_row_and_never_shortens(team):
    [first] = ends(hold(team.blue, "src/a.py", ttl="10m")).reservations
    again = ends(hold(team.blue, "./src/a.py", ttl="2m"), code="already_held")
    assert (again.reservations[0].expires_at, again.made) == (first.expires_at, ())
    [longer] = ends(hold(team.blue, "src/a.py", ttl="1h"), code="extended").reservations
    assert longer.id == first.id and abs(longer.ttl_seconds - 3600) <= 60
    ends(hold(team.blue, "src/a.py", exclusive=False), "refused", "other_exclusivity")
    assert len(team.live()) == 1

    team.plain_reserve(team.blue, "src/a.py")
    assert len(team.live()) == 2


@pytest.mark.parametrize("ttl", [0, -5, 59, 10**9])
@pytest.mark.not_on("am", why="the request is invalid before it reaches a server")
def test_a_ttl_that_the_server_accepts_is_invalid(team, ttl):
    assert ends(hold(team.blue, "a.py", ttl=ttl), "invalid").errors[0].field == "ttl_seconds"
    assert team.rows("file_reservations") == []
    assert team.plain_reserve(team.blue, "a.py", ttl_seconds=ttl)["granted"]


@pytest.mark.not_on("am", why="the request is invalid before it reaches a server")
def test_malformed_patterns_never_reach_the_server(team):
    for pattern in ("!", "a\\", "a**b", "x" * 300, "../out", "/etc/passwd"):
        ends(hold(team.blue, "src/a.py", pattern), "invalid")
    assert team.rows("file_reservations") == []


def test_another_clients_malformed_pattern_is_never_taken_for_free_space(team):
    team.plain_reserve(team.blue, "a**b")
    assert hold(team.green, "a/b").outcome in ("conflict", "degraded")
    assert len(team.live()) == 1


def ends_unless_forgotten(team, receipt, *ending):
    is_forgotten = "ended_rows_deleted" in team.differences
    ends(receipt, *(("refused", "unknown_reservation") if is_forgotten else ending))


@pytest.mark.am_dialects("help", "capabilities")
def test_release_touches_only_the_ids_named(team):
    one, two = ends(hold(team.blue, "a.py", "b.py")).reservations
    ends(team.blue.release([]), "invalid")
    ends(team.blue.renew([], extend="5m"), "invalid")
    released = ends(team.blue.release([one.id]), code=None)
    assert ([r.id for r in released.released], [r.id for r in released.left]) == (
        [one.id],
        [two.id],
    )
    assert ends(team.blue.release([one.id]), code="already_released").released == ()
    ends_unless_forgotten(
        team, team.other_host("BlueLake").release([one.id]), "ok", "already_released"
    )
    ends(team.blue.release([two.id, 10**9]), "refused", "unknown_reservation")
    assert team.live() == [("BlueLake", "b.py")]

    team.plain("release_file_reservations", agent_name="BlueLake", file_reservation_ids=[])
    assert team.live() == []


def test_another_agents_id_is_refused_where_the_server_says_zero(team):
    ids = list(ends(hold(team.blue, "a.py")).made)
    own = ends(hold(team.green, "b.py")).made
    ends(team.green.release([*own, *ids]), "refused", "not_yours")
    ends(team.green.renew(ids, extend="5m"), "refused", "not_yours")
    assert len(team.live()) == 2
    plain = team.plain(
        "release_file_reservations", agent_name="GreenCastle", file_reservation_ids=ids
    )
    assert plain["released"] == 0

    ends(team.blue.release(ids))
    ends_unless_forgotten(team, team.green.release(ids), "refused", "not_yours")


@pytest.mark.am_dialects("help", "capabilities")
def test_renew_adds_exactly_what_was_asked(team):
    one, two = ends(hold(team.blue, "a.py", "b.py")).reservations
    ends(team.blue.renew([one.id], extend=30), "invalid")
    ends(team.blue.renew([one.id], extend="24h"), "refused", "ttl_too_long")
    [renewed] = ends(team.blue.renew([one.id], extend="5m")).reservations
    assert (renewed.expires_at - one.expires_at).total_seconds() == pytest.approx(300)
    listing = ends(team.other_host("BlueLake").reservations()).reservations
    assert [r.expires_at for r in listing] == [renewed.expires_at, two.expires_at]


def test_an_expired_lease_is_not_revived(team):
    [row] = team.plain_reserve(team.blue, "a.py", ttl_seconds=-5)["granted"]
    ends_unless_forgotten(
        team, team.blue.renew([row["id"]], extend="5m"), "not_held", "lease_ended"
    )
    ends(team.blue.check(["a.py"]), "not_held")
    assert team.live() == []


@pytest.mark.not_on("am", why="it has no force-release")
def test_force_release_waits_for_the_holder_to_be_idle(team):
    [lease] = ends(hold(team.blue, "new.py")).reservations
    ends(team.green.force_release(lease.id, holder="RedStone", note="n"), "refused", "other_holder")
    active = team.green.force_release(lease.id, holder="BlueLake", note="silent")
    assert "UTC" in ends(active, "refused", "holder_active").summary
    assert team.live() == [("BlueLake", "new.py")]

    team.idle(team.blue, 31)
    gone = ends(team.green.force_release(lease.id, holder="BlueLake", note="silent"))
    assert [r.id for r in gone.released] == [lease.id]
    assert team.live() == []


def test_an_idle_agents_new_lease_survives_the_next_sweep(team):
    team.idle(team.blue, 31)
    team.idle(team.green, 31)
    team.plain_reserve(team.green, "plain.py")
    granted = ends(hold(team.blue, "new.py", ttl="2h"))
    assert (granted.idle_sweep_at - granted.finished_at).total_seconds() == pytest.approx(
        1800, abs=30
    )
    ends(team.other_host("BlueLake").reservations())
    assert team.live() == [("BlueLake", "new.py")]


def test_an_idle_holder_that_was_promised_nothing_here_stops_being_in_the_way(team):
    ends(hold(team.other_host(team.blue.agent), "new.py"))
    ends(team.green.check(["new.py"], require="unclaimed"), "conflict")
    team.idle(team.blue, 31)
    ends(team.green.check(["new.py"], require="unclaimed"))
    ends(team.blue.check(["new.py"]), "not_held")


def test_an_idle_holder_keeps_its_lease_and_does_not_look_alive(team):
    blue, green = team.blue, team.green
    ends(hold(blue, "new.py", ttl="2h"))
    team.idle(blue, 31)
    ends(hold(green, "new.py"), "conflict")
    assert team.live() == [("BlueLake", "new.py")]
    receipt = ends(green.agents())
    idle = {agent.name: receipt.finished_at - agent.last_active_at for agent in receipt.agents}
    assert idle["GreenCastle"].seconds < 600 < 1850 < idle["BlueLake"].seconds

    assert ends(blue.check(["new.py"])).lost == ()
    receipt = ends(green.agents())
    assert all((receipt.finished_at - each.last_active_at).seconds < 600 for each in receipt.agents)


def test_check_wants_each_path_wholly_inside_the_callers_leases(team):
    ends(hold(team.blue, "src/auth/**", "docs/guide.md"))
    ends(hold(team.green, "src/a.py"))
    held = ends(team.blue.check(["src/auth/login.py", "src/auth/*.py"]))
    assert [lease.path for lease in held.reservations] == ["src/auth/**"]
    ends(team.blue.check(["docs"]), "not_held")
    ends(team.blue.check(["docs"], require="unclaimed"))
    ends(team.blue.check(["free.py", "src/a.py"]), "conflict")
    ends(team.client().check(["docs/guide.md"], require="unclaimed"), "conflict")


def test_the_lowest_id_wins_and_the_loser_only_keeps_others_off(team):
    [winner] = ends(hold(team.blue, "src/a.py")).reservations
    team.plain_reserve(team.green, "src/**")
    ends(team.blue.check(["src/a.py"]))
    ends(hold(team.blue, "src/a.py"), code="already_held")
    ends(team.green.check(["src/a.py"]), "conflict")
    ends(team.green.check(["src/b.py"]), "not_held", "beaten")
    assert [r.path for r in ends(hold(team.green, "src/**"), "conflict").left] == ["src/**"]
    ends(team.green.check(["src/b.py"], require="unclaimed"))
    ends(team.red.check(["src/b.py"], require="unclaimed"), "conflict")
    ends(hold(team.red, "src/b.py"), "conflict")

    ends(team.blue.release([winner.id]))
    ends(team.green.check(["src/a.py"]))


def test_staged_files_are_checked_at_both_ends_of_a_move(team):
    ends(hold(team.blue, "docs/guide.md", "odd/**"))
    ends(team.green.check(staged=True))
    git(team.repo, "mv", "docs/guide.md", "manual.md")
    (team.repo / "odd").mkdir()
    (team.repo / "odd" / "a*b\n{é}.txt").touch()
    git(team.repo, "add", "odd")
    conflicts = ends(team.green.check(staged=True), "conflict").conflicts
    assert [c.path for c in conflicts] == ["docs/guide.md", "odd/a*b\n{é}.txt"]
    ends(team.blue.check(staged=True))


def test_letter_case_follows_the_repository_and_unicode_forms_are_equal(team):
    ends(hold(team.blue, "src/Caf\u00e9.py"))
    ends(hold(team.green, "src/Cafe\u0301.py"), "conflict")
    ends(team.green.check(["SRC/caf\u00e9.py"], require="unclaimed"))
    git(team.repo, "config", "core.ignorecase", "true")
    ends(team.green.check(["SRC/caf\u00e9.py"], require="unclaimed"), "conflict")


def test_a_symlink_does_not_lead_around_a_lease(one_team):
    team = one_team
    (team.repo / "CLAUDE.md").symlink_to("README.md")
    (team.repo / "lnk").symlink_to("src/auth")
    ends(hold(team.blue, "README.md", "src/auth/login.py"))
    for path in ("CLAUDE.md", "lnk/login.py", "lnk/**"):
        ends(hold(team.green, path), "conflict")
        ends(team.green.check([path], require="unclaimed"), "conflict")
    assert len(team.live()) == 2


def test_a_mistyped_name_is_not_simply_told_to_register(one_team):
    assert one_team.blue
    typo = ends(hold(one_team.client("BlueLak"), "a.py"), "refused", "not_registered")
    assert "unless you meant BlueLake" in typo.summary
    new = ends(hold(one_team.client("RedStone"), "a.py"), "refused", "not_registered")
    assert "unless" not in new.summary
