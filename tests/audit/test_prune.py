import json
import os
import signal
import sqlite3
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.admin import prune
from agent_mail_adapter.state import database, journal, moved
from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.audit.report.support import drawn
from tests.audit.test_follow import failure, numbers, sql, write
from tests.audit.test_verify import failures
from tests.support import doomed
from tests.support.team import ends, say


@pytest.fixture
def team(shared_servers, tmp_path, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return with_operator(shared_servers("upstream"), tmp_path)


def pruned(team, to):
    return team.admin.do("prune", before=datetime.now(UTC), to=to)


def results(receipt):
    return [check.result for check in receipt.checks if check.name == "file"]


def test_repeated_prunes_leave_one_chain_and_every_send_key(team, tmp_path, monkeypatch):
    blue, first, second = team.blue, tmp_path / "1.jsonl", tmp_path / "2.jsonl"
    sent = ends(say(blue, team.green.agent, key="once")).message
    head = ends(blue.audit_verify()).head
    before = list(blue.audit_export(all_projects=True))
    ends(team.admin.prune(grant=None, before="0s", to=first), "refused", "no_grant")
    ends(team.admin.preview("prune", before="0s", to=first), "ok", "preview")
    assert "no file" in ends(team.admin.do("prune", before="30d", to=first)).summary
    assert not first.exists()
    ends(pruned(team, first))
    ends(pruned(team, second))
    assert first.stat().st_mode & 0o777 == 0o600
    assert sql(blue, "SELECT count(*) FROM entries") == [(4,)]

    assert ends(say(blue, team.green.agent, key="once"), "ok", "already_sent").message.id == sent.id
    assert results(ends(blue.audit_verify())) == ["unknown"]
    assert results(ends(blue.audit_verify(files=[second, first]))) == ["passed", "passed"]
    assert results(ends(blue.audit_verify(head=head))) == ["passed", "passed"]
    whole = list(blue.audit_export(all_projects=True, after=0))
    assert whole[: len(before)] == before
    assert numbers(whole) == list(range(1, len(whole) + 1))
    list(blue.audit_export())
    listing = ends(blue.audit_list())
    assert str(first) in listing.summary and str(second) in listing.entries[-1].summary
    monkeypatch.setenv("AMA_HOME", str(team.home))
    assert str(second) in drawn(team.repo)["about"]["moved"]

    elsewhere = tmp_path / "saved.jsonl"
    elsewhere.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n"))
    first.unlink()
    assert list(failures(blue.audit_verify(head=head))) == ["head"]
    ends(blue.audit_verify(head=head, files=[elsewhere]))
    ends(failure(blue.audit_export(after=1)), "degraded", "entries_moved")


def test_damage_shows_in_either_part_and_is_never_moved(team, tmp_path):
    blue, file, changed = team.blue, tmp_path / "old.jsonl", tmp_path / "changed.jsonl"
    ends(pruned(team, file))
    lines = file.read_text().splitlines(keepends=True)
    edited = [lines[0].replace('"at":"2', '"at":"1'), *lines[1:]]
    for kept in (lines[1:], lines[:-1], [lines[0], *lines[2:]], edited, [*lines, "{"], []):
        changed.write_text("".join(kept))
        assert list(failures(blue.audit_verify(files=[changed]))) == ["file"]

    with closing(database.connect(blue.home)) as connection:
        row = next(journal.rows(connection))
        connection.execute("DELETE FROM entries WHERE seq = ?", (row.seq,))
        moved_too = f"UPDATE prunes SET last = {row.seq}, head = '{row.hash}'"
        for cover_up in ("SELECT 1", moved_too, "DELETE FROM prunes"):
            connection.execute(cover_up)
            assert list(failures(blue.audit_verify())) == ["missing"]
            preview = team.admin.preview("prune", before="0s", to=tmp_path / "more.jsonl")
            ends(preview, "degraded", "journal_damaged")


def test_no_file_is_overwritten(team, tmp_path, monkeypatch):
    file, real = tmp_path / "old.jsonl", prune._write
    monkeypatch.setattr(prune, "_write", lambda *given: (real(*given), file.write_text("mine")))
    ends(pruned(team, file), "refused", "output_exists")
    ends(team.admin.preview("prune", before="0s", to=file), "refused", "output_exists")
    assert file.read_text() == "mine" and not list(tmp_path.glob(".ama-*"))
    assert results(ends(team.blue.audit_verify())) == []
    for before, to in (("2999-01-01", tmp_path / "new"), ("1d", tmp_path / "no" / "folder")):
        ends(team.admin.preview("prune", before=before, to=to), "invalid")


def die_after(step, admin, fields):
    owner, name = {"write": (prune, "_write"), "link": (os, "link"), "record": (moved, "record")}[
        step
    ]
    real = getattr(owner, name)
    setattr(owner, name, lambda *given: (real(*given), os.kill(os.getpid(), signal.SIGKILL)))
    admin.call("prune", **fields)


def test_a_kill_at_any_step_loses_nothing(team, tmp_path):
    head = ends(team.blue.audit_verify()).head
    for step in ("write", "link", "record"):
        fields = {"before": datetime.now(UTC), "to": tmp_path / step}
        fields["grant"] = team.admin.token("prune", **fields)
        process = doomed.start(die_after, step, team.admin, fields)
        process.join(60)
        assert process.exitcode == -signal.SIGKILL
        ends(team.blue.audit_verify(head=head))
    ends(pruned(team, tmp_path / "last"))
    assert results(ends(team.blue.audit_verify(head=head))) == ["passed", "passed"]
    assert not list(tmp_path.glob(".ama-*"))
    last = json.loads((tmp_path / "last").read_text().splitlines()[-1])["seq"]
    assert sql(team.blue, "SELECT min(seq) FROM entries") == [(last + 1,)]


def test_writers_readers_and_other_prunes_go_on_meanwhile(team, tmp_path):
    blue = Client(project=team.repo, home=team.home)
    write(blue, 150, key="x" * 5000)
    follower = blue.audit_export(follow=True, all_projects=True)
    seen = numbers(follower, 1)
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(pruned, team, tmp_path / name) for name in "ab"]
        writer = pool.submit(write, blue, 50)
        jobs += [pool.submit(blue.audit_verify) for _ in range(3)]
    writer.result()
    for job in jobs:
        ends(job.result())
    [(last,)] = sql(blue, "SELECT max(seq) FROM entries")
    assert seen + numbers(follower, last - 1) == list(range(1, last + 1))
    assert set(results(ends(blue.audit_verify(head=next(blue.audit_export()).hash)))) == {"passed"}


@pytest.mark.parametrize("auto_vacuum", ["INCREMENTAL", "NONE"])
def test_the_space_comes_back_in_bounded_memory(team, tmp_path, auto_vacuum):
    file = team.home / database.FILE
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        assert connection.execute("PRAGMA auto_vacuum").fetchone() == (2,)
        connection.executescript(f"PRAGMA auto_vacuum = {auto_vacuum}; VACUUM")
        for _ in range(200):
            journal.append(connection, "intent", operation="send", key="x" * 50_000)
    fields = {"before": "0s", "to": tmp_path / "old.jsonl"}
    grant = team.admin.token("prune", **fields)
    tracemalloc.start()
    try:
        ends(team.admin.prune(grant=grant, **fields))
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()
    assert sum(path.stat().st_size for path in team.home.glob(f"{file.name}*")) < 300_000
    assert fields["to"].stat().st_size > 10_000_000
