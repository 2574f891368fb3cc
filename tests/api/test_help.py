"""`--help` works anywhere on a line, unless it is data."""

import json
import re
import subprocess
import sys

import pytest

from agent_mail_adapter.admin import command as admin
from agent_mail_adapter.cli import help
from tests.api.support import PROGRAMS, printed


@pytest.mark.parametrize(("program", "page"), [("ama", help.PAGE), ("ama-admin", admin.PAGE)])
def test_the_first_page_leads_with_few_commands_and_names_each_once(program, page):
    _, every_day, by_job, _ = page.split("\n\n")
    named = re.findall(r"(?m)^  (\S.*?)  ", every_day)
    assert len(named) <= 12
    for entry in ", ".join(re.findall(r"(?m)^  \S.*?  +(.*)", by_job)).split(", "):
        group, _, words = entry.rpartition(" ")
        named += [f"{group} {word}".strip() for word in words.split("|")]
    assert sorted(named) == sorted({re.sub("^grant .*", "grant", n) for n in PROGRAMS[program]})


def test_the_first_page_loads_no_command():
    line = [sys.executable, "-Ximporttime", "-m", "agent_mail_adapter", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert help.PAGE in done.stdout
    assert "pydantic" not in done.stderr


def test_help_all_describes_every_command(capfd):
    page = printed("ama help all", capfd)
    assert [each.name for each in PROGRAMS["ama"].values() if each.summary not in page] == []


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("ama", "is missing"),
        ("ama --agent BlueLake inbox", "goes before any option"),
        ("ama stauts", "did you mean `ama status`?"),
        ("ama wait_free a.py", "did you mean `ama wait free`?"),
        ("ama save list", "did you mean `ama saved list`?"),
        ("ama saved", "`ama saved` needs one of these next: list, restore, forget"),
        ("ama setup", "run `ama-admin setup`"),
        ("ama-admin status", "run `ama status`"),
        ("ama-admin set-up", "did you mean `ama-admin setup`?"),
        ("ama secret-token", "is not known; `ama --help` lists the commands"),
    ],
)
def test_a_line_without_a_command_is_told_what_was_meant(line, advice, capfd):
    receipt = printed(line, capfd)
    assert advice in json.loads(receipt)["summary"]
    assert "secret" not in receipt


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
