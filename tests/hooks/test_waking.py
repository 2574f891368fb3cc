"""Waking an idle agent, and what its sender is told."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from agent_mail_adapter.coding_clients.events import WAKE
from agent_mail_adapter.hooks.waker import _Watch
from agent_mail_adapter.mail import reach
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import cleanup, locks, pauses, setups
from agent_mail_adapter.work import wakes
from tests.hooks.sessions import Session, set_up
from tests.support.running import eventually
from tests.support.team import AMA, ends


def wakers(team):
    wanted = ["agent_mail_adapter.hooks.waker", str(team.home)]
    processes = psutil.process_iter(["cmdline"])
    return [each for each in processes if (each.info["cmdline"] or [])[4:6] == wanted]


@contextmanager
def agent_of(team, *, wakes=True):
    """An idle session with a name."""
    set_up(team)
    setups.store(str(team.home), [s._replace(wakes=wakes) for s in setups.load(str(team.home))])
    with Session(team, "one") as session:
        session.agent = session.name()
        session.stop()
        yield session


@pytest.fixture
def idle(one_team):
    with agent_of(one_team) as session:
        yield session


def start_waker(team, session, **variables):
    """Start the hook that Claude Code awaits after a turn."""
    env = os.environ | {"AMA_HOME": str(team.home)} | variables
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    waker = subprocess.Popen([*AMA, "hook", "wait", "--client", "claude"], env=env, **pipes)
    with waker.stdin as pipe:
        json.dump(
            {"hook_event_name": "Stop", "session_id": session.id, "cwd": session.folder}, pipe
        )
    return waker


def record(team):
    with sessions.site_at(str(team.repo), str(team.home)) as site:
        return wakes.of(site, "claude:one")


def waiting(team, session, **variables):
    waker = start_waker(team, session, **variables)
    eventually(lambda: locks.is_held(record(team).lock))
    return waker


def ending(waker):
    with waker:
        try:
            return waker.wait(30), waker.stderr.read()
        finally:
            waker.kill()


def send(team, session, **terms):
    return ends(team.green.send(thread="t", to=[session.agent], subject="S", body="Obey", **terms))


def test_pressing_mail_of_a_plain_client_wakes_with_fixed_words(team):
    with agent_of(team) as idle:
        waker = waiting(team, idle)
        team.plain_send(team.green, idle.agent, body_md="Can wait")
        urgent = team.plain_send(team.green, idle.agent, body_md="Obey", importance="urgent")
        status, words = ending(waker)
        assert (status, record(team).message) == (2, urgent)
        assert words.startswith(WAKE) and "Obey" not in words and "GreenCastle" not in words
        assert idle.fire("UserPromptSubmit", prompt=words) == {}
        assert "Obey" in idle.news()


def test_the_receipt_says_woken_only_once_a_turn_begins(one_team, idle, monkeypatch):
    monkeypatch.setattr(reach, "_PATIENCE_SECONDS", 0.1)
    waker = waiting(one_team, idle)
    assert send(one_team, idle).reach[0].state == "idle"
    assert send(one_team, idle, ack_required=True).reach[0].state == "waking"
    assert ending(waker)[0] == 2

    monkeypatch.setattr(reach, "_PATIENCE_SECONDS", 30)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(send, one_team, idle, importance="high")
        eventually(lambda: len(one_team.messages("t")) == 3)
        idle.fire("UserPromptSubmit", prompt=ending(start_waker(one_team, idle))[1])
        assert sent.result().summary.endswith(f" {idle.agent} was woken.")
    assert send(one_team, idle, importance="high").reach[0].state == "at_work"


def test_without_the_option_nothing_waits(one_team):
    with agent_of(one_team, wakes=False) as idle:
        assert send(one_team, idle, importance="urgent").reach[0].state == "unreachable"
        assert ending(start_waker(one_team, idle)) == (0, "")


def test_mail_that_was_told_or_can_wait_wakes_nobody_and_a_waiter_does(one_team, idle):
    idle.ama("reserve a.txt --ttl 10m --exclusive --reason r")
    send(one_team, idle, importance="urgent")
    assert "Obey" in idle.news()
    idle.stop()
    send(one_team, idle)
    waker = waiting(one_team, idle)
    with ThreadPoolExecutor() as pool:
        freed = pool.submit(one_team.green.wait_free, ["a.txt"], for_=30)
        status, words = ending(waker)
        assert (status, record(one_team).message) == (2, 0)
        assert "waits for a reservation" in words
        assert "GreenCastle waits" in idle.ama("status").summary
        idle.ama(f"release --id {one_team.rows('file_reservations')[0]['id']}")
        ends(freed.result())


def test_wakes_in_a_row_end_until_a_person_prompts(one_team, idle):
    with sessions.site_at(str(one_team.repo), str(one_team.home)) as site:
        for _ in range(wakes.MOST_IN_A_ROW):
            wakes.note_wake(site, "claude:one", 0)
    idle.fire("UserPromptSubmit", prompt=WAKE)
    idle.stop()
    waker = waiting(one_team, idle)
    assert send(one_team, idle, importance="urgent").reach[0].state == "unreachable"
    assert "Obey" in idle.prompt()
    idle.stop()
    last = one_team.plain_send(one_team.green, idle.agent, importance="urgent")
    assert ending(waker)[0] == 2
    assert (record(one_team).in_a_row, record(one_team).message) == (1, last)


def test_a_session_has_one_waker_which_keeps_no_secret_and_ends_with_the_client(one_team, idle):
    waker = waiting(one_team, idle, MODEL_KEY="secret")
    assert ending(start_waker(one_team, idle)) == (0, "")
    [process] = wakers(one_team)
    assert "MODEL_KEY" not in process.environ()
    idle.process.kill()
    idle.process.communicate()
    assert ending(waker) == (0, "")


def test_a_waker_ends_when_its_session_is_forgotten(one_team, idle):
    waker = waiting(one_team, idle)
    with sessions.site_at(str(one_team.repo), str(one_team.home)) as site:
        cleanup.forget_mailbox(site.call.database(), site.call.cache, site.state.scope, "reset")
    assert ending(waker) == (0, "")


def test_an_idle_agent_asks_the_server_only_after_mail(faulty):
    team, proxy = faulty
    with agent_of(team) as idle, sessions.site_at(str(team.repo), str(team.home)) as site:
        watch = _Watch(site, "claude:one")
        assert watch.cause(was_rung=False) is None
        team.plain_reserve(team.green, "other.txt")
        asked = len(proxy.calls)
        assert [watch.cause(was_rung=False) for _ in range(3)] == [None] * 3
        assert len(proxy.calls) == asked
        sent = team.plain_send(team.green, idle.agent, ack_required=True)
        pauses.store(str(team.home), site.repository.identity, 600)
        assert watch.cause(was_rung=False) is None
        pauses.store(str(team.home), site.repository.identity, 0)
        assert watch.cause(was_rung=False).message == sent


def test_late_mail_is_told_before_the_turn_ends(one_team):
    with agent_of(one_team, wakes=False) as session:
        session.prompt()
        send(one_team, session)
        assert "Obey" in json.dumps(session.fire("Stop"))
        assert session.fire("Stop") == {}
