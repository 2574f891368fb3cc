"""The pages that share one example repository, typed into shells against a real server."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.sandbox.environment import cache_directory
from tests.manual.pages import blocks
from tests.support.running import eventually
from tests.support.servers import git
from tests.support.team import CHECKOUT, parsed_receipt

pytestmark = pytest.mark.slow

PAGES = [CHECKOUT / "docs" / f"{name}.md" for name in ("conflicts", "reserving", "mail")]


class Terminal:
    def __init__(self, stack, env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.shell = stack.enter_context(subprocess.Popen(["bash"], env=env, text=True, **pipes))
        stack.callback(self.shell.kill)
        self.is_busy, self.receipts = False, []

    def start(self, script):
        self.finish()
        print(script, "echo typed", sep="\n", file=self.shell.stdin, flush=True)
        self.is_busy = True

    def finish(self):
        while self.is_busy:
            line = self.shell.stdout.readline()
            self.is_busy = line not in ("typed\n", "")
            if line.startswith("{"):
                self.receipts.append(parsed_receipt(line))


def without_particulars(text):
    """Folders, times, ids and commits differ from run to run."""
    return re.sub(r"(?<!\S)/\S+|\b[0-9a-f]*\d[0-9a-f]*", "_", " ".join(text.split()))


def shown_answers(page):
    for block in blocks(page, "text"):
        if answer := re.match(r'(?:ok|conflict \(\w+\))  (.*?\.)\n(?![a-z"])', block, re.S):
            yield without_particulars(answer[1])


def test_the_pages_give_the_answers_that_they_show(tmp_path):
    home, shop = tmp_path.resolve(), tmp_path.resolve() / "shop"
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.invalid\n")
    env = {name: os.environ[name] for name in ("AMA_HOME", "PYTHONPATH") if name in os.environ}
    env |= {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env["AMA_CACHE"] = str(cache_directory())
    with ExitStack() as stack:
        blue, green = Terminal(stack, env), Terminal(stack, env)
        # Answering at a terminal has tests of its own.
        setup = "ama-admin setup --yes --own-server --client claude"
        for script in [script for page in PAGES for script in blocks(page, "sh")]:
            terminal = green if script.startswith("# As GreenCastle") else blue
            terminal.start(script.replace("ama-admin setup", setup))
            if terminal is green and "--wait" in script:
                eventually(lambda: Client(project=shop).status().waiting)
            else:
                terminal.finish()
        assert Client(project=shop).reservations().reservations == ()

    receipts = blue.receipts + green.receipts
    assert [receipt.code for receipt in receipts if receipt.outcome != "ok"] == [
        "would_conflict",
        "overlap",
    ]
    [conflict] = [each for receipt in receipts for each in receipt.merge_conflicts]
    assert [side.branch for side in conflict.sides] == ["blue", "green"]
    shown = [answer for page in PAGES for answer in shown_answers(page)]
    assert len(shown) == 11
    assert set(shown) - {without_particulars(receipt.summary) for receipt in receipts} == set()
    typed = [script for page in PAGES for script in blocks(page, "sh")]
    # `ama run` gives its receipt on standard error.
    assert len(receipts) == len(re.findall(r"(?m)^ama(?! run)", "".join(typed)))
    assert "login(user)" in (home / "shop-green/src/auth.py").read_text()
    assert git(home / "shop-green", "log", "-1", "--format=%s").strip() == "Pass the user to login"
