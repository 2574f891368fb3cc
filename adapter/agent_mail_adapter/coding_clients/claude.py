"""Claude Code."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from agent_mail_adapter.coding_clients import base, settings_files
from agent_mail_adapter.coding_clients.base import SERVER, CodingClient, Part, Settings, UserPaths
from agent_mail_adapter.coding_clients.events import Edit, Event, RawEvent, absolute, text_in
from agent_mail_adapter.coding_clients.settings_files import Unusable, at
from agent_mail_adapter.state.repository import Repository

_PLUGIN = "agent-mail"
_PLUGIN_ID = f"{_PLUGIN}@agent-mail-adapter"
"""Another marketplace may have a plugin of the same name."""
_PLUGIN_SWITCH = ("enabledPlugins", _PLUGIN_ID)
_MANAGED = {
    "darwin": "/Library/Application Support/ClaudeCode/managed-settings.json",
    "win32": r"C:\Program Files\ClaudeCode\managed-settings.json",
}.get(sys.platform, "/etc/claude-code/managed-settings.json")


class ClaudeCode(CodingClient):
    name = "claude"
    title = "Claude Code"
    program = "claude-code"
    mcp_name, tested_version = "claude-code", "2.1.358"
    project_settings = ".claude/settings.json"
    status_line = "statusLine"
    failing_closed = {"onFailure": "block"}
    events = base.USUAL_EVENTS | {"PostToolUseFailure": "after", "StopFailure": "stop"}
    final_stops = ("StopFailure",)
    source_variable = "CLAUDE_PLUGIN_ROOT"
    edit_tools = ("Edit", "Write", "MultiEdit", "NotebookEdit")
    shell_tools = ("Bash", "PowerShell")
    ama_tools = "mcp__(plugin_.*_)?ama__.*"
    sends_every_schema = False
    shell_variable = "CLAUDE_CODE_SESSION_ID"
    sandbox_variables = ("SANDBOX_RUNTIME",)
    sub_agents_look_alike = True
    calls_name_tool_use = True
    waker = "awaited"
    waker_options = {
        "async": True,
        "asyncRewake": True,
        "rewakeSummary": "Agent Mail woke this agent",
        "timeout": 14 * 86_400,
    }
    usual_causes = (
        "One invalid value makes Claude Code skip a whole settings file; `claude doctor` names "
        "it. `--bare`, `--setting-sources` and managed settings can turn hooks off too."
    )
    own_notes = {("permissions", "allow"): list, ("model",): str}

    def user_paths(self) -> UserPaths:
        folder = base.user_folder("CLAUDE_CONFIG_DIR", ".claude")
        servers = os.path.join(base.user_folder("CLAUDE_CONFIG_DIR"), ".claude.json")
        return UserPaths(
            folder, os.path.join(folder, "settings.json"), servers, base.skill_in(folder)
        )

    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        entry = {"type": "stdio", **base.server_entry(command, home)}
        return Part("server", self.user_paths().servers, entry, ("mcpServers", SERVER))

    def server_extras(self) -> list[Part]:
        tools = f"mcp__plugin_{_PLUGIN}_{SERVER}" if self.has_plugin() else f"mcp__{SERVER}"
        return [Part("permission", self.user_paths().hooks, tools, ("permissions", "allow"))]

    def has_plugin(self) -> bool:
        paths = self.user_paths()
        # Settings that came from another machine may enable it without its being installed.
        record = os.path.join(paths.folder, "plugins", "installed_plugins.json")
        with suppress(Unusable):
            if at(settings_files.read(paths.hooks, "json"), _PLUGIN_SWITCH):
                return bool(at(settings_files.read(record, "json"), ("plugins", _PLUGIN_ID)))
        return False

    def has_sent(self, raw: RawEvent) -> bool:
        session = os.environ.get(self.shell_variable, "")
        return session == raw.get("session_id") or not base.bears_a_mark(raw)

    def parse(self, raw: RawEvent) -> Event:
        event = super().parse(raw)
        if event.name == "Stop" and (turn := raw.get("prompt_id")):
            # `stop_hook_active` is true throughout the turn of a wake, which a `Stop` hook began.
            return event._replace(was_kept=False, turn=str(turn))
        return event

    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        field = "notebook_path" if tool == "NotebookEdit" else "file_path"
        return [Edit(absolute(raw, os.path.expanduser(text_in(raw.get("tool_input"), field))))]

    def has_a_prompt(self) -> bool:
        # `claude -p` and the Agent SDK would wait for the waker before they end.
        return not os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk-")

    def keep_working(self, event: Event, reason: str) -> str:
        if event.sub_agent:
            return super().keep_working(event, reason)
        return self.context(event, reason)  # It shows a block as a problem of the hook.

    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> object:
        return meta.get("claudecode/toolUseId")

    def settings_in(self, repository: Repository) -> list[str]:
        tops = (repository.top, repository.main)
        local = [os.path.join(top, ".claude", "settings.local.json") for top in tops]
        return [*_managed_files(), *local, *super().settings_in(repository)]

    def require_enabled(self, levels: Mapping[str, Settings], command: str) -> None:
        base.require_switch(levels, "disableAllHooks", off=True)
        if self.has_plugin():
            base.require_switch(levels, *_PLUGIN_SWITCH, off=False)
        managed = {file: levels.get(file, {}) for file in _managed_files()}
        base.require_switch(managed, "allowManagedHooksOnly", off=True)


def _managed_files() -> list[str]:
    """List the settings of the machine's administrator, each outranking those after it."""
    folder, names = _MANAGED.removesuffix(".json") + ".d", []
    with suppress(OSError):
        names = sorted(os.listdir(folder), reverse=True)
    return [*(os.path.join(folder, name) for name in names if name.endswith(".json")), _MANAGED]


base.register(ClaudeCode())
