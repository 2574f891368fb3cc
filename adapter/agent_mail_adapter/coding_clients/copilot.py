"""GitHub Copilot CLI."""

import json
import os
from collections.abc import Mapping, Sequence

from agent_mail_adapter.coding_clients import base
from agent_mail_adapter.coding_clients.base import SERVER, CodingClient, Part, Settings, UserPaths
from agent_mail_adapter.coding_clients.events import (
    Edit,
    Event,
    RawEvent,
    absolute,
    edits_of_patch,
    text_in,
)
from agent_mail_adapter.state.repository import Repository


class CopilotCli(CodingClient):
    name = "copilot"
    title = "Copilot CLI"
    program = "copilot-cli"
    mcp_name, tested_version = "copilot-cli", "1.0.102"
    project_settings = ".github/hooks/agent-mail.json"
    windows_shell = "powershell"
    events = base.USUAL_EVENTS | {"PostToolUseFailure": "after", "ErrorOccurred": "stop"}
    final_stops = ("ErrorOccurred",)
    source_variable = "COPILOT_HOOK_DIR"
    edit_tools = ("Edit", "Write")
    shell_tools = ("Bash",)
    ama_tools = "ama-.*"
    mcp_tools = ".+-.+"
    shell_variable = "COPILOT_AGENT_SESSION_ID"
    sub_agents_look_alike = True
    own_arguments = (base.SESSION_ARGUMENT,)
    own_notes = {("model",): str, ("theme",): str}

    def user_paths(self) -> UserPaths:
        folder = base.user_folder("COPILOT_HOME", ".copilot")
        hooks = os.path.join(folder, "hooks", "agent-mail.json")
        return UserPaths(
            folder, hooks, os.path.join(folder, "mcp-config.json"), base.shared_skill()
        )

    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        # The tools differ from folder to folder, and the client would offer those that it saw last.
        entry = base.server_entry(command, home) | {"disableToolCache": True}
        return Part("server", self.user_paths().servers, entry, ("mcpServers", SERVER))

    def has_sent(self, raw: RawEvent) -> bool:
        return "COPILOT_PROJECT_DIR" in os.environ or not base.bears_a_mark(raw)

    def parse(self, raw: RawEvent) -> Event:
        event = super().parse(raw)
        is_early = event.sub_agent and event.name == "Stop"  # Its `SubagentStop` follows.
        # A failure of the model's service ends a turn with no `Stop`. Other errors end none.
        is_passing = event.name == "ErrorOccurred" and raw.get("error_context") != "model_call"
        return event._replace(
            moment=None if is_early or is_passing else event.moment,
            session=str(raw.get("parent_agent_id") or event.session),
            start="startup" if event.start == "new" else event.start,
            tool_response=raw.get("tool_result"),
        )

    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        if isinstance(given := raw.get("tool_input"), str):  # `apply_patch` comes as `Edit` too.
            return edits_of_patch({**raw, "tool_input": {"command": given}})
        return [Edit(absolute(raw, os.path.expanduser(text_in(given, "path"))))]

    def context(self, event: Event, text: str) -> str:
        return json.dumps({"additionalContext": text})

    def with_line(self, answer: str | None, line: str) -> str:
        shown = json.dumps({"type": "progress", "message": base.as_code(line)})
        return f"{shown}\n{answer}" if answer else shown

    def named_call(self, event: Event) -> str:
        named = {**event.tool_input, base.SESSION_ARGUMENT: event.sub_agent or event.session}
        return base.hook_output(event.name, updatedInput=named)

    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> object:
        return arguments.get(base.SESSION_ARGUMENT)

    def settings_in(self, repository: Repository) -> list[str]:
        project = os.path.join(repository.top, ".github", "copilot")
        files = [os.path.join(project, name) for name in ("settings.local.json", "settings.json")]
        user = os.path.join(self.user_paths().folder, "settings.json")
        return [*files, user, *super().settings_in(repository)]

    def require_enabled(self, levels: Mapping[str, Settings], command: str) -> None:
        base.require_switch(levels, "disableAllHooks", off=True)


base.register(CopilotCli())
