"""Bounded waits. Changes come between looks, through the hook that progress uses."""

import os
import pty
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import anyio
import pytest

from agent_mail_adapter import AsyncClient
from agent_mail_adapter.engine import polling
from agent_mail_adapter.engine.polling import PAUSE, Backoff
from agent_mail_adapter.models import clock
from tests.support import proxy as faults
from tests.support.running import eventually
from tests.support.team import AMA, ends, hold, parsed_receipt, say


@contextmanager
def between_looks(*steps):
    """Take one step in each pause. The wait must use them all, and need no more."""
    rest = list(steps)

    def pause(*_):
        rest.pop(0)()

    token = PAUSE.set(pause)
    yield
    PAUSE.reset(token)
    assert rest == []


def nothing():
    pass


def waits(team):
    return [e for e in team.client().audit_list().entries if e.operation.startswith("wait")]


def test_only_an_acknowledgement_ends_wait_ack(team):
    blue, green = team.blue, team.green
    ends(blue.wait_ack(thread="bd-1", for_="1h"), "refused", "unknown_thread")
    message = ends(say(blue, green.agent, ack_required=True)).message.id
    late = ends(blue.wait_ack(thread="bd-1", for_=0.1), "ack_pending")
    assert [(pair.message, pair.recipient) for pair in late.pending] == [(message, green.agent)]
    with between_looks(
        lambda: green.reply(thread="bd-1", message=message, to=[blue.agent], body="Seen."),
        lambda: green.ack(thread="bd-1", message=message),
    ):
        ends(blue.wait_ack(thread="bd-1", for_="1m"))
    assert team.acknowledged(message) == {green.agent}
    assert len(waits(team)) == 3


def test_wait_mail_ends_on_matching_mail_only(team):
    blue, green = team.blue, team.green
    old = ends(say(green, blue.agent)).message.id
    assert f"give after {old}" in ends(blue.wait_mail(for_="1h")).summary
    assert ends(blue.wait_mail(after=old, for_=0.1), "no_mail", "no_mail").messages == ()
    with between_looks(
        nothing,
        lambda: say(green, blue.agent, thread="other"),
        lambda: say(green, blue.agent, body="Yours."),
    ):
        receipt = ends(blue.wait_mail(thread="bd-1", after=old, for_="1m"), "ok", None)
    assert [message.body for message in receipt.messages] == ["Yours."]


def test_wait_free_takes_nothing_and_outlasts_a_failed_look(proxied, proxy):
    team, blue = proxied, proxied.blue
    held = ends(hold(team.green, "src/**", exclusive=False))
    ends(blue.wait_free(["src/a.py"], for_="1h", shared=True))
    late = ends(blue.wait_free(["src/a.py"], for_=0.1), "conflict")
    assert late.conflicts[0].reservation.id == held.made[0]
    listed = []
    with between_looks(
        lambda: listed.append(len(proxy.calls)),
        lambda: (listed.append(len(proxy.calls)), proxy.inject("", faults.status(503))),
        lambda: team.green.release(held.made),
    ):
        ends(blue.wait_free(["src/a.py"], for_="1m"))
    listings = [name for name in proxy.calls[slice(*listed)] if "file_reservations" in name]
    assert len(listings) == (team.server.kind == "fork")  # It alone hides a release.
    assert team.live() == []
    proxy.__exit__(None, None, None)
    ends(blue.wait_free(["src/a.py"], for_="1h"), "unavailable")


def test_pauses_grow_and_rest_a_slow_server():
    backoff = Backoff()
    pauses = [backoff.after(0) for _ in range(12)]
    assert pauses == sorted(pauses)
    assert (pauses[0], pauses[-1], backoff.after(3)) == (0.25, 5, 12)


def test_a_cancelled_wait_stops_and_is_journaled(one_team):
    client = AsyncClient(project=one_team.repo, agent=one_team.blue.agent)

    async def impatient():
        with anyio.move_on_after(0.2):
            await client.wait_mail(for_="1h")

    anyio.run(impatient)
    assert [entry.code for entry in eventually(lambda: waits(one_team))] == ["no_mail"]


def test_progress_shows_on_a_terminal_and_stays_out_of_the_receipt(one_team):
    ends(hold(one_team.green, "a.py"))
    screen, terminal = pty.openpty()
    done = subprocess.run(
        [*AMA, "wait", "free", "a.py", "--for", "1"],
        env=os.environ | one_team.environment() | {"TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    )
    os.set_blocking(screen, False)
    assert b"GreenCastle holds a.py" in os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert (done.returncode, parsed_receipt(done.stdout).outcome) == (10, "conflict")


@pytest.mark.parametrize("outcome", ["conflict", "ack_pending", "no_mail"])
def test_a_slow_last_look_leaves_the_state_that_was_seen(faulty, monkeypatch, outcome):
    team, proxy = faulty
    blue, green = team.blue, team.green
    ends(hold(green, "a.py"))
    ends(say(blue, green.agent, ack_required=True))
    monkeypatch.setattr(polling, "_LAST_LOOK_SECONDS", 0.1)
    wait = {
        "conflict": lambda: hold(blue, "a.py", wait=1),
        "ack_pending": lambda: blue.wait_ack(thread="bd-1", for_=1),
        "no_mail": lambda: blue.wait_mail(for_=1),
    }[outcome]
    now = time.monotonic()
    stopped = SimpleNamespace(time=time.time, monotonic=lambda: now)
    monkeypatch.setattr(clock, "time", stopped)

    def run_out_and_hang():
        stopped.monotonic = lambda: time.monotonic() + 1
        proxy.inject("", faults.hang_before, times=None)

    with between_looks(run_out_and_hang):
        receipt = ends(wait(), outcome)
    assert "last look was too slow" in receipt.not_observed[-1]
