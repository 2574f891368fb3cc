"""Only an acknowledgement by the intended recipient opens the gate."""

import pytest

from agent_mail_adapter.mail import lookup
from tests.support import over_am
from tests.support.team import ends, say

pytestmark = pytest.mark.other_servers
team = over_am.team


def waiting(receipt):
    return [(pair.message, pair.recipient) for pair in ends(receipt, "ack_pending").pending]


@pytest.mark.parametrize("gatekeeper", ["sender", "other host"])
def test_cc_owes_too_and_neither_reading_nor_replying_counts(team, gatekeeper):
    id_ = ends(say(team.blue, team.green.agent, cc=[team.red.agent], ack_required=True)).message.id
    gate = team.blue if gatekeeper == "sender" else team.other_host(None)
    team.plain("mark_message_read", agent_name="GreenCastle", message_id=id_)
    ends(team.green.reply(thread="bd-1", message=id_, to=["BlueLake"], body="Acknowledged!"))
    assert waiting(gate.gate(thread="bd-1")) == [(id_, "GreenCastle"), (id_, "RedStone")]

    ends(team.green.ack(thread="bd-1", message=id_))
    assert waiting(gate.gate(thread="bd-1")) == [(id_, "RedStone")]
    ends(gate.gate(thread="bd-1", expect=[(id_, "greencastle")]))

    ends(team.red.ack(thread="bd-1", message=id_))
    assert len(ends(gate.gate(thread="bd-1")).acknowledged) == 2
    assert team.acknowledged(id_) == {"GreenCastle", "RedStone"}


@pytest.mark.am_dialects("help", "capabilities")
def test_a_non_recipient_cannot_acknowledge(team):
    id_ = ends(say(team.blue, team.green.agent, ack_required=True)).message.id
    ends(team.red.ack(thread="bd-1", message=id_), "refused", "not_a_recipient")
    ends(team.green.ack(thread="bd-2", message=id_), "refused", "wrong_thread")
    assert not team.plain("acknowledge_message", agent_name="RedStone", message_id=id_)[
        "acknowledged"
    ]
    assert waiting(team.blue.gate(thread="bd-1")) == [(id_, "GreenCastle")]


def test_a_full_page_does_not_pass_for_an_acknowledgement(team):
    id_ = ends(say(team.blue, team.green.agent, ack_required=True)).message.id
    for _ in range(20):
        team.plain_send(team.blue, "GreenCastle", thread_id="noise", ack_required=True)
    view = team.server.read("views/ack-required/GreenCastle", project=team.key.replace("/", "-"))
    assert id_ not in [message["id"] for message in view["messages"]]
    assert waiting(team.blue.gate(thread="bd-1")) == [(id_, "GreenCastle")]
    assert waiting(team.other_host(None).gate(thread="bd-1")) == [(id_, "GreenCastle")]


def test_recipients_are_found_in_the_inboxes_when_the_outbox_is_long(one_team, monkeypatch):
    monkeypatch.setattr(lookup, "_AFFORDABLE_OUTBOX_PAGE", 0)
    team = one_team
    id_ = team.plain_send(team.blue, team.green.agent, bcc=[team.red.agent], ack_required=True)
    assert waiting(team.blue.gate(thread="bd-1")) == [(id_, "GreenCastle"), (id_, "RedStone")]


def test_nothing_to_verify_is_refused(team):
    ends(team.blue.gate(thread="bd-1"), "refused", "unknown_thread")
    plain = ends(say(team.blue, team.green.agent)).message.id
    ends(team.blue.gate(thread="bd-1"), "refused", "no_ack_required")
    asking = ends(say(team.blue, "GreenCastle", ack_required=True)).message.id
    for pair, code in {
        (plain, "GreenCastle"): "no_ack_required",
        (asking, team.red.agent): "not_a_recipient",
        (asking, "NobodyHere"): "not_a_recipient",
        (10**9, "GreenCastle"): "unknown_message",
    }.items():
        ends(team.blue.gate(thread="bd-1", expect=[pair]), "refused", code)


def test_a_recreated_recipient_proves_nothing(team):
    ends(say(team.blue, team.green.agent, ack_required=True))
    [old] = team.rows("agents", "name = 'GreenCastle'")
    team.server.execute("UPDATE agents SET name = 'Gone' || id WHERE id = ?", old["id"])
    ends(team.blue.gate(thread="bd-1"), "degraded", "proof_incomplete")
    ends(team.green.register(program="p", model="m"))
    ends(team.blue.gate(thread="bd-1"), "degraded", "proof_incomplete")


@pytest.mark.not_on("am", why="this is about one real server's own answers")
def test_a_namesake_in_another_project_does_not_answer_for_the_recipient(team):
    id_ = ends(say(team.blue, team.green.agent, cc=[team.red.agent], ack_required=True)).message.id
    ends(team.red.ack(thread="bd-1", message=id_))
    elsewhere = f"{team.key}-other"
    team.server.call("ensure_project", human_key=elsewhere)
    team.server.call(
        "register_agent", project_key=elsewhere, name="GreenCastle", program="p", model="m"
    )
    # The fork has now retired the recipient, and hides it.
    expected = "degraded" if team.server.kind == "fork" else "ack_pending"
    ends(team.other_host(None).gate(thread="bd-1"), expected)
