"""Signals to `ama` while the server has its write."""

import os
import signal
import subprocess

import pytest

from tests.support import proxy as faults
from tests.support.faults import SEND, until
from tests.support.team import AMA, ends, parsed_receipt

pytestmark = [pytest.mark.slow, pytest.mark.with_resident]

LETTER = ("send", "--thread", "bd-1", "--to", "GreenCastle", "--subject", "S", "--body", "B")


def sending(team, proxy):
    proxy.inject(SEND, faults.hang_after)
    env = os.environ | team.environment("BlueLake")
    process = subprocess.Popen([*AMA, *LETTER], env=env, stdout=subprocess.PIPE, text=True)
    until(team.messages)
    return process


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_has_a_receipt_and_is_not_sent_again(faulty, number):
    team, proxy = faulty
    with sending(team, proxy) as process:
        process.send_signal(number)
        receipt = ends(parsed_receipt(process.communicate()[0]), "degraded", "interrupted")
    assert process.returncode == 15
    assert team.client().audit_list().entries[-1].call == receipt.id
    ends(team.ama("BlueLake", *LETTER), "ok", "already_sent")
    assert len(team.messages()) == 1


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_command_does_nothing_more(faulty, number):
    team, proxy = faulty
    with sending(team, proxy) as process:
        process.send_signal(number)
        assert process.communicate(timeout=20)[0] == ""
    assert process.returncode == -number
    assert team.client().audit_list().entries[-1].kind == "intent"
    ends(team.ama("BlueLake", *LETTER), "ok", "already_sent")
    assert len(team.messages()) == 1
