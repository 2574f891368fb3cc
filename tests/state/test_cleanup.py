"""The state stops growing without any command, and its cache may go at any time."""

import sqlite3
import time
from contextlib import closing

import pytest

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.state import cache, cleanup, database
from agent_mail_adapter.state.cache import Cached
from tests.support.team import ends, hold, say


def sizes(home):
    with closing(sqlite3.connect(home / database.FILE)) as connection:
        tables = {*cleanup.WITH_THE_MAILBOX, *cleanup.FOR_GOOD, *cleanup.EXPIRED} - {"entries"}
        return {t: connection.execute(f"SELECT count(*) FROM {t}").fetchone()[0] for t in tables}


def test_reserving_and_releasing_leaves_no_growing_pile(one_team, monkeypatch):
    team = one_team
    monkeypatch.setattr(cleanup, "ENTRIES_BETWEEN", 1)
    for table in ("tracked", "writes"):
        monkeypatch.setitem(cleanup.EXPIRED, table, cleanup.EXPIRED[table].replace("200", "3"))
    [kept] = ends(hold(team.blue, "README.md")).reservations
    sent = ends(say(team.blue, team.green.agent, key="once")).message

    def cycles():
        for _ in range(5):
            ends(team.blue.release(ends(hold(team.blue, "src/a.py")).made))
        return sizes(team.home)

    first = cycles()
    assert (first["tracked"], first["writes"]) == (4, 4)
    assert cycles() == first
    assert ends(say(team.blue, team.green.agent, key="once"), code="already_sent").message == sent
    assert [each.id for each in ends(team.blue.status()).reservations] == [kept.id]
    ends(team.blue.release([kept.id + 1]), code="already_released")  # Its row has long gone.


def test_a_year_later_only_what_must_last_is_left(one_team, monkeypatch):
    team = one_team
    ends(hold(team.blue, "README.md"))
    ends(say(team.blue, team.green.agent))
    before, later = sizes(team.home), time.time() + 366 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    call = Call("test", str(team.home))
    with call.cleanup:
        call.database()
    assert (before["tracked"], before["tenures"]) == (1, 1)
    assert sizes(team.home) == before | {"tracked": 0, "tenures": 0}


@pytest.mark.parametrize("harm", ["deleted", "garbage"])
def test_losing_the_cache_changes_no_answer(team, harm):
    def answers():
        if harm == "deleted":
            (team.home / cache.FILE).unlink(missing_ok=True)
        else:
            (team.home / cache.FILE).write_bytes(b"not a database" * 1000)
        status = ends(team.blue.status())
        conflict = ends(hold(team.green, "src/auth/login.py"), "conflict").conflicts[0]
        return [r.path for r in status.reservations], status.pending, conflict.reservation.path

    ends(hold(team.blue, "src/auth/**"))
    ends(say(team.blue, team.green.agent, ack_required=True))
    pending = ends(team.blue.status()).pending
    assert (team.home / cache.FILE).stat().st_mode & 0o077 == 0
    assert answers() == answers() == (["src/auth/**"], pending, "src/auth/**")


def test_what_a_call_forgets_after_the_cache_was_deleted_is_gone_for_the_others(tmp_path):
    kind, slow, other = Cached("kind", str), Call("a", str(tmp_path)), Call("b", str(tmp_path))
    with slow.cleanup, other.cleanup:
        slow.state("m").cache(kind, "first")
        (tmp_path / cache.FILE).unlink()
        other.state("m").cache(kind, "stale")
        assert slow.state("m").cached(kind) == "stale"
        slow.state("m").cache(kind, None)
        assert other.state("m").cached(kind) is None


def test_a_loss_waits_for_a_holder_that_comes_back_days_later(one_team):
    team = one_team
    [lost] = ends(hold(team.blue, "README.md")).reservations
    team.plain("release_file_reservations", agent_name="BlueLake")
    ends(team.green.reservations())
    with closing(sqlite3.connect(team.home / database.FILE)) as connection, connection:
        connection.execute("UPDATE tracked SET written = written - 3e5, expires = expires - 3e5")
        connection.execute("DELETE FROM last_cleanup")
    ends(team.green.agents())
    assert [each.id for each in ends(team.blue.agents()).lost] == [lost.id]
