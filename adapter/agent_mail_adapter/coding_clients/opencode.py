"""OpenCode. It has no hook commands, so the plugin `opencode.js` turns its calls into events."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent_mail_adapter.coding_clients import base, settings_files
from agent_mail_adapter.coding_clients.base import SERVER, CodingClient, Part, UserPaths
from agent_mail_adapter.coding_clients.events import (
    Edit,
    RawEvent,
    absolute,
    edits_of_patch,
    text_in,
)
from agent_mail_adapter.coding_clients.settings_files import Unusable, at
from agent_mail_adapter.state.repository import Repository

_SETTINGS = ("opencode.json", "opencode.jsonc")
_HOOK_LITERAL = r"(?<=/\* hook \*/ )\{.*\}(?=;)"


class OpenCode(CodingClient):
    name = "opencode"
    title = "OpenCode"
    program = "opencode"
    mcp_name, tested_version = "opencode", "1.19.5"
    project_settings = ""
    events = base.USUAL_EVENTS
    edit_tools = ("Edit", "Write", "apply_patch")
    shell_tools = ("Bash",)
    ama_tools = "ama_.*"
    mcp_tools = ".+_.+"
    shell_variable = "AMA_OPENCODE_SESSION"
    own_arguments = (base.SESSION_ARGUMENT,)
    waker = "awaited"
    usual_causes = "`--pure` and OPENCODE_PURE keep OpenCode from loading plugins."
    own_notes = {("$schema",): str}
    variable_without_hooks = "OPENCODE"

    def user_paths(self) -> UserPaths:
        folder = os.path.join(base.user_folder("XDG_CONFIG_HOME", ".config"), "opencode")
        plugin = os.path.join(folder, "plugins", "agent-mail.js")
        return UserPaths(folder, plugin, _settings_file(folder), base.shared_skill(), "jsonc")

    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        entry = {"type": "local", "command": [*command], "environment": base.variables_for(home)}
        return Part("server", self.user_paths().servers, entry, ("mcp", SERVER), "jsonc")

    def hook_script(self, command: Sequence[str], waker: Sequence[str], home: str) -> str:
        literal = json.dumps({"command": command, "waker": waker, "env": base.variables_for(home)})
        with open(os.path.join(os.path.dirname(__file__), "opencode.js"), encoding="utf-8") as file:
            return re.sub(_HOOK_LITERAL, lambda _: literal, file.read(), count=1)

    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        if tool == "apply_patch":
            return edits_of_patch(raw)
        return [Edit(absolute(raw, text_in(raw.get("tool_input"), "file_path")))]

    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> object:
        return arguments.get(base.SESSION_ARGUMENT)

    def shares_process(self, command_line: str) -> bool:
        return bool(re.search(r"opencode(\.exe)? (serve|web)( |$)", command_line))

    def settings_in(self, repository: Repository) -> list[str]:
        paths = self.user_paths()
        folders = (repository.top, paths.folder)
        return [paths.hooks, *(os.path.join(f, name) for f in folders for name in _SETTINGS)]


def _settings_file(folder: str) -> str:
    """Choose among the files that OpenCode merges: first the one that has the server."""
    files = [os.path.join(folder, name) for name in (*_SETTINGS, "config.json")]
    for file in files:
        with suppress(Unusable):
            if at(settings_files.read(file, "jsonc"), ("mcp", SERVER)):
                return file
    return next(filter(os.path.exists, files), files[0])


base.register(OpenCode())
