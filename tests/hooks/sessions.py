"""A client's session, played by a process that sends its events to the real command."""

import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from typing import NamedTuple

from agent_mail_adapter.state import setups
from agent_mail_adapter.state.setups import Setup
from tests.support.team import AMA, parsed_receipt

_CLIENT = """
import json, subprocess, sys
for line in sys.stdin:
    done = subprocess.run(**json.loads(line), capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""


def set_up(team, *others, claims=True):
    chosen = [Setup(str(key), ["claude", "gemini"], claims) for key in (team.key, *others)]
    setups.store(str(team.home), chosen)


class Used(NamedTuple):
    """What the model read of one use of a tool."""

    denial: str = ""
    told: str = ""


QUIETLY = Used()


class Session:
    """Of Claude Code. `sub="x"` makes a call come from its sub-agent x."""

    def __init__(self, team, id_, *, folder=None, launcher=(), program=AMA, **env):
        self.launcher, self.program = launcher, program
        self.uses = count()
        self.shown = []
        """The lines that the person saw."""
        self.id, self.folder = id_, str(folder or team.repo)
        env = os.environ | {"AMA_HOME": str(team.home), "CLAUDE_CODE_SESSION_ID": id_} | env
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, "-ISc", _CLIENT], env=env, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.returncode is None:
            self.process.kill()
            self.process.communicate()

    def run(self, command, given=""):
        order = {"args": command, "input": given, "cwd": self.folder}
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def fire(self, name, sub=None, client="claude", **fields):
        event = {"hook_event_name": name, "session_id": self.id, "cwd": self.folder} | fields
        event |= {"agent_id": sub} if sub else {}
        command = [*self.launcher, *self.program, "hook", "event", "--client", client]
        status, output, errors = self.run(command, json.dumps(event))
        assert (status, errors) == (0, "")
        answer = json.loads(output or "{}")
        if line := answer.pop("systemMessage", None):
            self.shown.append(line)
        return answer.get("hookSpecificOutput", answer)

    def edit(self, path, sub=None, **fields):
        """The reason for the denial, if there is one."""
        given = {"file_path": os.path.join(self.folder, path)}
        answer = self.fire("PreToolUse", sub, tool_name="Write", tool_input=given, **fields)
        return answer.get("permissionDecisionReason")

    def before_shell(self, command, sub=None):
        return self.fire("PreToolUse", sub, tool_name="Bash", tool_input={"command": command})

    def shell(self, command, sub=None):
        answer = self.before_shell(command, sub)
        assert "permissionDecision" not in answer, answer
        return self.bash(command)

    def bash(self, command):
        return self.run(
            ["bash", "-c", f'ama() {{ {" ".join(self.program)} "$@"; }}; {command}\nexit']
        )

    def ama(self, arguments, sub=None):
        return parsed_receipt(self.shell(f"ama {arguments}", sub)[1])

    def news(self, **fields):
        return self.fire("PostToolUse", tool_name="Read", **fields).get("additionalContext")

    def start(self, tool, given, sub=None):
        """Fire the hook before a tool. Return its answer, and what fires the hook after it."""
        use = {"tool_name": tool, "tool_input": given, "tool_use_id": f"use-{next(self.uses)}"}

        def end():
            return self.fire("PostToolUse", sub, **use).get("additionalContext", "")

        return self.fire("PreToolUse", sub, **use), end

    def write(self, path, text, sub=None):
        """Use the edit tool from start to end."""
        file = Path(self.folder, path)
        answer, end = self.start("Write", {"file_path": str(file)}, sub)
        if denial := answer.get("permissionDecisionReason"):
            return Used(denial)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Used(told=end())

    def do(self, command, sub=None, may_fail=False):
        """Use the shell from start to end."""
        answer, end = self.start("Bash", {"command": command}, sub)
        if denial := answer.get("permissionDecisionReason"):
            return Used(denial)
        status, _, errors = self.bash(command)
        assert may_fail or not status, errors
        return Used(told=end())

    def prompt(self):
        return self.fire("UserPromptSubmit").get("additionalContext", "")

    def stop(self):
        self.fire("Stop", stop_hook_active=True)

    def name(self, sub=None):
        return self.ama("whoami", sub).agent
