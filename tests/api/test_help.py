"""`--help` works anywhere on a line, unless it is data."""

import json
import subprocess
import sys

import pytest

from tests.api.support import PROGRAMS, printed


@pytest.mark.parametrize("program", PROGRAMS)
def test_every_command_gives_help_wherever_it_is_asked(program, capfd):
    for name in PROGRAMS[program]:
        for line in (
            f"{name} --timeout 1 --timeout 2 stray --unknown --help --json",
            f"-h {name}",
            f"--project status {name} --help",
            f"help {name}",
        ):
            assert printed(f"{program} {line}", capfd).startswith(f"usage: {program} {name} ")


def test_a_group_lists_its_commands(capfd):
    page = printed("ama audit --json --limit 1 --help", capfd)
    assert "audit verify" in page
    assert "force-release" not in page


@pytest.mark.parametrize(
    "line",
    [
        "ama reserve -- --help",
        "ama send --subject --help",
        "ama send --to -h",
        "ama send --subject=--help",
        "ama run -- git --help",
        "ama --subject --help",
        "ama unknown -- --help",
        "ama-admin backup --to --help",
    ],
)
def test_data_is_no_request_for_help(line, capfd):
    assert json.loads(printed(line, capfd))["outcome"] == "invalid"


def hook(*words):
    line = [sys.executable, "-m", "agent_mail_adapter", "hook", "--client", "claude", *words]
    return subprocess.run(line, input="{}", capture_output=True, text=True, check=True).stdout


def test_the_hook_gives_help_but_still_denies_when_the_word_is_a_value():
    assert hook("--help").startswith("usage: ama hook ")
    answer = json.loads(hook("--agent", "--help"))["hookSpecificOutput"]
    assert answer["permissionDecision"] == "deny"
