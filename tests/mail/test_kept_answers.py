"""`threads` and `inbox --unread` read only what is new, and stay true whoever else writes."""

import pytest

from agent_mail_adapter.state import cache
from tests.mail.test_everyday import ids, unread_in_database
from tests.support.proxy import after
from tests.support.restores import roll_back
from tests.support.team import Team, ends, say

OLD = 200


@pytest.fixture
def team(proxied):
    """Blue has read a long inbox, from Green."""
    team = proxied
    team.blue, team.green, team.red  # noqa: B018 (registers them)
    agents = {row["name"]: row for row in team.rows("agents")}
    team.server.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?) "
        "INSERT INTO messages (project_id, sender_id, thread_id, subject, body_md, importance, "
        "ack_required, created_ts) SELECT ?, ?, 'old-' || (i % 7), 'Step ' || i, 'Notes', "
        "'normal', 0, datetime('now', (i - 9000) || ' seconds') FROM n",
        *(OLD, agents["BlueLake"]["project_id"], agents["GreenCastle"]["id"]),
    )
    team.server.execute(
        "INSERT INTO message_recipients (message_id, agent_id, kind, read_ts) "
        "SELECT id, ?, 'to', created_ts FROM messages WHERE project_id = ?",
        *(agents["BlueLake"]["id"], agents["BlueLake"]["project_id"]),
    )
    ends(say(team.green, "RedStone"))
    assert unread(team) == []
    threads(team)
    return team


def unread(team):
    """Return the unread mail, which must be the database's."""
    receipt = ends(team.blue.inbox(unread=True), code=None)
    assert ids(receipt) == unread_in_database(team, "BlueLake")
    assert {message.read for message in receipt.messages} <= {False}
    return ids(receipt)


def threads(team):
    """Check the threads against the database, and return them by name."""
    expected = {}
    for row in team.server.sql(
        "SELECT m.id, thread_id, subject, s.name AS sender, r.name AS recipient FROM messages m "
        "JOIN message_recipients ON message_id = m.id JOIN agents r ON r.id = agent_id "
        "JOIN agents s ON s.id = sender_id JOIN projects p ON p.id = m.project_id "
        "WHERE human_key = ? ORDER BY m.id",
        team.key,
    ):
        subject, messages, names = expected.pop(row["thread_id"], (row["subject"], set(), set()))
        names |= {row["sender"], row["recipient"]}
        expected[row["thread_id"]] = subject, messages | {row["id"]}, names
    shown = ends(team.blue.threads()).threads
    assert [(t.thread, t.subject, t.messages, t.last_message, t.participants) for t in shown] == [
        (thread, subject, len(messages), max(messages), tuple(sorted(names)))
        for thread, (subject, messages, names) in reversed(expected.items())
    ]
    return {each.thread: each for each in shown}


def requests(proxy, action):
    proxy.calls.clear()
    action()
    return [name.partition("/")[0] for name in proxy.calls if name != "tools/list"]


def test_threads_follow_every_sender_without_reading_an_inbox(team, proxy):
    def asked():
        return requests(proxy, lambda: threads(team))

    assert asked() == ["project", "message", "message"]
    ends(say(team.blue, "RedStone", thread="old-1"))
    assert asked() == ["project", "message", "message", "message"]

    team.plain_send(team.green, "BlueLake", thread_id="plain", bcc=["RedStone"])
    ends(say(team.other_host("RedStone"), team.agent("PinkHill").agent, thread="old-2"))
    neighbour = Team(team.server, team.folder / "neighbour")
    ends(say(neighbour.agent("PurpleBear"), "PurpleBear", thread="theirs"))
    assert "fetch_inbox" not in asked()
    assert "PinkHill" in threads(team)["old-2"].participants

    for number in range(10):  # Then the inboxes are quicker.
        team.plain_send(team.red, "GreenCastle", thread_id=f"burst-{number % 2}")
    assert "fetch_inbox" in asked()
    assert "fetch_inbox" not in asked()


def test_mail_that_comes_while_the_inboxes_are_read_is_not_lost(team, proxy):
    def send_to_both():
        for name in ("BlueLake", "RedStone"):
            team.plain_send(team.green, name, thread_id=f"late-{name}")

    (team.home / cache.FILE).unlink()
    proxy.inject("fetch_inbox", after(send_to_both), skip=1)
    ends(team.blue.threads())
    assert {"late-BlueLake", "late-RedStone"} <= threads(team).keys()


def test_a_restore_that_gives_an_id_out_again_is_noticed(team):
    lost = team.plain_send(team.green, "BlueLake", thread_id="lost")
    assert unread(team) == [lost]
    assert "lost" in threads(team)
    roll_back(team, lost)
    assert team.plain_send(team.green, "RedStone", thread_id="other") == lost
    later = team.plain_send(team.green, "BlueLake", thread_id="later")
    assert unread(team) == [later]
    assert "lost" not in threads(team)


def test_unread_mail_follows_every_reader_and_takes_one_page(team, proxy):
    asking = [team.plain_send(team.green, "BlueLake", ack_required=True) for _ in range(3)]
    plain = team.plain_send(team.red, "BlueLake")
    # The view proves each message's `acknowledged`.
    assert requests(proxy, lambda: unread(team)) == ["project", "agents", "fetch_inbox", "views"]

    team.plain("acknowledge_message", agent_name="BlueLake", message_id=asking[0])
    ends(team.other_host("BlueLake").ack(thread="bd-1", message=asking[1]))
    assert unread(team) == [asking[2], plain]
    ends(team.blue.ack(thread="bd-1", message=asking[2]))
    assert requests(proxy, lambda: unread(team)) == ["project", "agents", "fetch_inbox"]

    # One is read elsewhere and one comes, so the server's count is the same.
    team.plain("mark_message_read", agent_name="BlueLake", message_id=plain)
    new = team.plain_send(team.red, "BlueLake")
    assert ids(ends(team.blue.inbox(unread=True), code="maybe_read")) == [plain, new]
    team.plain("mark_message_read", agent_name="BlueLake", message_id=new)
    assert unread(team) == []

    (team.home / cache.FILE).unlink()
    last = team.plain_send(team.red, "BlueLake")
    assert unread(team) == [last]


def test_new_mail_that_is_dated_before_old_mail_is_found(team):
    new = team.plain_send(team.green, "BlueLake", thread_id="backdated")
    team.server.execute("UPDATE messages SET created_ts = '2020-01-01 00:00:00' WHERE id = ?", new)
    assert unread(team) == [new]
    assert "backdated" in threads(team)


def test_paging_by_id_skips_no_message_that_is_listed_out_of_order(one_team):
    team = one_team
    seen, early, _ = (team.plain_send(team.green, team.blue.agent) for _ in range(3))
    # It took its time first, and then waited for the database.
    team.server.execute(
        "UPDATE messages SET created_ts = datetime(created_ts, '-2 seconds') WHERE id = ?", early
    )
    assert ids(ends(team.blue.inbox(after=seen, limit=1), code="more_mail")) == [early]


def test_threads_leave_out_the_mail_of_an_agent_that_the_server_has_hidden(fork_team):
    team = fork_team
    ends(say(team.blue, team.red.agent, thread="to-red"))
    ends(say(team.blue, team.green.agent, thread="to-green"))
    assert len(ends(team.blue.threads()).threads) == 2
    elsewhere = f"{team.key}-other"
    team.server.call("ensure_project", human_key=elsewhere)
    profile = {"name": "RedStone", "program": "p", "model": "m"}
    team.server.call("register_agent", project_key=elsewhere, **profile)
    receipt = ends(team.blue.threads())
    assert [each.thread for each in receipt.threads] == ["to-green"]
    assert "hides" in receipt.not_observed[0]
    team.plain("register_agent", **profile)
    assert [each.thread for each in ends(team.blue.threads()).threads] == ["to-green", "to-red"]
