"""Claims, as reserving, checking, waiting and the listings meet them."""

import pytest

from agent_mail_adapter.backends.protocol import CLAIM_REASON
from agent_mail_adapter.reservations import shown_claims
from agent_mail_adapter.reservations.check import check_files
from tests.reservations.test_queue import context_of
from tests.support.servers import git
from tests.support.team import ends, hold
from tests.support.waiters import HOUR, Waiters
from tests.support.workers import Worker

FILE, OTHER = "src/a.py", "docs/guide.md"


def is_free(client, path=FILE):
    return client.check([path], require="unclaimed")


def claims_in(rows):
    return [(row.agent, row.path) for row in rows if row.claim]


def test_a_claim_stops_checks_in_its_checkout_and_reserving_in_all(one_team):
    team, side = one_team, one_team.folder / "side"
    git(team.repo, "worktree", "add", "--quiet", str(side))
    blue, green = Worker(team.blue).write(FILE, "src/[id].py"), team.green
    beside = team.client(green.agent, project=side)
    [met] = ends(is_free(green), "conflict", "overlap").conflicts
    assert (met.reservation.agent, met.reservation.claim) == ("BlueLake", True)
    assert len(ends(is_free(green, "src/**"), "conflict").conflicts) == 2
    ends(is_free(green, "src/i.py"))
    ends(is_free(beside))
    ends(is_free(team.blue))
    for client in (green, beside):
        ends(hold(client, "src/**"), "conflict", "overlap")
        ends(hold(client, FILE, exclusive=False), "conflict", "overlap")
        ends(client.wait_free([FILE], for_=0.01), "conflict", "overlap")
    assert team.live() == []
    blue.end_turn()
    ends(is_free(green))
    assert "claim" not in ends(hold(beside, FILE)).to_json().replace(str(team.folder), "")


@pytest.mark.parametrize("ignores_case", [True, False])
def test_another_letter_case_meets_a_claim_where_git_ignores_case(one_team, ignores_case):
    git(one_team.repo, "config", "core.ignorecase", str(ignores_case))
    Worker(one_team.blue).write(FILE)
    with context_of(one_team.green) as context:
        assert bool(check_files(context, ["SRC/A.py"], "unclaimed").clashes) == ignores_case


def test_a_claim_stops_neither_kin_nor_the_holder_of_the_file(one_team):
    team = one_team
    ends(hold(team.green, OTHER))
    parent = Worker(team.blue).write(FILE, OTHER)
    ends(team.green.check([OTHER]))
    ends(hold(team.green, OTHER), "ok", "already_held")
    ends(team.green.wait_free([OTHER], for_=0.01))
    Worker(team.red, parent=parent).write("README.md")
    ends(hold(team.red, FILE))
    ends(hold(team.blue, "README.md"))


def test_listings_mark_claims_and_nothing_releases_one(one_team):
    team, blue = one_team, one_team.blue
    Worker(blue).write(FILE)
    held = ends(hold(blue, OTHER))
    for listing in (team.green.reservations(), team.client().status(), blue.status()):
        assert [row.claim for row in ends(listing).reservations] == [None, True]
        assert "1 claim" in listing.summary
    assert ends(team.green.status()).reservations == ()
    ids = [row.id for row in listing.reservations]
    ends(blue.release(ids), "refused", "is_a_claim")
    ends(blue.renew(ids, extend="5m"), "refused", "is_a_claim")
    ends(team.green.force_release(ids[1], holder=blue.agent, note="Mine"), "refused", "is_a_claim")
    assert ends(blue.release(held.made)).left == ()
    git(team.repo, "commit", "--quiet", "--all", "--message=Done")
    after = ends(blue.status())
    assert (after.reservations, after.lost) == ((), ())


@pytest.mark.parametrize("ending", ["end_turn", "end", "commit"])
def test_a_waiter_is_heard_of_and_goes_when_the_claim_ends(one_team, ending):
    team = one_team
    blue = Worker(team.blue).write(FILE)
    with Waiters(team) as waiters:
        waiter = waiters.reserve(team.green, "src/**")
        told = ends(team.blue.inbox())
        assert f"GreenCastle waits for your claim on {FILE}" in told.summary
        assert "release" not in told.summary
        ends(hold(team.red, "src/b.py"), "conflict", "queued_behind")
        ends(
            team.blue.release(ends(hold(team.blue, "src/b.py")).made)
        )  # It must be able to finish.
        if ending == "commit":
            git(team.repo, "commit", "--quiet", "--all", "--message=Done")
        else:
            getattr(blue, ending)()
        ends(waiter.result(30))
    assert team.live() == [("GreenCastle", "src/**")]


def test_the_wait_that_would_close_a_deadlock_suspends_its_claims(one_team):
    team = one_team
    blue, _ = Worker(team.blue).write(FILE), Worker(team.green).write(OTHER)
    with Waiters(team) as waiters:
        first = waiters.start(lambda: team.blue.wait_free([OTHER], for_=HOUR))
        assert "never" not in ends(hold(team.green, FILE), "conflict", "overlap").summary
        ends(is_free(team.blue, OTHER), "conflict")
        second = waiters.start(lambda: team.green.wait_free([FILE], for_=HOUR))
        ends(first.result(30))
        assert not second.done()
        blue.end_turn()
        assert "suspended" in ends(second.result(30)).observed[0]


def test_nobody_is_sent_to_a_holder_that_has_ended(one_team):
    team, green = one_team, one_team.green
    blue, held = Worker(team.blue), ends(hold(team.blue, FILE))
    assert "ask the holder" in is_free(green).summary
    blue.end()
    for refusal in (is_free(green), hold(green, FILE), green.wait_free([FILE], for_=0.01)):
        advice = ends(refusal, "conflict").summary.partition(";")[2]
        assert "BlueLake has ended" in advice
        assert "ask" not in advice
        assert "wait" not in advice
    assert "ask it" not in green.force_release(*held.made, holder="BlueLake", note="Mine").summary


def far_agent(team):
    far = team.other_host("RedStone")
    ends(far.register(program="pytest", model="none"))
    ends(is_free(team.blue))  # As the hook does before an edit.
    return far


def test_claims_are_shown_only_while_another_host_is_active(one_team):
    team = one_team
    blue = Worker(team.blue).write(FILE)
    ends(is_free(team.green, OTHER))
    assert not blue.show_claims()
    far = far_agent(team)
    assert blue.show_claims()
    assert not blue.show_claims()
    [row] = team.rows("file_reservations")
    assert (row["path_pattern"], row["exclusive"], row["reason"]) == (FILE, 0, CLAIM_REASON)
    team.idle(far, 40)
    ends(is_free(team.blue))
    assert blue.show_claims()
    assert (team.live(), blue.show_claims()) == ([], False)


def test_a_shown_claim_is_no_reservation_on_any_host(team):
    blue, far = Worker(team.blue).write(FILE, OTHER), far_agent(team)
    blue.show_claims()
    shown = [("BlueLake", OTHER), ("BlueLake", FILE)]
    assert team.live() == shown
    for client in (far, team.green):
        assert claims_in(ends(client.reservations()).reservations) == shown
    ends(is_free(far))
    ends(team.blue.check([FILE]), "not_held")
    [met] = ends(hold(far, FILE), "conflict", "overlap").conflicts
    assert met.reservation.claim
    ends(team.blue.release([met.reservation.id]), "refused", "is_a_claim")
    own = ends(hold(team.blue, FILE))
    assert ends(team.blue.release(own.made)).left == ()
    ends(hold(team.blue, "b", exclusive=False, reason=CLAIM_REASON), "invalid")

    blue.end_turn()  # Its rows are left behind for now.
    ends(hold(team.green, OTHER))
    assert blue.show_claims()
    assert team.live() == [("GreenCastle", OTHER)]
    ends(hold(far, FILE))
    assert ends(team.blue.status()).lost == ()


def test_shown_claims_are_few_and_are_replaced_before_they_expire(one_team, monkeypatch):
    team = one_team
    monkeypatch.setattr(shown_claims, "MOST_OF_AN_AGENT", 2)
    monkeypatch.setattr(shown_claims, "MOST_IN_ALL", 3)
    blue, green = Worker(team.blue).write("a", "b", "c"), Worker(team.green).write("d", "e")
    far_agent(team)
    blue.show_claims()
    green.show_claims()
    assert team.live() == [("BlueLake", "a"), ("BlueLake", "b"), ("GreenCastle", "d")]
    monkeypatch.setattr(shown_claims, "_LOOK_AGAIN_SECONDS", 0)
    monkeypatch.setattr(shown_claims, "_LEAST_TIME_LEFT", HOUR)
    assert blue.show_claims()
    assert team.live() == [("GreenCastle", "d"), ("BlueLake", "a"), ("BlueLake", "b")]
