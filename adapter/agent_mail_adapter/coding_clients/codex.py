"""Codex."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.coding_clients import base
from agent_mail_adapter.coding_clients.base import (
    SERVER,
    CodingClient,
    HooksOff,
    Part,
    Settings,
    UserPaths,
)
from agent_mail_adapter.coding_clients.events import Edit, RawEvent, edits_of_patch
from agent_mail_adapter.coding_clients.settings_files import at
from agent_mail_adapter.state.repository import Repository

_APPROVE = "Start Codex in this repository, trust the project, and approve the hooks in /hooks."
_APPROVAL_MODE = "default_tools_approval_mode"
_WAIT_MILLISECONDS = 10_000
_CLOSING_SECONDS = 2
_QUEUE_SECONDS = 20


class Codex(CodingClient):
    name = "codex"
    title = "Codex"
    program = "codex"
    mcp_name, tested_version = "codex-mcp-client", "0.177.4"
    project_settings = ".codex/hooks.json"
    windows_shell = "cmd"
    approval_step = "approve it in /hooks"
    events = base.USUAL_EVENTS | {"Interrupt": "stop"}
    final_stops = ("Interrupt",)
    edit_tools = ("apply_patch",)
    shell_tools = ("Bash",)
    ama_tools = "mcp__ama__.*"
    sends_every_schema = False
    shell_variable = "CODEX_THREAD_ID"
    sandbox_variables = ("CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED")
    waker, wake_variables = "detached", ("CODEX_HOME", "CODEX_SQLITE_HOME")
    usual_causes = "Codex's shared server outlives its terminals, and may have to be restarted too."
    own_notes = {
        **dict.fromkeys([("model",), ("model_reasoning_effort",)], str),
        # Codex itself is asked about approvals.
        **dict.fromkeys([("hooks", "state"), ("projects",), ("notice",), ("tui",)], dict),
    }

    def user_paths(self) -> UserPaths:
        folder = base.user_folder("CODEX_HOME", ".codex")
        hooks, servers = os.path.join(folder, "hooks.json"), os.path.join(folder, "config.toml")
        return UserPaths(folder, hooks, servers, base.shared_skill())

    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        entry = base.server_entry(command, home)
        entry |= {"env_vars": ["AGENT_NAME", *tokens], _APPROVAL_MODE: "approve"}
        return Part("server", self.user_paths().servers, entry, ("mcp_servers", SERVER), "toml")

    def server_extras(self) -> list[Part]:
        # Without a wait, the first request may lack the tools. `required = true` would wait too,
        # but then Codex starts nowhere once `ama` is gone or broken.
        keys = ("mcp_optional_startup_grace_ms",)
        return [Part("wait", self.user_paths().servers, _WAIT_MILLISECONDS, keys, "toml")]

    def users_choices(self, entry: Settings, wanted: Settings) -> Settings:
        choices = {_APPROVAL_MODE: entry[_APPROVAL_MODE]} if _APPROVAL_MODE in entry else {}
        if isinstance(names := entry.get("env_vars"), list):
            choices["env_vars"] = names + [name for name in wanted["env_vars"] if name not in names]
        return choices

    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        return edits_of_patch(raw)

    def loaded_sessions(self, since: float) -> frozenset[str]:
        # It has a lock for each loaded thread, and marks those that a terminal has opened.
        folder, loaded = self.user_paths().folder, set()
        with suppress(OSError), os.scandir(os.path.join(folder, "thread-writer-locks")) as locks:
            loaded = {e.name.removesuffix(".lock") for e in locks if e.stat().st_mtime >= since}
        marks = os.path.join(folder, "tui-thread-reference-capabilities")
        return frozenset(each for each in loaded if os.path.exists(os.path.join(marks, each)))

    def wake(self, session: str, words: str, process: str) -> int:
        import subprocess

        from agent_mail_adapter.state.process_table import program_of

        program = program_of(process) or self.name
        command = [program, "queue", "--thread", session, "--message", words]
        with suppress(subprocess.TimeoutExpired):
            return subprocess.call(command, timeout=_QUEUE_SECONDS)
        return 1

    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> object:
        return meta.get("threadId")

    def shares_process(self, command_line: str) -> bool:
        return bool(re.search(r" app-server( |$)", command_line))

    def settings_in(self, repository: Repository) -> list[str]:
        own = os.path.join(repository.top, ".codex", "config.toml")
        return [*super().settings_in(repository), own, self.user_paths().servers]

    def require_approved(self, folder: str, command: str, seconds: float) -> None:
        import shutil

        from agent_mail_adapter.models.wording import counted, listed

        program = shutil.which(self.name)
        if not (listing := program and listed_by(program, folder, seconds)):
            why = "`codex app-server` did not say" if program else "no `codex` on the PATH can say"
            cause = f"The hooks answer, but {why} whether they are approved."
            raise base.Unconfirmed(cause, _APPROVE, "awaits_approval")
        own = [hook for hook in listing["hooks"] if at(hook, ["command"]) == command]
        if len(own) < len(self.events):
            said = listed([*listing.get("errors", ()), *listing.get("warnings", ())])
            remedy = f"See that {self.user_paths().servers} does not turn the feature `hooks` off."
            raise HooksOff(f"Codex does not load the hooks. {said}".strip(), remedy)
        if waiting := sum(hook.get("trustStatus") not in ("trusted", "managed") for hook in own):
            cause = f"Protection is off until you approve {counted(waiting, 'hook')} in Codex."
            raise HooksOff(cause, _APPROVE, "awaits_approval")
        if not all(hook.get("enabled") for hook in own):
            raise HooksOff("A hook is turned off in Codex.", "Turn it on in /hooks.")


def listed_by(program: str, folder: str, seconds: float) -> dict[str, Any] | None:
    """Ask Codex for its `hooks`, `warnings` and `errors` in a folder. None if it does not say."""
    import subprocess
    import threading

    hello = {"clientInfo": {"name": "ama", "version": "1"}}
    requests = (
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [folder]}},
    )
    codex = subprocess.Popen(
        [program, "app-server"],
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert codex.stdin
    answers: list[Any] = []

    def listen() -> None:
        assert codex.stdout
        with codex.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    if at(reply := json.loads(line), ["id"]) == 2:
                        answers.append(at(reply, ("result", "data", 0)))
                        return

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    # It ends when its input does, without answering.
    with suppress(OSError), codex.stdin as pipe:
        pipe.write("".join(json.dumps(request) + "\n" for request in requests).encode())
        pipe.flush()
        listener.join(seconds)
    codex.terminate()
    with suppress(subprocess.TimeoutExpired):
        codex.wait(_CLOSING_SECONDS)
    codex.kill()
    codex.wait()
    return answers[0] if answers and isinstance(at(answers[0], ["hooks"]), list) else None


base.register(Codex())
