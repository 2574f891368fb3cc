"""Whether a client that was set up really runs its hooks in a repository."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Code
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project.clients import (
    client_parts,
    codex_hooks,
    installation,
    settings_files,
)
from agent_mail_adapter.project.clients.client_parts import HOOK_SECONDS, Part, places_of
from agent_mail_adapter.project.clients.hook_commands import shell_line, shell_of
from agent_mail_adapter.project.clients.records import CLIENTS
from agent_mail_adapter.project.clients.settings_files import Unusable, at
from agent_mail_adapter.state.repository import Repository, same_folder

AGAIN = "Run `ama-admin setup` again."
_APPROVE = "Start Codex in this repository, trust the project, and approve the hooks in /hooks."
_OLDER_HOOK = re.compile(r"\bhook\b.*--client\b.*--require\b|\bhook\b.*--require\b.*--client\b")
_MANAGED_CLAUDE = {
    "darwin": "/Library/Application Support/ClaudeCode/managed-settings.json",
    "win32": r"C:\Program Files\ClaudeCode\managed-settings.json",
}.get(sys.platform, "/etc/claude-code/managed-settings.json")


class Off(Exception):
    def __init__(self, cause: str, remedy: str = AGAIN, code: Code = "protection_off") -> None:
        self.cause, self.remedy, self.code = cause, remedy, code


class Protection:
    def __init__(self, client: str, repository: Repository, home: str, deadline: Deadline) -> None:
        self.client, self.repository, self.home, self.deadline = client, repository, home, deadline
        self.places = places_of(client)

    def examine(self) -> str:
        """What was seen, unless it raises `Off`."""
        client = self.client
        program = installation.load(self.home).programs.get(client)
        if by_plugin := client_parts.has_plugin(client):
            program = ["ama"]
            self._require_no_second_set()
        if not program:
            raise Off("Set-up has not installed its hooks.")
        if not shutil.which(program[0]):
            remedy = "Put it on the PATH, where the plugin looks." if by_plugin else AGAIN
            raise Off(f"The program {program[0]} is not there.", remedy)
        if not by_plugin:
            self._require_current(client_parts.hook_parts(client, program, self.home))
        self._require_enabled(program)
        self._require_no_older_hook()
        # Every hook has the same command, so one firing stands for all.
        self._fire(CLIENTS[client].event("before"), program, None if by_plugin else self.home)
        if not by_plugin:
            self._require_server(program)
        if client == "codex":
            self._require_approval(program)
        source = "the plugin" if by_plugin else self.places.hooks
        hooks = f"all {len(CLIENTS[client].events)} hooks of {source}"
        return f"Protection is on: {hooks} run one command, which fired and answered."

    def _read(self, file: str, syntax: settings_files.Syntax) -> dict[str, Any]:
        try:
            return settings_files.read(file, syntax)
        except Unusable as why:
            raise Off(f"{file} {why}.", "Mend it, and run `ama-admin setup` again.") from None

    def _require_no_second_set(self) -> None:
        groups = at(self._read(self.places.hooks, "json"), ("hooks", "PreToolUse"))
        if client_parts.own_hooks(groups, self.client, self.home):
            raise Off(f"The plugin and {self.places.hooks} both have the hooks, which fire twice.")

    def _require_current(self, parts: Sequence[Part]) -> None:
        file = self.places.hooks
        if parts[0].kind == "plugin":
            with suppress(Unusable):
                if settings_files.text_of(file) == parts[0].value:
                    return
            raise Off(f"{file} is missing, or is not the current plugin.")
        settings = self._read(file, self.places.syntax)
        lists = ((part, at(settings, part.keys)) for part in parts)
        if stale := [
            p.keys[-1] for p, has in lists if not (isinstance(has, list) and p.value in has)
        ]:
            raise Off(f"{file} lacks the current hook for {listed(stale, 10)}.")

    def _require_server(self, program: Sequence[str]) -> None:
        part = client_parts.server_part(self.client, program, self.home, ())
        if (entry := at(self._read(part.file, part.syntax), part.keys)) is None:
            raise Off(f"The hooks fire, but {part.file} lacks the MCP server `ama`.")
        folder = client_parts.state_folder_of(entry)
        if isinstance(folder, str) and not same_folder(folder, self.home):
            raise Off(
                f"The hooks fire, but the MCP server `ama` in {part.file} uses the state folder "
                f"{folder}, not {self.home}.",
                "Use one state folder (AMA_HOME) for all of a client's repositories.",
            )
        is_current = all(at(entry, [key]) == part.value.get(key) for key in ("command", "args"))
        marks = installation.load(self.home).marks
        if not is_current and any((m.kind, m.file) == (part.kind, part.file) for m in marks):
            raise Off(f"The hooks fire, but the MCP server `ama` in {part.file} is not current.")
        command = at(entry, ("command", 0)) or at(entry, ["command"])
        if folder and not shutil.which(str(command)):
            raise Off(
                f"The hooks fire, but the MCP server `ama` in {part.file} runs a program that is "
                "not there.",
                f"Take that server out of {part.file}. {AGAIN}",
            )

    def _levels(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """The settings that apply here, each outranking those after it."""
        shared = CLIENTS[self.client].project_settings
        files = [os.path.join(self.repository.top, shared), self.places.hooks] if shared else []
        if self.client == "claude":
            tops = dict.fromkeys((self.repository.top, self.repository.main))
            local = [os.path.join(top, ".claude", "settings.local.json") for top in tops]
            files = [_MANAGED_CLAUDE, *local, *files]
        for file in files:
            with suppress(Unusable):  # Then the client takes nothing from it either.
                yield file, settings_files.read(file, self.places.syntax)

    def _require_enabled(self, program: Sequence[str]) -> None:
        levels = list(self._levels())
        command = shell_line(self.client, client_parts.hook_words(self.client, program), self.home)

        def refuse(file: str, keys: Sequence[str]) -> Off:
            return Off(
                f"`{'.'.join(keys)}` in {file} turns the hooks off.", "Take that setting out."
            )

        switches = list(CLIENTS[self.client].hook_switches)
        if client_parts.has_plugin(self.client):
            switches.append((client_parts.PLUGIN_SWITCH, False))
        for keys, off in switches:
            values = ((file, at(settings, keys)) for file, settings in levels)
            file, value = next((pair for pair in values if pair[1] is not None), ("", None))
            if value is off:
                raise refuse(file, keys)
        for file, settings in levels:
            if file == _MANAGED_CLAUDE and settings.get("allowManagedHooksOnly"):
                raise refuse(file, ["allowManagedHooksOnly"])
            disabled = at(settings, ("hooksConfig", "disabled"))
            if isinstance(disabled, list) and command in disabled:
                raise refuse(file, ("hooksConfig", "disabled"))

    def _require_no_older_hook(self) -> None:
        for file, settings in self._levels():
            groups = at(settings, ("hooks", CLIENTS[self.client].event("before")))
            if any(_OLDER_HOOK.search(found[2]) for found in client_parts.commands_in(groups)):
                raise Off(
                    f"{file} has an `ama hook --require` hook, which does not know the agents' "
                    "own names and would deny their edits.",
                    f"Take that hook out of {file}.",
                )

    def _fire(self, event: str, program: Sequence[str], home: str | None) -> None:
        words = client_parts.hook_words(self.client, program)
        line, shell = shell_line(self.client, words, home), shell_of(self.client)
        command: str | list[str] = line if shell == "cmd" else [shell, "-c", line]
        env = None
        if self.client == "opencode":  # Its plugin uses no shell.
            command, env = words, os.environ | {"AMA_HOME": self.home}
        check = {"hook_event_name": event, "cwd": self.repository.top, "ama_check": True}
        try:
            done = subprocess.run(
                command,
                shell=isinstance(command, str),
                input=json.dumps(check).encode(),
                capture_output=True,
                cwd=self.repository.top,
                env=env,
                timeout=min(HOOK_SECONDS, self.deadline.remaining()),
            )
        except subprocess.TimeoutExpired:
            raise Off(f"The {event} hook did not answer in time.", "Call again.") from None
        except OSError as error:
            raise Off(f"The {event} hook cannot be started ({error}).") from None
        answer = None
        with suppress(ValueError):
            answer = json.loads(done.stdout)
        if cause := at(answer, ["cause"]):
            remedy = "Mend that; `ama doctor` checks the server."
            raise Off(f"The {event} hook fires, but will deny every edit: {cause}", remedy)
        if at(answer, ["ama_check"]) != "passed":
            said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise Off(f"The {event} hook gave no answer ({listed(said) or 'nor any error'}).")

    def _require_approval(self, program: Sequence[str]) -> None:
        codex, seconds = shutil.which("codex"), min(HOOK_SECONDS, self.deadline.remaining())
        listing = codex and codex_hooks.listed_by(codex, self.repository.top, seconds)
        if not listing:
            why = "`codex app-server` did not say" if codex else "no `codex` on the PATH can say"
            cause = f"The hooks answer, but {why} whether they are approved."
            raise Off(cause, _APPROVE, "awaits_approval")
        command = shell_line(self.client, client_parts.hook_words(self.client, program), self.home)
        own = [hook for hook in listing["hooks"] if at(hook, ["command"]) == command]
        if len(own) < len(CLIENTS[self.client].events):
            said = listed([*listing.get("errors", ()), *listing.get("warnings", ())])
            remedy = f"See that {self.places.servers} does not turn the feature `hooks` off."
            raise Off(f"Codex does not load the hooks. {said}".strip(), remedy)
        if waiting := [
            hook for hook in own if hook.get("trustStatus") not in ("trusted", "managed")
        ]:
            cause = f"Protection is off until you approve {counted(len(waiting), 'hook')} in Codex."
            raise Off(cause, _APPROVE, "awaits_approval")
        if not all(hook.get("enabled") for hook in own):
            raise Off("A hook is turned off in Codex.", "Turn it on in /hooks.")
