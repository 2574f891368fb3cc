import http.client
import json
from contextlib import closing

import pytest

from agent_mail_adapter.mail.reading import names_thread
from agent_mail_adapter.sandbox.server import HOST
from tests.support.team import ends, hold, say


def test_pickup_gives_the_thread_and_all_that_hangs_on_it(team):
    blue, green, red = team.blue, team.green, team.red
    ends(red.call("pickup", thread="bd-4"), "refused", "unknown_thread")
    ends(hold(blue, "src/auth/**", reason="[bd-4] auth"))
    ends(hold(red, "docs/**", reason="bd-42"))
    body = "- Login moved to `src/auth/login.py`\n- [ ] Add tests"
    sent = ends(say(blue, green.agent, thread="bd-4", body=body, ack_required=True)).message
    found = ends(team.ama("RedStone", "pickup", "bd-4"))
    assert [(m.id, m.body, m.to) for m in found.messages] == [(sent.id, body, ("GreenCastle",))]
    assert found.thread_summary.action_items == ("- [ ] Add tests",)
    assert b"Add tests" not in (team.home / "journal.sqlite3").read_bytes()
    assert found.thread_summary.code_references == ("src/auth/login.py",)
    assert {agent.name for agent in found.agents} == {"BlueLake", "GreenCastle"}
    assert [(p.message, p.recipient) for p in found.pending] == [(sent.id, "GreenCastle")]
    assert [(r.agent, r.path) for r in found.reservations] == [("BlueLake", "src/auth/**")]
    team.idle(green, 5)
    names = [agent.name for agent in ends(team.client().call("agents")).agents]
    assert (sorted(names), names[-1]) == (["BlueLake", "GreenCastle", "RedStone"], "GreenCastle")


@pytest.mark.parametrize("reason", ["bd-4", "[BD-4] auth", "Fix bd-4.", "bd-3,bd-4", "bd-4 - auth"])
def test_a_reason_names_the_thread(reason):
    assert names_thread(reason, "bd-4")


@pytest.mark.parametrize("reason", ["bd-42", "bd-4.1", "abd-4", "x-bd-4", "bd-4-b", ""])
def test_a_reason_names_another_thread(reason):
    assert not names_thread(reason, "bd-4")


def test_the_overseers_urgent_message_shows_in_inbox_and_status(team):
    blue = team.blue
    ends(say(blue, blue.agent))
    if team.server.kind == "fork":  # Its endpoint fails to make this agent, and answers 500.
        team.agent("HumanOverseer")
    [project] = team.server.sql("SELECT slug FROM projects WHERE human_key = ?", team.key)
    order = json.dumps({"recipients": ["BlueLake"], "subject": "Stop", "body_md": "Stop work."})
    with closing(http.client.HTTPConnection(HOST, team.server.port, 30)) as web:
        headers = {"Content-Type": "application/json"}
        web.request("POST", f"/mail/{project['slug']}/overseer/send", order, headers)
        assert web.getresponse().status == 200
    for receipt in (blue.inbox(urgent=True), blue.status()):
        [message] = ends(receipt).messages
        assert (message.sender, message.subject) == ("HumanOverseer", "Stop")
        assert "Stop work." in message.body


def test_pickup_of_a_task_that_has_reservations_but_no_mail(team):
    ends(hold(team.blue, "src/auth/**", reason="bd-4"))
    found = ends(team.client().pickup("bd-4"))
    assert [(each.agent, each.path) for each in found.reservations] == team.live()
    assert ([agent.name for agent in found.agents], found.messages) == (["BlueLake"], ())
