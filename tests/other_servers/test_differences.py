"""Whatever a server does differently, an answer is the right one or an honest failure."""

import random
from contextlib import suppress

import pytest

from tests.support.scripted import DIFFERENCES, PROFILES
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.slow

# The one way in which each of these stops the day's work.
STOPS = {
    "no_ack_view": "unsupported",
    "no_inbox": "would_mark_read",
    "offset_ignored": "listing_incomplete",
    "ended_rows_deleted": "listing_incomplete",  # Unless the listing is paged, as it is reported.
}
MIXES = 12
# For each reserved path that exists, the server runs git at every listing.
UNRESERVED_FILES = {"README.md": ""}


class Stopped(Exception):
    def __init__(self, receipt):
        self.receipt = receipt


def judged(receipt, outcome="ok"):
    if receipt.outcome in ("degraded", "refused"):
        raise Stopped(receipt)
    return ends(receipt, outcome)


def reservations(team):
    blue, green = team.blue, team.green
    team.plain_reserve(green, "one.py", "two.py", "three.py")
    for path in ("one.py", "three.py"):
        judged(blue.check([path], require="unclaimed"), "conflict")
        judged(hold(blue, path), "conflict")
    [lease] = judged(hold(blue, "src/**")).reservations
    assert team.live()[3:] == [("BlueLake", "src/**")]
    judged(green.check(["src/a.py"], require="unclaimed"), "conflict")
    assert judged(blue.renew([lease.id], extend="5m")).reservations[0].ttl_seconds > 840
    assert len(judged(blue.reservations()).reservations) == 4
    judged(blue.release([lease.id]))
    assert len(team.live()) == 3


def mail(team):
    blue, green = team.blue, team.green
    letter = {"ack_required": True, "key": "start", "cc": [team.red.agent]}
    if "first_message_dropped" in team.server.differences:
        assert say(blue, "GreenCastle", **letter).outcome != "ok"
        for client in (green, team.red):
            judged(client.contact_respond("BlueLake", accept=True, ttl="1d"))
    message = judged(say(blue, "GreenCastle", **letter)).message
    elsewhere = team.other_host("BlueLake")
    assert judged(say(elsewhere, "GreenCastle", **letter)).message.id == message.id
    [stored] = team.messages()
    assert [each.body for each in judged(green.inbox(thread="bd-1")).messages] == ["Taking auth."]
    assert [each.body for each in judged(blue.thread("bd-1")).messages] == ["Taking auth."]
    for client in (green, team.red):
        judged(elsewhere.gate(thread="bd-1"), "ack_pending")
        assert message.id in [pair.message for pair in judged(client.status()).owed]
        judged(client.ack(thread="bd-1", message=message.id))
    assert team.acknowledged(stored["id"]) == {"GreenCastle", "RedStone"}
    judged(elsewhere.gate(thread="bd-1"))


def marked_read_unasked(team):
    query = (
        "SELECT 1 FROM message_recipients JOIN messages ON messages.id = message_id "
        "JOIN projects ON projects.id = project_id "
        "WHERE human_key = ? AND read_ts IS NOT NULL AND ack_ts IS NULL"
    )
    return team.server.sql(query, team.key)


@pytest.mark.parametrize("difference", DIFFERENCES)
def test_each_alone(playing, difference):
    team = playing(difference, files=UNRESERVED_FILES)
    stops = []
    for work in (reservations, mail):
        try:
            work(team)
        except Stopped as stop:
            stops.append(stop.receipt)
    expected = {STOPS[difference]} if difference in STOPS else set()
    assert {receipt.code for receipt in stops} == expected, [r.summary for r in stops]
    assert not marked_read_unasked(team)


@pytest.mark.parametrize("seed", range(MIXES))
def test_a_mix(playing, seed):
    chance = random.Random(seed)
    share = chance.choice([0.15, 0.35, 0.6])
    mix = {name for name in DIFFERENCES if chance.random() < share}
    mix |= PROFILES.get(chance.choice([None, *PROFILES]), set())
    if {"fetch_marks_read", "query_templates", "no_inbox"} <= mix:
        # As in every report. Without it, such a server cannot be told from February's.
        mix.add("unread_only")
    if {"no_project", "no_agents"} <= mix:
        mix.add("list_agents")
    team = playing(*mix, files=UNRESERVED_FILES)
    for work in (reservations, mail):
        with suppress(Stopped):
            work(team)
    assert not marked_read_unasked(team)
    assert len(team.messages()) <= 1
