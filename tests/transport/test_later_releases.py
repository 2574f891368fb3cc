import stat
from contextlib import closing

import pytest

from agent_mail_adapter.state import database, journal
from agent_mail_adapter.surfaces.mcp import surface
from tests.support.team import Team, ends, hold, say
from tests.transport.later import THREAD_CAP, LaterRelease


@pytest.fixture
def later(server, proxy):
    script = LaterRelease(server)
    proxy.inject("", script, times=None)
    return script


@pytest.fixture
def team(server, proxy, later, tmp_path):
    return Team(server, tmp_path, url=proxy.url)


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


def test_tokens_are_presented_kept_private_and_never_shown(team, later):
    blue, green = team.blue, team.green
    receipts = [blue.register(program="pytest", model="newer"), hold(blue, "src/a.py")]
    receipts.append(say(blue, "GreenCastle", ack_required=True))
    lease, message = receipts[1].reservations[0], receipts[2].message
    receipts += [green.inbox(), green.ack(thread="bd-1", message=message.id)]
    receipts += [blue.gate(thread="bd-1"), blue.renew([lease.id], extend="5m"), blue.status()]
    receipts += [team.client("bluelake").release([lease.id]), blue.doctor()]
    for receipt in receipts:
        ends(receipt)
    later.tokens["BlueLake"] = "rotated elsewhere"
    receipts.append(ends(say(blue, "GreenCastle", subject="Again"), "refused"))
    assert "Invalid token [token]" in receipts[-1].summary

    with closing(database.connect(str(team.home))) as connection:
        shown = [row.entry for row in journal.rows(connection)] + [r.to_json() for r in receipts]
    assert len(later.issued) == 3
    assert not [token for token in later.issued if token in "".join(shown)]
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (team.home, *team.home.rglob("*"))}
    assert modes == {0o600, 0o700}


def test_reading_marks_nothing_and_sends_carry_a_key(team, later):
    first = ends(say(team.blue, team.green.agent)).message
    ends(say(team.blue, "GreenCastle", subject="Second"))
    assert len(ends(team.green.inbox()).messages) == 2
    query = "SELECT read_ts FROM message_recipients WHERE message_id = ?"
    assert team.server.sql(query, first.id) == [{"read_ts": None}]
    assert len(set(later.idempotency_keys) - {None}) == 2


def test_names_are_generated_without_nulls_and_refused_when_invalid(team):
    ends(team.client("alice").register(program="pytest", model="none"), "refused")
    made = ends(team.client().register(program="pytest", model="none", generate_name=True))
    assert [row["name"] for row in team.rows("agents")] == [made.agent]


def test_a_withheld_path_is_a_conflict_and_the_rest_is_left(team, later):
    blue, green = team.blue, team.green
    later.before_reserve = lambda: team.plain_reserve(green, "src/a.py")
    receipt = ends(hold(blue, "src/a.py", "docs/guide.md"), "conflict", "beaten")
    assert [conflict.path for conflict in receipt.conflicts] == ["src/a.py"]
    assert [row.path for row in receipt.left] == ["docs/guide.md"]
    assert team.live() == [("GreenCastle", "src/a.py"), ("BlueLake", "docs/guide.md")]


@pytest.mark.parametrize(("takes_offset", "count"), [(True, 4), (True, 5), (False, 3), (False, 5)])
def test_every_page_of_reservations_is_read(team, later, monkeypatch, takes_offset, count):
    monkeypatch.setattr(surface, "_PAGE", 3)
    later.takes_offset, later.page_cap = takes_offset, 2 if takes_offset else 1000
    paths = [f"file{number}.py" for number in range(count)]
    team.plain_reserve(team.green, *paths)
    assert [row.path for row in ends(team.blue.reservations()).reservations] == paths
    ends(hold(team.blue, paths[-1]), "conflict")


def test_a_release_counted_as_none_is_judged_by_the_ledger(team):
    [lease] = ends(hold(team.blue, "src/a.py")).reservations
    assert [row.id for row in ends(team.blue.release([lease.id])).released] == [lease.id]
    assert team.live() == []


def test_a_capped_thread_opens_no_gate(team):
    message = ends(say(team.blue, team.green.agent, ack_required=True)).message
    ends(team.green.ack(thread="bd-1", message=message.id))
    copy_message(team, message.id, THREAD_CAP)
    ends(team.blue.thread("bd-1"), "degraded", "thread_incomplete")
    ends(team.blue.gate(thread="bd-1"), "degraded", "thread_incomplete")
    ends(team.blue.gate(thread="bd-1", expect=[(message.id, "GreenCastle")]))


@pytest.mark.parametrize(("newer", "outcome"), [(30, "ack_pending"), (1000, "degraded")])
def test_a_view_cut_before_filtering_opens_no_gate(team, newer, outcome):
    message = ends(say(team.blue, team.green.agent, ack_required=True)).message
    later_on = "datetime(created_ts, n || ' seconds')"
    copy_message(team, message.id, newer, ack_required="0", thread_id="'x'", created_ts=later_on)
    ends(team.blue.gate(thread="bd-1"), outcome)
