import json

import pytest

from agent_mail_adapter.engine import write_log
from tests.support.faults import (
    ACK,
    LISTING,
    REGISTER,
    RELEASE,
    RENEW,
    RESERVE,
    SEND,
    as_error,
    expiry,
    ids,
    postpone,
)
from tests.support.proxy import after, drop_reply, drop_request, rewrite
from tests.support.servers import git
from tests.support.team import ends, hold, say

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]


def then_blind(proxy, fault, read):
    """The fault, after which the look that would settle it fails too."""

    def both(exchange):
        proxy.inject(read, drop_request)
        fault(exchange)

    return both


def test_a_timed_out_send_that_lands_later_is_reported_and_not_repeated(proxied, proxy):
    blue, to = proxied.blue, proxied.green.agent
    land = postpone(proxy, SEND, close=False)
    first = ends(say(proxied.client("BlueLake", timeout=1), to), "degraded")
    again = ends(say(blue, to), "degraded", "write_unknown")
    assert first.unresolved == again.unresolved == ends(blue.status()).unresolved != ()
    land()
    assert ends(blue.status()).unresolved == ()
    found = ends(say(blue, to), code="already_sent")
    assert [row["id"] for row in proxied.messages()] == [found.message.id]
    assert proxy.calls.count(SEND) == 1


@pytest.mark.parametrize("fault", [drop_reply, rewrite(as_error)], ids=["lost", "error"])
def test_a_send_that_failed_after_storing_is_found(faulty, fault):
    team, proxy = faulty
    proxy.inject(SEND, fault)
    ends(say(team.blue, "GreenCastle"))
    proxy.inject(SEND, then_blind(proxy, fault, "thread/"))
    ends(say(team.blue, "GreenCastle"), "degraded")
    found = ends(say(team.blue, "GreenCastle"), code="already_sent")
    assert [row["id"] for row in team.messages()][1:] == [found.message.id]
    ends(say(team.blue, "GreenCastle"), code=None)  # Once reported, the same text is a new message.
    assert len(team.messages()) == 3


def test_a_failure_before_the_request_leaves_no_unknown_send(faulty):
    team, proxy = faulty
    proxy.inject("tools/list", drop_request)
    assert say(team.blue, "GreenCastle").unresolved == ()
    ends(say(team.blue, "GreenCastle"), code=None)


def test_an_unknown_send_never_lapses_but_can_be_abandoned(faulty, monkeypatch):
    team, proxy = faulty
    monkeypatch.setattr(write_log, "SETTLE_SECONDS", 0)
    proxy.inject(SEND, drop_request)
    ends(say(team.blue, "GreenCastle", key="k"), "degraded")
    [write] = ends(team.client().status()).unresolved
    ends(say(team.blue, "GreenCastle", key="k"), "degraded", "write_unknown")
    ends(say(team.blue, "GreenCastle", key="k", body="Other"), "refused", "key_reused")
    for other in (team.green, team.client()):
        refusal = ends(other.abandon(write=write.id), "refused", "nothing_to_abandon")
        assert "BlueLake" in refusal.summary
    ends(team.ama("BlueLake", "abandon", "--key", "k"), code=None)
    ends(say(team.blue, "GreenCastle", key="k"), code=None)
    assert len(team.messages()) == 1


def test_abandoning_a_send_that_has_landed_reports_it(faulty):
    team, proxy = faulty
    land = postpone(proxy, SEND)
    [write] = ends(say(team.blue, "GreenCastle"), "degraded").unresolved
    land()
    ends(team.blue.abandon(write=write.id), code="already_sent")
    ends(say(team.blue, "GreenCastle"), code="already_sent")
    assert len(team.messages()) == 1


def test_a_new_key_does_not_take_the_message_of_an_unanswered_one(faulty):
    team, proxy = faulty
    land = postpone(proxy, SEND)
    ends(say(team.blue, "GreenCastle", key="first"), "degraded")
    land()
    second = ends(say(team.blue, "GreenCastle", key="second"), code=None)
    first = ends(say(team.blue, "GreenCastle", key="first"), code="already_sent")
    assert [row["id"] for row in team.messages()] == [first.message.id, second.message.id]


@pytest.mark.not_on("rust", why="tests/other_servers has its counterpart")
def test_a_late_reserve_is_not_repeated_and_loses_to_one_that_passed_it(proxied, proxy):
    blue, green = proxied.blue, proxied.green
    land = postpone(proxy, RESERVE)
    ends(hold(blue, "lib/a.py"), "degraded")
    ends(hold(blue, "lib/a.py"), "degraded", "write_unknown")
    ends(hold(green, "lib/**"))
    land()
    assert len(ends(hold(blue, "lib/a.py"), "conflict").left) == 1
    ends(green.check(["lib/a.py"]))
    assert proxied.live() == [("GreenCastle", "lib/**"), ("BlueLake", "lib/a.py")]


def test_a_reserve_that_never_shows_lapses(faulty, monkeypatch):
    team, proxy = faulty
    monkeypatch.setattr(write_log, "SETTLE_SECONDS", 0)
    proxy.inject(RESERVE, drop_request)
    assert ends(hold(team.blue, "lib/a.py"), "degraded").unresolved
    ends(hold(team.blue, "lib/a.py"), code=None)
    assert team.live() == [("BlueLake", "lib/a.py")]


def test_a_batch_that_fails_midway_lists_its_rows_and_a_repeat_adds_the_rest(proxied):
    blue, server = proxied.blue, proxied.server
    server.execute(
        "CREATE TRIGGER midway BEFORE INSERT ON file_reservations "
        "WHEN NEW.path_pattern = 'lib/b.py' BEGIN SELECT RAISE(ABORT, 'disk error'); END"
    )
    try:
        partly = ends(hold(blue, "lib/a.py", "lib/b.py"), "degraded", "partly_reserved")
    finally:
        server.execute("DROP TRIGGER midway")
    assert ([row.path for row in partly.left], partly.unresolved) == (["lib/a.py"], ())
    assert len(ends(hold(blue, "lib/a.py", "lib/b.py")).made) == 1
    assert proxied.live() == [("BlueLake", "lib/a.py"), ("BlueLake", "lib/b.py")]
    proxied.plain(RELEASE, agent_name="BlueLake")
    assert [row.path for row in ends(blue.status()).lost] == ["lib/a.py", "lib/b.py"]


def test_part_of_an_unanswered_batch_does_not_settle_it(faulty):
    team, proxy = faulty

    def first_path_only(exchange):
        request = json.loads(exchange.body)
        del request["params"]["arguments"]["paths"][1:]
        exchange.body = json.dumps(request).encode()
        exchange.forward()

    proxy.inject(RESERVE, first_path_only)
    assert ends(hold(team.blue, "lib/a.py", "lib/b.py"), "degraded", "partly_reserved").unresolved
    ends(hold(team.blue, "lib/a.py", "lib/b.py"), "degraded", "write_unknown")
    assert team.live() == [("BlueLake", "lib/a.py")]


@pytest.mark.parametrize("reply", ["lost", "an error", "beside a peer's write"])
def test_a_renewal_that_could_not_be_verified_is_not_added_twice(faulty, reply):
    team, proxy = faulty
    [lease] = ends(hold(team.blue, "lib/a.py")).made
    before = expiry(team, lease)
    with_peer = after(lambda: team.plain_reserve(team.green, "lib/b.py"))
    fault = {"lost": drop_reply, "an error": rewrite(as_error)}.get(reply, with_peer)
    proxy.inject(RENEW, then_blind(proxy, fault, LISTING))
    ends(team.blue.renew([lease], extend=120), "degraded")
    ends(team.blue.renew([lease], extend=120), code="already_renewed")
    assert expiry(team, lease) == before + 120
    ends(team.blue.renew([lease], extend=120), code=None)
    assert expiry(team, lease) == before + 240


def test_a_lease_whose_release_may_still_land_is_not_promised(faulty):
    team, proxy = faulty
    [lease] = ends(hold(team.blue, "lib/a.py")).made
    land = postpone(proxy, RELEASE)
    assert ids(ends(team.blue.release([lease]), "degraded").left) == [lease]
    ends(hold(team.blue, "lib/a.py"), "degraded", "write_unknown")
    ends(team.blue.renew([lease], extend=60), "degraded", "write_unknown")
    ends(team.blue.release([lease]))
    ends(hold(team.blue, "lib/a.py"))
    land()
    assert team.live() == [("BlueLake", "lib/a.py")]


def test_a_late_acknowledgement_opens_the_gate_only_when_it_lands(proxied, proxy):
    green = proxied.green
    message = ends(say(proxied.blue, green.agent, ack_required=True)).message.id
    land = postpone(proxy, ACK)
    ends(green.ack(thread="bd-1", message=message), "degraded")
    ends(green.gate(thread="bd-1"), "ack_pending")
    assert [write.operation for write in ends(green.status()).unresolved] == ["ack"]
    land()
    ends(green.gate(thread="bd-1"))
    assert ends(green.status()).unresolved == ()


@pytest.mark.not_on("later-python", why="tests/other_servers has its counterpart")
def test_a_late_registration_with_a_generated_name_makes_one_agent(proxied, proxy):
    def register():
        return proxied.client().register(program="pytest", model="none", generate_name=True)

    land = postpone(proxy, REGISTER)
    ends(register(), "degraded")
    ends(register(), "degraded", "write_unknown")
    land()
    name = ends(register()).agent
    assert [row["name"] for row in proxied.rows("agents")] == [name]


def test_a_generated_name_that_status_found_is_given_to_the_repeat(faulty):
    proxied, proxy = faulty

    def register():
        return proxied.client().register(program="pytest", model="late", generate_name=True)

    proxy.inject(REGISTER, drop_reply)
    ends(register(), "degraded")
    assert ends(proxied.client().status()).unresolved == ()
    name = ends(register()).agent
    assert [row["name"] for row in proxied.rows("agents", "model = 'late'")] == [name]


def test_a_lost_reply_to_a_replaced_name_makes_one_agent(faulty):
    team, proxy = faulty
    proxy.inject(REGISTER, drop_reply)
    ends(team.client("alice").register(program="other", model="none"), "degraded")
    for _ in range(2):
        again = team.client("alice").register(program="other", model="none")
        [made] = ends(again, "refused", "name_replaced").agents
        assert [row["name"] for row in team.rows("agents", "program = 'other'")] == [made.name]


def test_status_settles_a_registration_that_landed(faulty):
    team, proxy = faulty
    proxy.inject(REGISTER, drop_reply)
    ends(team.client("RedStone").register(program="pytest", model="none"), "degraded")
    assert ends(team.client("RedStone").status()).unresolved == ()


def test_a_registration_that_status_found_does_not_let_another_take_the_name(faulty, tmp_path):
    team, proxy = faulty
    red = team.client("RedStone")
    proxy.inject(REGISTER, drop_reply)
    ends(red.register(program="pytest", model="none"), "degraded")
    ends(red.status())
    ends(hold(red, "new.py"))
    git(team.repo, "worktree", "add", "--quiet", str(tmp_path / "side"))
    other = team.client("RedStone", project=tmp_path / "side")
    ends(other.register(program="codex", model="none"), "refused", "name_at_work")
    ends(red.register(program="pytest", model="none"), code=None)
