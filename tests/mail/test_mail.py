"""What arrives is what was given, once."""

import io
import json

import pytest

from agent_mail_adapter.console import render, widgets
from agent_mail_adapter.serve.tools import AGENT_MARK, marked
from tests.support import over_am
from tests.support.team import ends, hold, say

pytestmark = pytest.mark.other_servers
team = over_am.team


def test_a_message_arrives_as_given(team):
    body = "  Ünïcode ✓ [red]\x1b[0m\r\n\n- item  \n"
    receipt = say(team.blue, "greencastle", cc=[team.red.agent], body=body, importance="HIGH")
    ends(receipt, "refused", "unknown_recipient")
    ends(say(team.blue, team.green.agent.lower(), cc=["RedStone"], body=body, importance="HIGH"))
    [row] = team.messages()
    assert (row["body_md"], row["importance"], row["ack_required"]) == (body, "high", 0)
    [seen] = ends(team.green.inbox(thread="bd-1", urgent=True)).messages
    assert (seen.sender, seen.to, seen.cc) == ("BlueLake", ("GreenCastle",), ("RedStone",))
    assert seen.body == body


def test_a_mistyped_recipient_creates_nobody(team):
    refusal = ends(say(team.blue, team.green.agent, "GreenCastel"), "refused", "unknown_recipient")
    assert "GreenCastle" in refusal.summary
    assert (len(team.rows("agents")), team.messages()) == (2, [])


@pytest.mark.parametrize(
    ("field", "value"),
    [("to", []), ("subject", "x" * 201), ("thread", "a b"), ("thread", "x" * 129), ("body", " ")],
)
@pytest.mark.not_on("am", why="the request is invalid before it reaches a server")
def test_what_the_server_would_bend_is_invalid(team, field, value):
    letter = {"thread": "bd-1", "to": [team.green.agent], "subject": "s", "body": "b"}
    assert ends(team.blue.send(**letter | {field: value}), "invalid").errors[0].field == field
    assert team.rows("messages") == []


@pytest.mark.am_dialects("capabilities")  # The other cannot leave images alone, so it refuses them.
def test_a_markdown_image_does_not_make_the_server_read_its_disk(team):
    secret = team.folder / "secret.pbm"
    secret.write_bytes(b"P1\n1 1\n1\n")
    body = f"![x]({secret})"
    first = ends(say(team.blue, team.green.agent, body=body)).message
    ends(team.green.reply(thread="bd-1", message=first.id, to=["BlueLake"], body=body))
    assert [(row["body_md"], row["attachments"]) for row in team.messages()] == [(body, "[]")] * 2

    team.plain_send(team.blue, "GreenCastle", body_md=body)
    assert team.messages()[-1]["attachments"] != "[]"

    team.plain("register_agent", name="BlueLake", program="p", model="m", attachments_policy="file")
    ends(say(team.blue, "GreenCastle", body=body), "refused", "image_would_be_read")


def test_a_key_sends_once(team):
    to = team.green.agent
    first = ends(say(team.blue, to, key="k"), code=None).message
    assert ends(say(team.blue, to, key="k"), code="already_sent").message == first
    ends(say(team.blue, to, key="k", body="Other."), "refused", "key_reused")
    assert len(team.messages()) == 1

    assert ends(say(team.blue, to, key="another"), code=None).message.id != first.id
    ends(say(team.green, "BlueLake", key="k"), code=None)
    ends(say(team.blue, to), code=None)
    assert len(team.messages()) == 4


def test_a_fresh_journal_finds_the_message_that_its_key_already_sent(team):
    first = ends(say(team.blue, team.green.agent, cc=[team.red.agent], key="k")).message
    fresh = team.other_host("BlueLake")
    ends(say(fresh, "GreenCastle", key="to-fewer"), code=None)
    found = ends(say(fresh, "GreenCastle", cc=["RedStone"], key="k"), code="already_sent")
    assert found.message == first
    assert len(team.messages()) == 2


def test_a_plain_clients_attachments_are_shown(team):
    picture = team.folder / "plan.pbm"
    picture.write_bytes(b"P1\n1 1\n1\n")
    team.plain_send(team.blue, team.green.agent, attachment_paths=[str(picture)])
    [stored] = json.loads(team.messages()[0]["attachments"])
    for receipt in (team.green.inbox(), team.green.thread("bd-1")):
        [shown] = ends(receipt).messages[0].attachments
        assert (shown.type, shown.size) == ("image/webp", stored["bytes"])
        assert shown.name.startswith(stored["sha1"])
    screen = io.StringIO()
    widgets.console(screen).print(render.rendered(receipt))
    assert "image/webp" in screen.getvalue()
    assert marked(receipt)["messages"][0]["attachments"][0]["name"] == AGENT_MARK + shown.name


def test_a_send_that_a_reservation_blocks_is_a_conflict(team):
    [lease] = ends(hold(team.red, "*.md"), code="blocks_mail").reservations
    blocked = say(team.blue, team.green.agent, key="k", ack_required=True)
    assert ends(blocked, "conflict", "mail_blocked").conflicts[0].reservation.id == lease.id
    assert team.messages() == []
    letter = {"to": ["GreenCastle"], "subject": "s", "body_md": "b", "ack_required": True}
    assert "error" in team.plain("send_message", sender_name="BlueLake", **letter)

    ends(team.red.release([lease.id]))
    ends(say(team.blue, "GreenCastle", key="k", ack_required=True), code=None)


def test_a_numeric_thread_has_only_its_own_messages(team):
    stranger = ends(say(team.blue, team.green.agent)).message
    thread = str(stranger.id)
    own = ends(say(team.blue, "GreenCastle", thread=thread)).message
    assert ends(team.client().thread(thread)).messages == (own,)
    assert (
        len(team.server.read(f"thread/{thread}", project=team.key.replace("/", "-"))["messages"])
        == 2
    )


def test_a_reply_stays_on_its_thread(team):
    first = ends(say(team.blue, team.green.agent, subject="x" * 200)).message
    letter = {"to": ["BlueLake"], "body": "Yes."}
    ends(team.green.reply(thread="bd-2", message=first.id, **letter), "refused", "wrong_thread")
    ends(team.green.reply(thread="bd-1", message=10**9, **letter), "refused", "unknown_message")
    answer = ends(team.green.reply(thread="bd-1", message=first.id, **letter)).message
    assert answer.subject == "Re: " + "x" * 196 == team.messages()[-1]["subject"]


def test_paging_by_id_skips_nothing_and_marks_nothing_read(team):
    ids = [team.plain_send(team.blue, team.green.agent, ack_required=True) for _ in range(7)]
    seen = []
    while page := ends(team.green.inbox(after=max(seen, default=0), limit=3)).messages:
        seen += [message.id for message in page]
    assert seen == ids
    newest = ends(team.green.inbox(limit=2), code="more_mail").messages
    assert [message.id for message in newest] == ids[-2:]
    read = "SELECT 1 FROM message_recipients WHERE message_id >= ? AND read_ts IS NOT NULL"
    assert team.server.sql(read, ids[0]) == []


def flood(team, count):
    """Newer mail for GreenCastle, put straight into the database."""
    [model] = team.messages()
    [green] = team.rows("agents", "name = 'GreenCastle'")
    team.server.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        "INSERT INTO messages (project_id, sender_id, thread_id, subject, body_md, importance, "
        "ack_required, created_ts) SELECT ?, ?, 'noise', 's', 'b', 'normal', 1, "
        "datetime('now', '+' || i || ' seconds') FROM n",
        count,
        model["project_id"],
        model["sender_id"],
    )
    team.server.execute(
        "INSERT INTO message_recipients (message_id, agent_id, kind) "
        "SELECT id, ?, 'to' FROM messages WHERE project_id = ? AND thread_id = 'noise'",
        green["id"],
        model["project_id"],
    )


@pytest.mark.not_on("am", why="it shows acknowledgements of the newest 1000 messages only")
@pytest.mark.not_on("february", why="`later-python` reads the same slow inbox")
def test_mail_beyond_the_inbox_cap_is_not_reported_absent(team):
    first = ends(say(team.blue, team.green.agent, ack_required=True)).message
    flood(team, 1010)
    receipt = team.client("GreenCastle", timeout=120).inbox(thread="bd-1")
    if team.server.kind == "upstream":
        ends(receipt, "degraded", "inbox_incomplete")
    else:
        assert ends(receipt).messages == (first.model_copy(update={"acknowledged": False}),)

    # A server whose lists may be cut needs a receipt to show this.
    is_shown = not team.differences or "delivery_receipt" in team.differences
    ends(team.blue.gate(thread="bd-1"), "ack_pending" if is_shown else "degraded")
    ci, pair = team.other_host(None), (first.id, "GreenCastle")
    ends(ci.gate(thread="bd-1", expect=[pair]), "ack_pending" if is_shown else "degraded")
    ends(team.green.ack(thread="bd-1", message=first.id))
    expected = ends(ci.gate(thread="bd-1", expect=[pair]), "ok" if is_shown else "degraded")
    assert "--expect" not in expected.summary
    for host in (team.blue, ci):
        ends(host.gate(thread="bd-1"), "ok" if is_shown else "degraded")


@pytest.mark.am_dialects("help", "capabilities")
def test_search_takes_plain_terms_and_fts5(team):
    one = ends(say(team.blue, team.green.agent, subject="[bd-123] Start", body="src/a.py")).message
    two = ends(say(team.blue, "GreenCastle", subject="Other", body="login café")).message
    for query, expected in {
        "bd-123": {one},
        "subject:bd-123": {one},
        "src/a.py OR log*": {one, two},
        '"login café" NOT bd-123': {two},
        "NEAR(login café, 2)": {two},
        "bd-999": set(),
    }.items():
        assert {m.id for m in ends(team.blue.search(query)).messages} == {m.id for m in expected}
    for broken in ('"open', "a AND", "*"):
        ends(team.blue.search(broken), "invalid")
    if team.server.kind == "upstream":
        assert team.plain("search_messages", query="bd-123") == []


def test_only_ones_own_activity_notes_are_left_out_of_the_inbox(one_team):
    blue, green = one_team.blue, one_team.green
    for sender in (blue, green):
        ends(say(sender, "GreenCastle", thread="ama-activity"))
    assert [message.sender for message in ends(green.inbox()).messages] == ["BlueLake"]
