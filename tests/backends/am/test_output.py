"""What `am` leaves out, or only claims, is never taken as observed."""

import pytest

from agent_mail_adapter.backends.am import output
from tests.support.team import ends, hold, say


def test_a_listing_that_proves_nothing_is_never_free_space(team):
    ends(hold(team.blue, "a.py"))
    for command, printed in [
        ("robot reservations", '{"all_active": []}'),
        ("robot reservations", '{"all_active": [{"agent": "BlueLake", "path": "a.py"}]}'),
        ("robot reservations", "{}"),
        ("file_reservations list", "No file reservations found."),
    ]:
        team.am.fail(command, out=printed, status=0)
        ends(team.client().check(["a.py"], require="unclaimed"), "degraded")


def test_a_write_that_exits_0_and_does_nothing_is_not_ok(team):
    ids = ends(hold(team.blue, "a.py")).made
    message = ends(say(team.blue, "BlueLake", subject="acked", ack_required=True)).message.id
    for command, write in {
        "file_reservations release": lambda: team.blue.release(ids),
        "file_reservations renew": lambda: team.blue.renew(ids, extend="5m"),
        "mail ack": lambda: team.blue.ack(thread="bd-1", message=message),
    }.items():
        team.am.fail(command, out="Done: 1.", status=0)
        ends(write(), "degraded")
    team.am.fail("list-acks", out="No messages.", status=0)
    ends(team.blue.gate(thread="bd-1"), "ack_pending")


def test_a_thread_with_a_message_in_no_inbox_is_incomplete(team):
    ends(say(team.blue, "BlueLake"))
    hidden = team.plain_send(team.blue, "BlueLake")
    team.server.execute("DELETE FROM message_recipients WHERE message_id = ?", hidden)
    assert len(ends(team.blue.thread("bd-1"), "degraded", "thread_incomplete").messages) == 1


@pytest.mark.parametrize(
    ("row", "is_acked"),
    [
        ("7   Hello         acked    today", True),
        ("7   pending work  acked    today", True),
        ("7   acked         pending  today", False),
        ("7   日本          acked    today", True),
        ("7   日本  acked   pending  today", False),
        ("7   Hello         read     today", False),
        ("7   Hello         acked    today\n7   Hello         pending  today", False),
    ],
)
def test_only_the_status_column_shows_an_acknowledgement(row, is_acked):
    table = f"ID  SUBJECT       STATUS   CREATED\n{row}\n"
    assert output.acknowledged(table) == ({7} if is_acked else set())
