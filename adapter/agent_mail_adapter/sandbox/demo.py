"""`ama demo`: three scripted agents in a throwaway repository that is really set up.

The hooks, the commands, git and the server are real. Only the coding clients are played: each is
a process that sends Claude Code's events to the hook. All of it has a home folder of its own, so
the user's settings and state are not touched.
"""

import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from rich.padding import Padding

from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import json_line
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console, text
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.outcome import Outcome, degraded, ok
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.sandbox.foreground import Scene, scene

FILE = "src/auth/login.py"
_INHERITED = ("PATH", "PYTHONPATH", "SYSTEMROOT", "TEMP", "TMPDIR", "LANG", "LC_ALL", "TZ")
_TERMINAL = """
import json, subprocess, sys
for line in sys.stdin:
    done = subprocess.run(**json.loads(line), capture_output=True, encoding="utf-8")
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""
"""Runs the commands that it is sent. The hooks tell clients apart by their processes."""


class _Screen:
    """Tells the story. With `--json` it prints only the receipts."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._console = console(sys.stdout)
        self.home = ""
        """The demo's home folder, which is shown as `~`."""

    def line(self, words: str, style: str = "") -> None:
        if not self._as_json:
            self._console.print(text(words, style))

    def heading(self, words: str) -> None:
        self.line(f"\n{words}", "bold cyan")

    def told(self, agent: str, words: str) -> None:
        """Show what a hook gave an agent's model to read."""
        if not words:
            raise degraded("demo_failed", f"The demo expected the hook to tell {agent} something.")
        if not self._as_json:
            said = text(f"{agent} is told: ", "bold yellow") + text(self._short(words))
            self._console.print(Padding.indent(said, 2))

    def receipt(self, receipt: Receipt) -> None:
        if self._as_json:
            sys.stdout.write(json_line(receipt))
        else:
            shown = Receipt.model_validate_json(self._short(receipt.to_json()))
            self._console.print(Padding.indent(rendered(shown), 2))

    def _short(self, words: str) -> str:
        return words.replace(self.home, "~")


class _Terminal:
    """A person's terminal, or with a name an agent's session of Claude Code."""

    def __init__(self, process: "subprocess.Popen[str]", screen: _Screen, folder: Path, name: str):
        self._process, self._screen, self._folder, self._name = process, screen, folder, name
        self._tool_uses = count()

    def run(self, line: str, given: str = "") -> str:
        """Run a command without a shell, and return its output."""
        assert self._process.stdin and self._process.stdout
        program, *arguments = shlex.split(line)
        order = {"args": [_found(program), *arguments], "input": given, "cwd": str(self._folder)}
        print(json.dumps(order), file=self._process.stdin, flush=True)
        status, output, errors = json.loads(self._process.stdout.readline())
        if status and not output:
            raise degraded("demo_failed", f"The demo could not run `{line}`: {errors.strip()}")
        return str(output)

    def ask(self, line: str, expected: Outcome = Outcome.OK) -> Receipt:
        """Run a command of the adapter, and require its outcome."""
        receipt = Receipt.model_validate_json(self.run(line))
        if receipt.outcome is not expected:
            raise degraded("demo_failed", f"The demo expected {expected}: {receipt.summary}")
        return receipt

    def types(self, line: str, expected: Outcome = Outcome.OK) -> Receipt:
        """Show a command of the adapter, run it, and show its receipt."""
        self._screen.line(f"{self._name} $ {line}".strip(), "bold")
        receipt = self.ask(line, expected)
        self._screen.receipt(receipt)
        return receipt

    def hook(self, event: str, **fields: Any) -> str:
        """Send the hook an event, and return what the model would read."""
        sent = {"hook_event_name": event, "session_id": self._name, "cwd": str(self._folder)}
        output = self.run("ama hook event --client claude", json.dumps(sent | fields))
        answer = json.loads(output or "{}").get("hookSpecificOutput", {})
        return str(answer.get("permissionDecisionReason") or answer.get("additionalContext", ""))

    def edits(self, line: str) -> str:
        """Write the file with the edit tool unless that is denied; return what the model reads."""
        self._screen.line(f"{self._name} edits {FILE}: {line}", "bold")
        use = {
            "tool_name": "Write",
            "tool_input": {"file_path": str(self._folder / FILE)},
            "tool_use_id": f"{self._name}-{next(self._tool_uses)}",
        }
        if denial := self.hook("PreToolUse", **use):
            return denial
        (self._folder / FILE).write_text(f"{line}\n", "utf-8")
        return self.hook("PostToolUse", **use)

    def news(self) -> str:
        """Take a step that only reads, and return what the model reads after it."""
        return self.hook("PostToolUse", tool_name="Read")


def _found(program: str) -> str:
    """Find a program, and prefer this installation's `ama` and `ama-admin` to any other."""
    own = [os.path.dirname(os.path.abspath(sys.argv[0])), sysconfig.get_path("scripts")]
    found = shutil.which(program, path=os.pathsep.join([*own, *os.get_exec_path()]))
    if not found:
        raise degraded("demo_failed", f"The demo needs `{program}`; put it on the PATH.")
    return found


@contextmanager
def _terminal(stage: Scene, screen: _Screen, folder: Path, agent: str = "") -> Iterator[_Terminal]:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    env |= dict.fromkeys(("HOME", "USERPROFILE"), screen.home)
    env |= {"AMA_HOME": str(stage.home), "PYTHONUSERBASE": site.getuserbase()}
    env |= {"GIT_CONFIG_NOSYSTEM": "1"}
    if agent:
        env |= {"AGENT_NAME": agent, "CLAUDE_CODE_SESSION_ID": agent}
    # In a session of its own, so that Ctrl-C lets its command finish before the folder goes.
    with subprocess.Popen(
        [sys.executable, "-ISc", _TERMINAL],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=env,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield _Terminal(process, screen, folder, agent)
        finally:
            process.communicate()


def _set_up(stage: Scene, screen: _Screen, you: _Terminal) -> None:
    (stage.project / FILE).write_text("def login(): ...\n", "utf-8")
    you.run("git symbolic-ref HEAD refs/heads/main")
    you.run("git add .")
    you.run("git -c user.name=Demo -c user.email=demo@example.invalid commit -m Start")
    you.run("git worktree add ../shop-red -b red")
    server = ["--url", stage.server.url, "--storage-root", str(stage.server.storage_root)]
    you.ask(f"ama-admin setup --yes --client claude --no-resident {shlex.join(server)}")
    screen.line(
        "\nThe repository ~/shop is set up. BlueLake and GreenCastle work there, and RedStone in "
        "the worktree ~/shop-red. The agents are scripted; the hooks, git and the server are real."
    )


def _play(
    screen: _Screen, you: _Terminal, blue: _Terminal, green: _Terminal, red: _Terminal
) -> None:
    screen.heading("1. An edit of another agent's file is stopped")
    blue.edits("def login(user): ...")
    screen.told("GreenCastle", green.edits("def sign_in(): ..."))

    screen.heading("2. Work that is thrown away can be got back")
    screen.line("$ git reset --hard", "bold")
    you.run("git reset --hard")
    screen.told("BlueLake", blue.news())
    blue.types(f"ama saved restore --id {you.ask('ama saved list --by BlueLake').saved[0].id}")

    screen.heading("3. A merge conflict between two worktrees is told when it is made")
    screen.told("RedStone", red.edits("def login(token): ..."))
    screen.told("BlueLake", blue.news())
    you.types("ama conflicts", Outcome.CONFLICT)

    screen.heading("4. Agents can reserve files in every worktree, and write to each other")
    blue.types("ama reserve docs/login.md --ttl 15m --exclusive --reason bd-42")
    red.types("ama reserve 'docs/**' --ttl 15m --exclusive --reason bd-43", Outcome.CONFLICT)
    mail = "--subject Docs --body 'May I have docs/ next?' --ack-required"
    red.types(f"ama send --thread bd-43 --to BlueLake {mail}")
    screen.told("BlueLake", blue.news())
    red.types("ama gate --thread bd-43", Outcome.ACK_PENDING)
    blue.types("ama ack --thread bd-43 --message 1")
    red.types("ama gate --thread bd-43")
    blue.types("ama release --reason bd-42")


def parser(command: Command) -> Parser:
    return Parser(f"ama {command.name}", command.summary, command.example)


def main(command: Command, arguments: Sequence[str]) -> int:
    parser(command).fields(arguments)
    screen = _Screen("--json" in arguments)
    with scene() as stage, ExitStack() as stack:
        shop, screen.home = stage.project, str(stage.project.parent.resolve())
        places = {"": shop, "BlueLake": shop, "GreenCastle": shop}
        places["RedStone"] = shop.with_name("shop-red")
        you, *agents = (
            stack.enter_context(_terminal(stage, screen, folder, agent))
            for agent, folder in places.items()
        )
        _set_up(stage, screen, you)
        _play(screen, you, *agents)
    screen.line("")
    done = ok("The demo is over; its server and its repository are removed.")
    screen.receipt(record(command.name, done))
    return 0


COMMAND = Command(
    "demo",
    "Watch scripted agents meet the real hooks, in a throwaway repository.",
    "ama demo",
    parser,
    main,
)
