"""Gemini CLI."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent_mail_adapter.coding_clients import base
from agent_mail_adapter.coding_clients.base import SERVER, CodingClient, Part, Settings, UserPaths
from agent_mail_adapter.coding_clients.events import Edit, Event, RawEvent, absolute, text_in
from agent_mail_adapter.coding_clients.settings_files import at
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.state.repository import Repository

_TRUST = "trustedFolders.json"
_SYSTEM = {
    "darwin": "/Library/Application Support/GeminiCli/settings.json",
    "win32": r"C:\ProgramData\gemini-cli\settings.json",
}.get(sys.platform, "/etc/gemini-cli/settings.json")


class GeminiCli(CodingClient):
    name = "gemini"
    title = "Gemini CLI"
    program = "gemini-cli"
    mcp_name, tested_version = "gemini-cli-mcp-client", "0.72.0"
    project_settings = ".gemini/settings.json"
    windows_shell = "powershell"
    timeout_units_per_second = 1000
    hook_name = "agent-mail"
    steps_after_set_up = (
        base.ManualStep(
            "trust",
            "Gemini CLI starts MCP servers only in a folder that you trust.",
            "Trust this folder when Gemini CLI asks.",
        ),
    )
    events = {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "BeforeTool": "before",
        "AfterTool": "after",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    }
    edit_tools = ("write_file", "replace")
    shell_tools = ("run_shell_command",)
    ama_tools = "mcp_ama_.*"
    mcp_tools = "mcp_.*"
    runs_git_hooks = False
    shell_variable = "GEMINI_CLI"
    shell_variable_is_session = False
    own_arguments = ("wait_for_previous",)
    usual_causes = (
        "Gemini CLI runs no hooks in an untrusted folder, such as a new worktree beside the "
        "repository, or in its container sandbox."
    )
    own_notes = {("ui",): dict, ("model",): dict, ("security", "auth"): dict}

    def user_paths(self) -> UserPaths:
        home = base.user_folder("GEMINI_CLI_HOME")
        folder = os.path.join(home, ".gemini")
        settings = os.path.join(folder, "settings.json")
        skill = base.shared_skill() if home == base.user_folder() else base.skill_in(folder)
        return UserPaths(folder, settings, settings, skill, "json with comments")

    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        paths, entry = self.user_paths(), base.server_entry(command, home)
        entry["trust"] = True
        entry["env"] |= {name: f"${name}" for name in tokens}
        return Part("server", paths.servers, entry, ("mcpServers", SERVER), paths.syntax)

    def server_extras(self) -> list[Part]:
        # Otherwise it follows each hook that continues a turn with "This request failed".
        paths = self.user_paths()
        return [Part("verbosity", paths.hooks, "full", ("ui", "errorVerbosity"), paths.syntax)]

    def users_choices(self, entry: Settings, wanted: Settings) -> Settings:
        return {"trust": entry["trust"]} if "trust" in entry else {}

    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        path = text_in(raw.get("tool_input"), "file_path")
        given, written = absolute(raw, path), _as_written(raw, path)
        if tool == "replace" and not os.path.isabs(path) and not os.path.exists(given):
            cause = "does not exist, so the client may pick another file; give an absolute path"
            raise invalid("file_path", f"{path} {cause}")
        return [Edit(written), *([Edit(given, is_likely=False)] if given != written else [])]

    def denial(self, reason: str) -> str:
        return json.dumps({"decision": "deny", "reason": reason})

    def keep_working(self, event: Event, reason: str) -> str:
        return self.denial(reason)

    def with_line(self, answer: str | None, line: str) -> str:
        return super().with_line(answer, base.as_code(line))

    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> None:
        return None

    def needs_a_prompt(self, hello: Mapping[str, object]) -> bool:
        return self.mcp_name in str(hello)

    def settings_in(self, repository: Repository) -> list[str]:
        system = os.environ.get("GEMINI_CLI_SYSTEM_SETTINGS_PATH") or _SYSTEM
        trust = os.path.join(self.user_paths().folder, _TRUST)
        defaults = os.path.join(os.path.dirname(system), "system-defaults.json")
        return [system, *super().settings_in(repository), defaults, trust]

    def bearing_on_hooks(self, file: str, settings: Settings, top: str) -> Settings:
        if os.path.basename(file) != _TRUST:
            return super().bearing_on_hooks(file, settings, top)

        def covers(folder: str, level: object) -> bool:
            folder = os.path.dirname(folder) if level == "TRUST_PARENT" else folder
            return os.path.join(top, "").startswith(os.path.join(os.path.realpath(folder), ""))

        return {folder: level for folder, level in settings.items() if covers(folder, level)}

    def require_enabled(self, levels: Mapping[str, Settings], command: str) -> None:
        base.require_switch(levels, "hooksConfig", "enabled", off=False)
        for file, settings in levels.items():
            disabled = at(settings, ("hooksConfig", "disabled"))
            if isinstance(disabled, list) and (command in disabled or self.hook_name in disabled):
                raise base.turned_off(file, "hooksConfig", "disabled")


def _as_written(raw: RawEvent, path: str) -> str:
    """Drop a leading `@` and decode `%61`, as the client does after the hook has seen the name."""
    first = re.split(r"[\\/]", path)[0]
    if first.startswith("@") and not os.path.exists(absolute(raw, path if first == "@" else first)):
        path = path[1:].lstrip("\\/") or path
    whole = absolute(raw, path)
    # It decodes all of the path or nothing.
    if "%" in whole and not re.search("%(?![0-9A-Fa-f]{2})", plain := os.path.normpath(whole)):
        from urllib.parse import unquote

        with suppress(UnicodeDecodeError):
            return absolute(raw, unquote(plain, errors="strict"))
    return whole


base.register(GeminiCli())
