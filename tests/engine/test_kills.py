"""The adapter is killed at each step of each write, and the same call is then made again."""

from itertools import count

import pytest

from tests.support.doomed import killed_at
from tests.support.faults import expiry, ids
from tests.support.team import ends, hold, say

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]


def survives(client, operation, prepare, steps=None):
    """`prepare` gives the request's fields, and a check of the repeat's receipt."""
    gave_up = []
    for step in steps or count():
        fields, check = prepare(step)
        if not killed_at(step, client, operation, fields):
            break
        again = client.call(operation, **fields)
        if again.code == "write_unknown":
            gave_up.append(step)
            [write] = again.unresolved
            ends(client.abandon(write=write.id), code=None)
            again = client.call(operation, **fields)
        check(ends(again))
    assert step > 4 or steps
    assert ends(client.status()).unresolved == ()
    return gave_up


# Only a kill between the intent and the request leaves a write that cannot be found.
NEVER_SENT = [1]


def test_reserve(team):
    def prepare(step):
        paths = [f"lib/{step}a.py", f"lib/{step}b.py"]

        def check(again):
            assert team.live() == [("BlueLake", path) for path in paths]
            ends(team.blue.release(ids(again.reservations)))

        return {"paths": paths, "ttl_seconds": 600, "exclusive": True, "reason": "bd-1"}, check

    assert survives(team.blue, "reserve", prepare) == NEVER_SENT


def test_renew(team):
    [lease] = ends(hold(team.blue, "lib/a.py")).made

    def prepare(step):
        before = expiry(team, lease)

        def check(again):
            assert expiry(team, lease) == before + 120, step

        return {"ids": [lease], "extend_seconds": 120}, check

    assert survives(team.blue, "renew", prepare) == NEVER_SENT


def test_release(one_team):
    team = one_team
    ends(hold(team.blue, "lib/kept.py"))

    def prepare(step):
        [lease] = ends(hold(team.blue, f"lib/{step}.py")).made

        def check(again):
            assert team.live() == [("BlueLake", "lib/kept.py")]
            status = ends(team.blue.status(full=True))
            assert lease in ids(status.released), step
            assert status.lost == ()

        return {"ids": [lease]}, check

    assert survives(team.blue, "release", prepare) == []


@pytest.mark.parametrize(
    ("server", "keyed"), [("fork", True), ("upstream", False)], indirect=["server"]
)
def test_send(team, keyed):
    def prepare(step):
        letter = {"thread": f"t{step}", "to": [team.green.agent], "subject": "Hi", "body": "Text"}

        def check(again):
            assert [row["id"] for row in team.messages(f"t{step}")] == [again.message.id], step

        return letter | {"key": f"k{step}" if keyed else None}, check

    assert survives(team.blue, "send", prepare) == NEVER_SENT


def test_a_key_adopting_a_message_that_is_already_there(one_team):
    other_host = one_team.other_host(one_team.blue.agent)

    def prepare(step):
        letter = {"to": [one_team.green.agent], "subject": "Hello", "body": "Taking auth."}
        letter |= {"thread": f"t{step}", "key": f"k{step}"}
        message = ends(other_host.send(**letter)).message.id

        def check(again):
            assert [row["id"] for row in one_team.messages(f"t{step}")] == [message]
            assert again.message.id == message

        return letter, check

    assert survives(one_team.blue, "send", prepare) == []


def test_ack(one_team):
    team = one_team

    def prepare(step):
        message = ends(say(team.blue, team.green.agent, ack_required=True)).message.id

        def check(again):
            assert team.acknowledged(message) == {"GreenCastle"}

        return {"thread": "bd-1", "message": message}, check

    assert survives(team.green, "ack", prepare) == []


@pytest.mark.not_on("later-python", why="tests/other_servers has its counterpart")
def test_register_with_a_generated_name(team):
    def prepare(step):
        def check(again):
            assert [row["name"] for row in team.rows("agents", "model = ?", f"m{step}")] == [
                again.agent
            ]

        return {"program": "pytest", "model": f"m{step}", "generate_name": True}, check

    # Once the reply is recorded, asking for a generated name again is a request for another.
    assert survives(team.client(), "register", prepare, steps=range(3)) == NEVER_SENT
