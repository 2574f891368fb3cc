"""Unread mail, one's own acknowledgements, mail to all, threads, and a person's mail."""

import pytest

from tests.support.team import AmTeam, ends, say


def unread_in_database(team, agent):
    query = (
        "SELECT message_id FROM message_recipients WHERE read_ts IS NULL AND agent_id = ? "
        "ORDER BY message_id"
    )
    [row] = team.rows("agents", "name = ?", agent)
    return [each["message_id"] for each in team.server.sql(query, row["id"])]


def ids(receipt):
    return [message.id for message in receipt.messages]


@pytest.mark.other_servers
def test_unread_mail_is_the_servers_and_only_what_is_shown_is_marked(team):
    blue, green = team.blue, team.green
    asking = ends(say(blue, green.agent, ack_required=True)).message.id
    other, last = (ends(say(blue, green.agent, thread=each)).message.id for each in ("b", "c"))
    first = ends(green.inbox(unread=True), code=None)
    assert ids(first) == unread_in_database(team, green.agent) == [asking, other, last]
    assert [(m.read, m.acknowledged) for m in first.messages] == [(False, False)] + 2 * [
        (False, None)
    ]

    assert ids(ends(green.inbox(thread="b", mark_read=True))) == [other]
    ends(green.ack(thread="bd-1", message=asking))
    assert ids(ends(green.inbox(unread=True), code=None)) == [last]
    assert unread_in_database(team, green.agent) == [last]
    assert [m.acknowledged for m in ends(green.thread("bd-1")).messages] == [True]
    assert [m.acknowledged for m in ends(blue.thread("bd-1")).messages] == [None]


def test_mail_that_was_read_elsewhere_is_not_guessed_at(one_team):
    team, green = one_team, one_team.green
    sent = [team.plain_send(team.blue, green.agent, subject=each) for each in "ab"]
    team.plain("mark_message_read", agent_name=green.agent, message_id=sent[1])
    unsure = ends(green.inbox(unread=True), code="maybe_read")
    assert [(m.id, m.read) for m in unsure.messages] == [(each, None) for each in sent]
    ends(green.inbox(unread=True, mark_read=True))
    ends(green.wait_mail(for_=0.1, unread=True), "no_mail")
    assert unread_in_database(team, green.agent) == []

    team.server.execute(
        "UPDATE message_recipients SET read_ts = NULL WHERE message_id = ?", sent[0]
    )
    assert sent[0] in ids(ends(green.inbox(unread=True)))


def test_to_all_reaches_the_team_and_a_repeat_sends_nothing_to_a_changed_team(one_team):
    team, blue = one_team, one_team.blue
    ends(say(blue, to_all=True), "refused", "no_recipients")
    ends(say(blue, "GreenCastle", to_all=True), "invalid")
    ends(say(blue), "invalid")
    for name in ("GreenCastle", "PinkHill"):
        team.agent(name)
    ends(team.red.retire())
    sent = ends(say(blue, to_all=True, key="k")).message
    assert sorted(sent.to) == ["GreenCastle", "PinkHill"]
    assert unread_in_database(team, "RedStone") == []

    ends(team.red.register(program="pytest", model="none"))
    for sender in (blue, team.other_host(blue.agent)):
        assert ends(say(sender, to_all=True, key="k"), code="already_sent").message.id == sent.id
    assert len(team.messages()) == 1


@pytest.mark.other_servers
def test_a_person_writes_from_one_mailbox_that_is_no_agent(team):
    blue, letter = team.blue, {"thread": "release", "subject": "Freeze", "body": "No merges."}
    ends(say(blue, blue.agent))
    sent = ends(blue.post(by="Zoë  M", to_all=True, ack_required=True, **letter))
    again = ends(team.client().post(by="zoe\u0308 m", to=[blue.agent], **letter))
    assert again.agent == sent.agent != blue.agent
    got = ends(blue.inbox(thread="release")).messages
    assert {(m.person, m.subject) for m in got} == {("Zoë M", "From Zoë M (a person): Freeze")}
    assert [agent.name for agent in ends(blue.agents()).agents] == [blue.agent]
    ends(team.client(sent.agent).register(program="p", model="m"), "refused", "name_in_use")
    ends(blue.reply(thread="release", message=got[0].id, to=[got[0].sender], body="Done."))

    latest, earlier = ends(team.client().threads()).threads
    assert (latest.thread, latest.messages, earlier.thread) == ("release", 3, "bd-1")
    assert set(latest.participants) == {blue.agent, sent.agent}
    assert latest.last_message == team.messages("release")[-1]["id"]
    assert ends(blue.threads(limit=1), code="more_mail").threads == (latest,)


def test_through_am_read_marks_are_refused_and_the_rest_works(shared_servers, tmp_path):
    team = AmTeam(shared_servers("upstream"), tmp_path)
    blue = team.blue
    for option in ("unread", "mark_read"):
        ends(blue.inbox(**{option: True}), "refused", "unsupported")
    letter = {"thread": "t", "subject": "s", "body": "b", "ack_required": True}
    ends(blue.post(by="operator", to_all=True, **letter))
    assert [(m.person, m.acknowledged) for m in ends(blue.inbox()).messages] == [
        ("operator", False)
    ]
    assert [each.thread for each in ends(blue.threads()).threads] == ["t"]
    ends(blue.retire())
    assert team.rows("agents", "name = ?", blue.agent)[0]["task_description"] == "[retired]"
