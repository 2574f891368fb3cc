"""One key is one message, from any host, and its mark on the server shows to no reader."""

import re
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_mail_adapter.backends import contents
from agent_mail_adapter.models.request import MAX_BODY_BYTES
from tests.support import over_am
from tests.support.restores import roll_back
from tests.support.team import ends, say

pytestmark = pytest.mark.other_servers
team = over_am.team

MARK = contents.mark_of("BlueLake", "bd-1", "k")
REVIEW = {"body": "Ready for review", "ack_required": True}


def test_a_new_key_is_a_new_message_and_shuts_the_gate_again(team):
    blue, to = team.blue, team.green.agent
    first = ends(say(blue, to, **REVIEW)).message
    ends(team.green.ack(thread="bd-1", message=first.id))
    second = ends(say(blue, to, **REVIEW, key="round-2"), code=None).message
    fresh = team.other_host("BlueLake")
    third = ends(say(fresh, to, **REVIEW, key="round-3"), code=None).message
    pending = ends(fresh.gate(thread="bd-1"), "ack_pending").pending
    assert [pair.message for pair in pending] == [second.id, third.id]

    assert ends(say(blue, to, **REVIEW, key="round-3"), code="already_sent").message == third
    ends(say(fresh, to, subject="Other", key="round-2"), "refused", "key_reused")
    assert len(team.messages()) == 3


def test_no_reader_shows_the_mark(one_team):
    team, blue, green = one_team, one_team.blue, one_team.green
    quoting = contents.as_stored("- TODO `src/a.py`", MARK)
    letters = [("- open\n```py\nx = 1", "secret-key"), (quoting, "other"), (quoting, None)]
    bodies = [body for body, _ in letters]
    assert [ends(say(blue, green.agent, body=b, key=k)).message.body for b, k in letters] == bodies
    added = team.messages()[0]["body_md"].removeprefix(bodies[0])
    assert "<!--" in added
    assert not re.search(r"\w", added)  # So no search can match it.

    ends(green.product_ensure("keys"))
    ends(green.product_link("keys"))
    pickup = green.pickup("bd-1")
    for receipt in (
        green.inbox(),
        green.thread("bd-1"),
        pickup,
        green.product_inbox(product="keys"),
    ):
        assert [message.body for message in ends(receipt).messages] == bodies
    assert "<!--" not in pickup.thread_summary.model_dump_json()


@given(
    st.lists(st.sampled_from(["a", "\n", "```", "\n\n<!-- -->", f"\n\n<!-- {MARK} -->"])),
    st.sampled_from([None, MARK]),
)
def test_any_body_comes_back_as_it_was_written(pieces, mark):
    body = "".join(pieces)
    assert contents.as_written(contents.as_stored(body, mark)) == (body, mark)


def test_the_mark_counts_towards_the_body_limit(one_team):
    receipt = say(one_team.blue, "BlueLake", body="x" * MAX_BODY_BYTES, key="k")
    assert "31 bytes over 1 MiB" in ends(receipt, "invalid").summary
    assert one_team.messages() == []


def journal(team, statement):
    path = team.home / "journal.sqlite3"
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_a_key_that_was_sent_without_a_mark_is_not_sent_again(one_team):
    team, blue = one_team, one_team.blue
    sent = ends(say(blue, team.green.agent, key="k")).message
    team.server.execute("UPDATE messages SET body_md = ? WHERE id = ?", sent.body, sent.id)
    for change in (
        "state = 'done'",
        "state = 'unknown', message = NULL",
        "state = 'abandoned', message = NULL",
        "mailbox = 'before a restore'",
    ):
        journal(team, "DELETE FROM sent_messages")
        journal(team, f"UPDATE writes SET detail = json_remove(detail, '$.key_mark'), {change}")
        assert ends(say(blue, "GreenCastle", key="k"), code="already_sent").message == sent
    assert len(team.messages()) == 1


def test_a_key_added_to_an_unanswered_send_stands_for_it(one_team):
    sent = ends(say(one_team.blue, one_team.green.agent)).message
    journal(one_team, "UPDATE writes SET state = 'unknown', message = NULL WHERE thread = 'bd-1'")
    for _ in range(2):
        assert ends(say(one_team.blue, "GreenCastle", key="k"), code="already_sent").message == sent


def test_an_id_that_a_restore_gave_to_another_message_proves_nothing(one_team):
    team, blue, green, red = one_team, one_team.blue, one_team.green, one_team.red
    other = team.other_host("BlueLake")
    lost = ends(say(other, green.agent, **REVIEW, key="lost")).message
    ends(other.gate(thread="bd-1"), "ack_pending")
    roll_back(team, lost.id)

    assert ends(say(blue, green.agent, cc=[red.agent], **REVIEW, key="new")).message.id == lost.id
    ends(green.ack(thread="bd-1", message=lost.id))
    [waiting] = ends(other.gate(thread="bd-1"), "ack_pending").pending
    assert waiting.recipient == "RedStone"
    ends(say(other, green.agent, **REVIEW, key="lost"), "degraded", "message_gone")
    ends(say(other, green.agent, cc=[red.agent], **REVIEW, key="new"), code="already_sent")

    again = ends(say(blue, green.agent, **REVIEW, key="lost"), code=None).message
    assert ends(say(other, green.agent, **REVIEW, key="lost"), code="already_sent").message == again
