import asyncio
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing
from itertools import islice
from types import SimpleNamespace

import pytest

from agent_mail_adapter import AsyncClient, Client, OutcomeError
from agent_mail_adapter.audit import feed
from agent_mail_adapter.cli import export
from agent_mail_adapter.console import output
from agent_mail_adapter.state import database, journal
from tests.support.team import AMA, ends, parsed_receipt


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Unbound, with three refusals in its journal."""
    monkeypatch.setattr(feed, "POLL_SECONDS", 0.005)
    client = Client(project=tmp_path, home=tmp_path / "state", agent="BlueLake")
    for _ in range(3):
        ends(client.reservations(), "refused")
    return client


def write(client, count, agent="BlueLake", **more):
    for _ in range(count):
        with closing(database.connect(client.home)) as connection:
            journal.append(connection, "intent", operation="send", agent=agent, **more)


def sql(client, statement):
    with closing(database.connect(client.home)) as connection:
        return connection.execute(statement).fetchall()


def numbers(entries, count=None):
    return [found.seq for found in islice(entries, count)]


def failure(entries):
    with pytest.raises(OutcomeError) as raised:
        next(entries)
    return raised.value.receipt


def test_a_filtered_follower_has_each_entry_of_concurrent_writers_once(client):
    with ThreadPoolExecutor(3) as pool:
        for name in ("RedStone", "BlueLake", "RedStone"):
            pool.submit(write, client, 60, name)
        with closing(client.audit_export(follow=True, by="redstone")) as entries:
            seen = numbers(entries, 50)
        with closing(client.audit_export(follow=True, by="redstone", after=seen[-1])) as entries:
            seen += numbers(entries, 70)
    stored = sql(client, "SELECT seq FROM entries WHERE entry ->> 'agent' = 'RedStone'")
    assert seen == [seq for (seq,) in stored]
    exports = [e for e in client.audit_list(limit=200).entries if e.operation == "audit export"]
    assert [e.summary for e in exports] == [
        f"Exported 50 entries, up to entry {seen[49]}.",
        f"Exported 70 entries, up to entry {seen[-1]}.",
    ]


def test_the_async_iterator_waits_and_can_be_cancelled(client):
    async def follow():
        waiting = AsyncClient(project=client.project, home=client.home)
        async with aclosing(waiting.audit_export(after=2, follow=True)) as entries:
            assert (await anext(entries)).seq == 3
            coming = asyncio.ensure_future(anext(entries))
            await asyncio.to_thread(write, client, 1)
            assert (await coming).entry["operation"] == "send"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(entries), 0.05)
        return [found.seq async for found in waiting.audit_export(after=3)]

    assert asyncio.run(follow()) == [4, 5]


def test_a_limit_is_for_the_past_and_until_ends_the_wait(client):
    entries = client.audit_export(follow=True, limit=1)
    assert numbers(entries, 1) == [3]
    write(client, 2)
    assert numbers(entries, 2) == [4, 5]
    assert numbers(client.audit_export(follow=True, until="0s")) == [1, 2, 3, 4, 5]
    ends(failure(client.audit_export(after=1, limit=1)), "invalid")
    ends(failure(client.audit_export(after=99)), "degraded", "journal_replaced")


@pytest.mark.parametrize("harm", ["deleted", "begun anew", "older copy"])
def test_a_follower_never_goes_on_in_another_journal(client, tmp_path, harm):
    file = tmp_path / "state" / database.FILE
    shutil.copy(file, tmp_path / "copy")
    write(client, 1)
    entries = client.audit_export(follow=True)
    assert numbers(entries, 4) == [1, 2, 3, 4]
    file.unlink()
    if harm == "deleted":
        ends(failure(entries), "degraded", "journal_damaged")
        assert not file.exists()
        return
    if harm == "older copy":
        shutil.copy(tmp_path / "copy", file)
    write(client, 6)
    ends(failure(entries), "degraded", "journal_replaced")
    if harm == "begun anew":
        ends(failure(client.audit_export(after=4)), "degraded", "journal_replaced")


@pytest.mark.parametrize("harm", ["DELETE FROM entries", "UPDATE entries SET entry = '{'"])
def test_a_follower_stops_at_a_hole(client, harm):
    sql(client, f"{harm} WHERE seq = 2")
    entries = client.audit_export(follow=True)
    assert numbers(entries, 1) == [1]
    assert "entry 2" in ends(failure(entries), "degraded", "journal_damaged").summary


def following(client):
    line = [*AMA, "audit", "export", "--project", client.project, "--after", "2", "--follow"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(line, env=os.environ | {"AMA_HOME": client.home}, bufsize=0, **pipes)


def test_ctrl_c_ends_the_command_after_a_whole_line(client):
    with following(client) as process:
        assert json.loads(process.stdout.readline())["seq"] == 3
        write(client, 3, key="x" * 200_000)
        begun = process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert json.loads(begun + output)["seq"] == 4
    assert ends(parsed_receipt(errors.decode())).summary == "Exported 2 entries, up to entry 4."
    assert process.returncode == 0


def test_the_command_needs_no_poll_off_linux(client, monkeypatch, capfd):
    monkeypatch.delattr(select, "poll")
    for platform in ("win32", "darwin"):
        for module in (export, output):
            monkeypatch.setattr(
                module, "sys", SimpleNamespace(platform=platform, stdout=sys.stdout)
            )
        export._write(feed.Feed({"project": client.project}, str(client.home)), [])
        lines = capfd.readouterr().out.splitlines()
        assert [json.loads(line)["seq"] for line in lines] == [1, 2, 3]
        output.sleep_while_read(0)


def test_an_idle_command_ends_when_its_reader_does(client):
    with following(client) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.wait(60) == 15
        ends(parsed_receipt(process.stderr.read().decode()), "degraded", "output_failed")
