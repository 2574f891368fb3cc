"""A lease lasts as long as its receipt said, or its holder is told."""

from contextlib import suppress

import pytest

from tests.support.faults import ids
from tests.support.servers import ToolError, make_repo
from tests.support.team import ends, hold, say

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]

SWEEPING = {
    "reservations": lambda team: team.client().reservations(),
    "status": lambda team: team.client().status(),
    "its own status": lambda team: team.blue.status(),
    "its own send": lambda team: say(team.blue, "BlueLake"),
    "send": lambda team: say(team.green, "BlueLake"),
    "reserve": lambda team: hold(team.green, "other.py"),
    "release": lambda team: team.green.release([10**9]),
    "wait": lambda team: team.green.wait_free(["new.py"], for_=0.1),
    "contact": lambda team: team.green.contact_request("BlueLake", reason="r", ttl="1d"),
}


def test_no_call_through_this_host_sweeps_a_promised_lease(team):
    blue, _ = team.blue, team.green
    ends(hold(blue, "new.py", ttl="2h"))
    [profile] = team.rows("agents", "name = 'BlueLake'")
    for name, call in SWEEPING.items():
        team.idle(blue, 31)
        earlier = "UPDATE messages SET created_ts = datetime('now', '-1 hour') WHERE sender_id = ?"
        team.server.execute(earlier, profile["id"])
        call(team)
        assert team.live()[:1] == [("BlueLake", "new.py")], name
    [after] = team.rows("agents", "name = 'BlueLake'")
    assert after | {"last_active_ts": None} == profile | {"last_active_ts": None}


def test_mail_from_another_project_does_not_sweep_it(one_team):
    team = one_team
    ends(hold(team.blue, "new.py", ttl="2h"))
    red = team.client("RedStone", project=make_repo(team.folder / "billing"))
    ends(red.bind(**team.binding))
    ends(red.register(program="pytest", model="none"))
    team.idle(team.blue, 31)
    ends(red.contact_request(f"BlueLake@{team.key}", reason="r", ttl="1d"))
    ends(team.blue.contact_respond(f"RedStone@{red.project}", accept=True, ttl="1d"))
    team.idle(team.blue, 31)
    ends(say(red, f"BlueLake@{team.key}"))
    assert team.live() == [("BlueLake", "new.py")]


@pytest.mark.parametrize(
    "call",
    [
        lambda blue: blue.inbox(),
        lambda blue: say(blue, "BlueLake"),
        lambda blue: blue.check(["other.py"], require="unclaimed"),
    ],
    ids=["inbox", "send", "check"],
)
@pytest.mark.parametrize("seen_by_another", [False, True])
def test_a_holder_is_told_once_of_a_sweep_that_another_client_caused(
    one_team, call, seen_by_another
):
    team = one_team
    made = ends(hold(team.blue, "new.py", ttl="2h")).made
    team.idle(team.blue, 31)
    team.sweep()
    if seen_by_another:
        ends(team.green.reservations())
    told = ends(call(team.blue))
    assert ids(told.lost) == list(made) and "has lost new.py" in told.summary
    assert ends(call(team.blue)).lost == ()
    assert ids(ends(team.blue.status()).lost) == list(made)


@pytest.mark.parametrize("is_back", [False, True])
def test_a_sweep_that_git_could_not_record_shows(one_team, is_back):
    team, lock = one_team, one_team.server.storage_root / ".git" / "index.lock"
    blue, green = team.blue, team.green
    ends(hold(blue, "first.py", "second.py"))
    ends(blue.check(["second.py"]))
    team.idle(blue, 31)
    lock.touch()
    try:
        with suppress(ToolError):
            team.sweep()
    finally:
        lock.unlink(missing_ok=True)
    assert team.live() == []
    if is_back:
        team.plain("register_agent", name="BlueLake", program="pytest", model="none")
    ends(blue.check(["second.py"]), "not_held")
    ends(hold(green, "second.py"))


def test_a_wait_keeps_the_waiters_lease_from_other_clients_sweeps(one_team):
    team = one_team
    ends(say(team.green, team.red.agent, ack_required=True))
    ends(hold(team.blue, "new.py", ttl="2h"))
    team.idle(team.blue, 31)
    ends(team.blue.wait_ack(thread="bd-1", for_=0.1), "ack_pending")
    team.sweep()
    assert team.live() == [("BlueLake", "new.py")]


def test_a_kept_holder_can_be_force_released_and_is_told(one_team):
    team = one_team
    [lease] = ends(hold(team.blue, "new.py", ttl="2h")).made
    ends(hold(team.blue, "other.py", ttl="2h"))
    team.idle(team.blue, 31)
    ends(team.green.force_release(lease, holder="BlueLake", note="silent"))
    assert team.live() == [("BlueLake", "other.py")]
    assert ids(ends(team.blue.inbox()).lost) == [lease]
