"""A suspended call holds nobody up, or else is named."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.support.faults import until
from tests.support.team import ends, hold

HOLDER = """
import sys
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import database, locks
home, subject = sys.argv[1:]
with locks.turn(home, subject, Deadline(9)) if subject else database.transaction(database.connect(home)):
    print(flush=True)
    sys.stdin.readline()
sys.stdin.readline()
"""  # noqa: E501


@contextmanager
def holder(home, subject):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", HOLDER, str(home), subject]
    with subprocess.Popen(command, bufsize=0, process_group=0, **pipes) as process:
        process.stdout.readline()
        try:
            yield process
        finally:
            process.kill()


def await_suspension(process):
    until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


@pytest.fixture(params=["turn", "transaction"])
def subject(request, one_team):
    return str(one_team.server.storage_root) if request.param == "turn" else ""


def test_ctrl_z_waits_until_the_lock_is_free(one_team, subject):
    blue = one_team.blue
    with holder(one_team.home, subject) as process:
        process.send_signal(signal.SIGTSTP)
        process.stdin.write(b"\n")
        await_suspension(process)
        ends(hold(blue, "a.py"))
        ends(blue.doctor())


def test_a_stopped_holder_is_named(one_team, subject):
    hurried = one_team.client(one_team.blue.agent, timeout=1)
    with holder(one_team.home, subject) as process:
        process.send_signal(signal.SIGSTOP)
        await_suspension(process)
        for receipt in (hold(hurried, "a.py"), hurried.doctor()):
            assert f"kill -CONT {process.pid}" in ends(receipt, "degraded").summary
        assert receipt.code == "held_up"
