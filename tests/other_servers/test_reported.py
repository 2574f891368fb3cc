"""What the adapter does about each reported behaviour that needs more than another source."""

import stat
from contextlib import closing

import pytest

from agent_mail_adapter.backends.mcp import ledger
from agent_mail_adapter.state import database, journal
from tests.support.proxy import FaultProxy, drop_reply
from tests.support.team import Team, ends, hold, say

pytestmark = pytest.mark.slow

THREAD_CAP = 100
LATER_ON = "datetime(created_ts, n || ' seconds')"


def copy_message(team, message_id, times, **columns):
    """More mail than could be sent in good time."""
    [row] = team.rows("messages", "id = ?", message_id)
    names = [name for name in row if name != "id"]
    values = ", ".join(columns.get(name, name) for name in names)
    team.server.execute(
        f"INSERT INTO messages ({', '.join(names)}) WITH RECURSIVE copies(n) AS "
        f"(SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?) "
        f"SELECT {values} FROM messages, copies WHERE id = ?",
        times,
        message_id,
    )
    team.server.execute(
        "INSERT INTO message_recipients (message_id, agent_id, kind) SELECT id, agent_id, kind "
        "FROM messages, message_recipients WHERE message_id = ? AND id > ?",
        message_id,
        message_id,
    )


def test_tokens_are_presented_kept_private_and_never_shown(playing):
    team = playing("later-python", "reserve_needs_token")
    blue, green = team.blue, team.green
    receipts = [blue.register(program="pytest", model="newer"), hold(blue, "src/a.py")]
    receipts.append(say(blue, "GreenCastle", ack_required=True))
    lease, message = receipts[1].reservations[0], receipts[2].message
    receipts += [green.inbox(), green.ack(thread="bd-1", message=message.id)]
    receipts += [blue.gate(thread="bd-1"), blue.renew([lease.id], extend="5m"), blue.status()]
    receipts += [team.client("bluelake").release([lease.id]), blue.doctor()]
    for receipt in receipts:
        ends(receipt)
    issued = [team.server.token_of(team.key, name) for name in ("BlueLake", "GreenCastle")]
    team.server.tokens.clear()
    for receipt in (say(blue, "GreenCastle", subject="Again"), blue.inbox()):
        receipts.append(ends(receipt, "refused", "agent_token_needed"))
        assert "[token]" in receipt.summary

    with closing(database.connect(str(team.home))) as connection:
        shown = [row.entry for row in journal.rows(connection)] + [r.to_json() for r in receipts]
    assert not [token for token in issued if token in "".join(shown)]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (team.home, *team.home.rglob("*"))}
    assert modes == {0o600, 0o700}


def test_an_acknowledgement_behind_another_clients_token_needs_it_handed_over(playing, monkeypatch):
    team = playing("later-python")
    blue = team.blue
    team.plain("register_agent", name="GreenCastle", program="plain", model="none")
    ends(blue.status())
    message = ends(say(blue, "GreenCastle", ack_required=True)).message
    team.plain("acknowledge_message", agent_name="GreenCastle", message_id=message.id)
    for receipt in (blue.gate(thread="bd-1"), blue.status()):
        advice = "ama agent-token --agent GreenCastle --token-env VAR"
        assert advice in ends(receipt, "degraded", "agent_token_needed").summary
    assert [c.result for c in blue.doctor().checks if c.name == "agent-tokens"] == ["unknown"]

    hand_over = ("GreenCastle", "agent-token", "--token-env", "GREEN")
    ends(team.ama(*hand_over), "refused", "no_token")
    token = team.server.token_of(team.key, "GreenCastle")
    monkeypatch.setenv("GREEN", f" {token}\r\n")
    assert token not in ends(team.ama(*hand_over)).to_json()
    monkeypatch.setenv("GREEN", "another+token/")
    assert "another" not in ends(team.ama(*hand_over), "refused", "wrong_agent_token").to_json()
    ends(blue.gate(thread="bd-1"))
    ends(say(team.client("GreenCastle"), "BlueLake"))


def test_an_agent_whose_token_was_lost_with_the_reply_is_not_called_usable(scripted, tmp_path):
    server = scripted({"register_needs_token", "send_needs_token"})
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        proxy.inject("register_agent", drop_reply)
        for code in ("reply_lost", "agent_token_lost"):
            made = team.client().register(program="pytest", model="none", generate_name=True)
            ends(made, "degraded", code)
    assert len(team.rows("agents")) == 1


def test_a_token_that_cannot_be_checked_does_not_replace_the_one_issued(playing, monkeypatch):
    team = playing("send_needs_token")
    monkeypatch.setenv("OTHER", "mistaken")
    ends(team.blue.agent_token(token_env="OTHER"), "refused", "wrong_agent_token")
    ends(say(team.blue, "BlueLake"))


def test_pages_of_one_row_are_not_taken_for_the_whole(playing):
    team = playing("paged_reservations")
    team.server.page_cap = 1
    team.plain_reserve(team.green, "a.py", "b.py")
    ends(team.blue.check(["b.py"], require="unclaimed"), "degraded", "listing_incomplete")


def test_a_server_that_can_only_mark_mail_is_not_asked_for_it(playing):
    team = playing("fetch_marks_read", "no_inbox")
    ends(say(team.blue, team.green.agent))
    ends(team.green.inbox(), "degraded", "would_mark_read")
    assert "fetch_inbox" not in team.server.calls


def test_a_server_without_an_inbox_resource_is_taken_at_its_word(playing):
    team = playing("february", "no_inbox")
    ends(say(team.blue, team.green.agent))
    assert len(ends(team.green.inbox()).messages) == 1


def test_sends_carry_a_key(playing):
    team = playing("rust")
    for subject in ("First", "Second"):
        ends(say(team.blue, "BlueLake", subject=subject))
    assert len(set(team.server.idempotency_keys)) == 2


def test_a_dropped_first_message_is_not_sent(playing):
    team = playing("first_message_dropped")
    assert not ends(say(team.blue, team.green.agent), "refused", "not_delivered").unresolved
    assert not team.messages()


def test_names_are_generated_without_nulls_and_refused_when_invalid(playing):
    team = playing("rust")
    ends(team.client("alice").register(program="pytest", model="none"), "refused")
    made = ends(team.client().register(program="pytest", model="none", generate_name=True))
    assert [row["name"] for row in team.rows("agents")] == [made.agent]


def test_a_path_withheld_in_a_race_is_a_conflict_and_the_rest_is_left(playing):
    team = playing("rust")
    blue, green = team.blue, team.green
    team.server.before_reserve = lambda: team.plain_reserve(green, "src/a.py")
    receipt = ends(hold(blue, "src/a.py", "docs/guide.md"), "conflict", "beaten")
    assert [conflict.path for conflict in receipt.conflicts] == ["src/a.py"]
    assert [row.path for row in receipt.left] == ["docs/guide.md"]
    assert team.live() == [("GreenCastle", "src/a.py"), ("BlueLake", "docs/guide.md")]


@pytest.mark.parametrize(
    ("paging", "cap", "count"),
    [
        ("paged_reservations", 2, 4),
        ("paged_reservations", 2, 5),
        ("offset_ignored", 1000, 3),
        ("offset_ignored", 1000, 5),
    ],
)
def test_every_page_of_reservations_is_read(playing, monkeypatch, paging, cap, count):
    monkeypatch.setattr(ledger, "_PAGE", 3)
    team = playing(paging)
    team.server.page_cap = cap
    paths = [f"file{number}.py" for number in range(count)]
    team.plain_reserve(team.green, *paths)
    assert [row.path for row in ends(team.blue.reservations()).reservations] == paths
    ends(hold(team.blue, paths[-1]), "conflict")


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("more", [(), ("no_template_list",), ("query_templates",)])
def test_a_listing_that_is_cut_calls_nothing_unclaimed(playing, tmp_path, more, is_remote):
    root = {"storage_root": tmp_path / "remote"} if is_remote else {}
    team = playing("offset_ignored", *more, **root)
    team.plain_reserve(team.green, "a.py", "b.py", "c.py")
    ends(team.blue.check(["c.py"], require="unclaimed"), "degraded", "listing_incomplete")
    ends(hold(team.blue, "c.py"), "degraded", "listing_incomplete")
    ends(team.blue.doctor(), "degraded", "listing_incomplete")
    assert len(team.live()) == 3


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_capped_thread_is_completed_from_the_inboxes_or_opens_no_gate(
    playing, tmp_path, is_remote
):
    team = playing("rust", **({"storage_root": tmp_path / "remote"} if is_remote else {}))
    message = ends(say(team.blue, team.green.agent, ack_required=True)).message
    ends(team.green.ack(thread="bd-1", message=message.id))
    copy_message(team, message.id, THREAD_CAP, ack_required=f"n = {THREAD_CAP}")
    if is_remote:
        ends(team.blue.thread("bd-1"), "degraded", "thread_incomplete")
        ends(team.blue.gate(thread="bd-1"), "degraded", "thread_incomplete")
    else:
        assert len(ends(team.blue.thread("bd-1")).messages) == THREAD_CAP + 1
        ends(team.blue.gate(thread="bd-1"), "ack_pending")
    ends(team.blue.gate(thread="bd-1", expect=[(message.id, "GreenCastle")]))
    for code in (None, "already_sent"):
        sender = team.other_host("BlueLake", f"host-{code}")
        ends(say(sender, "GreenCastle", subject="Late", key="late"), code=code)


@pytest.mark.parametrize(("newer", "outcome"), [(30, "ack_pending"), (1000, "degraded")])
def test_a_view_cut_before_filtering_opens_no_gate(playing, newer, outcome):
    team = playing("ack_view_cut_first", "mark_read_parameter")
    message = ends(say(team.blue, team.green.agent, ack_required=True)).message
    copy_message(team, message.id, newer, ack_required="0", thread_id="'x'", created_ts=LATER_ON)
    ends(team.blue.gate(thread="bd-1"), outcome)
    ends(team.green.ack(thread="bd-1", message=message.id))
    ends(team.blue.gate(thread="bd-1"), "ok" if newer < 1000 else "degraded")


def test_a_view_that_may_be_full_proves_nothing_of_older_mail(playing):
    team = playing("mark_read_parameter")
    message = ends(say(team.blue, team.green.agent, ack_required=True)).message
    copy_message(team, message.id, 25, thread_id="'x'", created_ts=LATER_ON)
    ends(team.green.ack(thread="bd-1", message=message.id))
    ends(team.blue.gate(thread="bd-1"), "degraded", "proof_incomplete")


def test_a_reused_id_does_not_bring_back_another_messages_recipients(playing):
    team = playing("february")
    ends(say(team.blue, team.red.agent, cc=[team.green.agent], ack_required=True))
    ends(say(team.blue, team.green.agent, thread="other"))
    team.server.differences |= {"message_ids_reused"}
    pending = ends(team.blue.gate(thread="bd-1"), "ack_pending").pending
    assert {pair.recipient for pair in pending} == {"GreenCastle", "RedStone"}
