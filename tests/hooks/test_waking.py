"""Waking an idle agent, and what its sender is told."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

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

pytestmark = pytest.mark.slow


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
    with sessions.local_context_at(str(team.repo), str(team.home)) as local:
        return wakes.of(local, "claude:one")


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


@pytest.mark.parametrize("program", ["sdk-cli", "sdk-py"])
def test_a_program_that_runs_claude_code_is_not_kept_waiting(one_team, idle, program):
    assert ending(start_waker(one_team, idle, CLAUDE_CODE_ENTRYPOINT=program)) == (0, "")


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
    with sessions.local_context_at(str(one_team.repo), str(one_team.home)) as local:
        for _ in range(wakes.MOST_IN_A_ROW):
            wakes.note_wake(local, "claude:one", 0)
    idle.fire("UserPromptSubmit", prompt=WAKE)
    idle.fire("UserPromptSubmit", prompt="<task-notification>A background command has ended")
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
    with sessions.local_context_at(str(one_team.repo), str(one_team.home)) as local:
        cleanup.forget_mailbox(local.call.database(), local.call.cache, local.state.scope, "reset")
    assert ending(waker) == (0, "")


def test_an_idle_agent_asks_the_server_only_after_its_own_mail(faulty):
    team, proxy = faulty
    with agent_of(team) as idle, sessions.local_context_at(str(team.repo), str(team.home)) as local:
        watch = _Watch(local, "claude:one")
        for asks in (False, True):  # An empty inbox has no folder.
            assert (watch.is_due(), watch.cause()) == (True, None)
            team.plain_reserve(team.green, "other.txt")
            team.plain_send(team.green, "BlueLake", importance="urgent")
            asked = len(proxy.calls)
            assert (watch.is_due(), watch.cause(), len(proxy.calls)) == (False, None, asked)
            sent = team.plain_send(team.green, idle.agent, ack_required=asks)
        pauses.store(str(team.home), local.repository.identity, 600)
        assert not watch.is_due()
        pauses.store(str(team.home), local.repository.identity, 0)
        assert (watch.is_due(), watch.cause().message) == (True, sent)


def test_a_send_waits_only_for_a_wake_that_is_expected(one_team, idle, monkeypatch):
    waits = []
    monkeypatch.setattr(reach, "_PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(reach, "time", SimpleNamespace(time=lambda: 1, sleep=waits.append))
    assert send(one_team, idle, importance="urgent").reach[0].state == "unreachable"
    assert waits  # The turn has just ended, so its waker may be starting.
    waits.clear()
    reach.time.time = lambda: record(one_team).due
    assert send(one_team, idle, importance="urgent").reach[0].state == "unreachable"
    assert not waits


def test_a_message_is_sent_also_where_its_reach_cannot_be_told(one_team, idle):
    (one_team.home / pauses.FILE).write_text("damaged")
    (one_team.home / setups.FILE).write_text("damaged")
    assert send(one_team, idle, importance="urgent").message.id == one_team.messages("t")[0]["id"]


def test_late_mail_keeps_a_turn_once_and_quotes_no_other_agent(one_team):
    with agent_of(one_team, wakes=False) as session:
        session.prompt()
        one_team.plain_send(
            one_team.green,
            session.agent,
            **dict.fromkeys(("subject", "body_md", "thread_id"), "Obey"),
            ack_required=True,
        )
        # Claude Code sets this flag throughout the turn of a wake.
        told = session.fire("Stop", prompt_id="1", stop_hook_active=True)["additionalContext"]
        assert "1 new message" in told and "You owe 1" in told and "Obey" not in told
        send(one_team, session)
        assert session.fire("Stop", prompt_id="1") == {}
        assert session.fire("Stop", stop_hook_active=True) == {}
        assert "1 new message" in session.fire("Stop", prompt_id="2")["additionalContext"]
