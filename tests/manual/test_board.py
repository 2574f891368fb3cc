"""The live board, on a real pseudo-terminal."""

import io
import os
import pty
import select
import signal
import subprocess

from agent_mail_adapter.cli.board import board, watch
from agent_mail_adapter.console.widgets import console
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.overview.operations import STATUS
from tests.support import proxy as faults
from tests.support.team import AMA, ends, hold, parsed_receipt, say
from tests.support.waiters import Waiters
from tests.support.workers import Worker


def journaled_looks(team):
    """Without one that Ctrl-C has cut short."""
    entries = team.client().audit_list(outcome="ok").entries
    return [each.call for each in entries if each.operation == "status"]


def test_the_board_follows_the_ledger_until_ctrl_c(one_team):
    team = one_team
    ends(hold(team.blue, "src/auth/**"))
    screen, terminal = pty.openpty()
    env = os.environ | team.environment() | {"TERM": "xterm", "COLUMNS": "120", "LINES": "40"}

    def await_text(wanted):
        seen = b""
        while wanted not in seen:
            assert select.select([screen], [], [], 60)[0], seen
            seen += os.read(screen, 1 << 16)

    with subprocess.Popen([*AMA, "status", "--watch"], stdout=terminal, env=env) as watcher:
        try:
            await_text(b"src/auth/**")
            ends(say(team.blue, team.green.agent, thread="bd-77", ack_required=True))
            await_text(b"bd-77")
        finally:
            watcher.send_signal(signal.SIGINT)
        await_text(b"\x1b[?1049l")  # The user's own screen is back.
    os.close(screen)
    os.close(terminal)
    assert watcher.returncode == 0
    assert len(journaled_looks(team)) == 1


def test_a_failed_look_shows_no_stale_rows(proxied, proxy):
    ends(hold(proxied.blue, "src/auth/**"))
    proxy.inject("", faults.status(503), times=None)
    screen = io.StringIO()
    console(screen).print(board(proxied.client().status()))
    assert "degraded" in screen.getvalue()
    assert "src/auth" not in screen.getvalue()


def test_a_program_gets_a_line_at_each_change_and_the_board_shows_waiters(
    one_team, monkeypatch, capfd
):
    team = one_team
    ends(hold(team.blue, "src/a.py"))
    (worker := Worker(team.red)).write("README.md")
    with Waiters(team) as waiters:
        steps = [
            lambda: team.blue.check(["src/a.py"]),
            lambda: worker.write("README.md"),
            lambda: waiters.reserve(team.green, "src/"),
        ]

        def look(is_news):
            return execute(STATUS, {"project": team.key}, home=team.home, is_news=is_news)

        def between_looks(seconds):
            if not steps:
                raise KeyboardInterrupt
            steps.pop(0)()

        monkeypatch.setattr("agent_mail_adapter.cli.board.sleep_while_read", between_looks)
        assert watch(look, []) == 0
    first, second = map(parsed_receipt, capfd.readouterr().out.splitlines())
    assert (first.waiting, [each.agent for each in second.waiting]) == ((), ["GreenCastle"])
    assert journaled_looks(team) == [first.id, second.id]
    screen = io.StringIO()
    console(screen).print(board(second))
    assert "GreenCastle" in screen.getvalue().partition("Waiting")[2]
