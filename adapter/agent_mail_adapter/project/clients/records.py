"""What differs between the coding clients. A hook needs this even when nothing else loads."""

import json
from collections.abc import Mapping
from typing import Literal, NamedTuple

DEFAULT_SECONDS = 20.0
"""An edit that is not judged by then is denied."""

ClientName = Literal["claude", "codex", "gemini", "opencode"]
Moment = Literal["start", "prompt", "before", "after", "stop", "sub-agent stop", "end"]
"""What an event means. `before` and `after` are around a tool, and `stop` ends a turn."""


class CodingClient(NamedTuple):
    title: str
    program: str
    """As its agents are registered."""
    events: Mapping[str, Moment]
    edit_tools: tuple[str, ...]
    shell_tool: str
    ama_tools: str
    """A regular expression for the names of the tools of `ama serve`."""
    id_variable: str = ""
    """Names the session in the agent's shell. Without one, the client's process does."""
    project_settings: str = ""
    """Where `ama hook settings` belong. It is empty for a client without hook commands."""
    windows_shell: Literal["sh", "cmd", "powershell"] = "sh"
    timeout_units_per_second: int = 1
    more_settings: tuple[tuple[str, str], ...] = ()
    last_step: str = ""
    """What a person must still do after merging the settings."""
    answers_plainly: bool = False
    """It takes `"decision": "deny"` both for a tool and for a stop."""
    expands_home: bool = False
    rewrites_names: bool = False
    """It may drop an `@` from a file's name, and decode `%61`."""
    sub_agents_share_a_shell: bool = False
    """A sub-agent's shell looks like its parent's, so its commands get a comment that names it."""
    runs_git_hooks: bool = True
    hook_switches: tuple[tuple[tuple[str, ...], bool], ...] = ()
    """Settings, each with the value that turns all hooks off."""

    def event(self, moment: Moment) -> str:
        return next(name for name, meaning in self.events.items() if meaning == moment)


_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "stop",
    "SubagentStop": "sub-agent stop",
    "SessionEnd": "end",
}

CLIENTS = {
    "claude": CodingClient(
        "Claude Code",
        "claude-code",
        _EVENTS | {"PostToolUseFailure": "after"},
        ("Edit", "Write", "MultiEdit", "NotebookEdit"),
        "Bash",
        "mcp__(plugin_.*_)?ama__.*",
        "CLAUDE_CODE_SESSION_ID",
        ".claude/settings.json",
        more_settings=(("onFailure", "block"),),
        expands_home=True,
        sub_agents_share_a_shell=True,
        hook_switches=((("disableAllHooks",), True),),
    ),
    "codex": CodingClient(
        "Codex",
        "codex",
        _EVENTS,
        ("apply_patch",),
        "Bash",
        "mcp__ama__.*",
        "CODEX_THREAD_ID",
        ".codex/hooks.json",
        "cmd",
        last_step="approve it in /hooks",
    ),
    "gemini": CodingClient(
        "Gemini CLI",
        "gemini-cli",
        {
            "SessionStart": "start",
            "BeforeAgent": "prompt",
            "BeforeTool": "before",
            "AfterTool": "after",
            "AfterAgent": "stop",
            "SessionEnd": "end",
        },
        ("write_file", "replace"),
        "run_shell_command",
        "mcp_ama_.*",
        project_settings=".gemini/settings.json",
        windows_shell="powershell",
        timeout_units_per_second=1000,
        answers_plainly=True,
        rewrites_names=True,
        runs_git_hooks=False,
        hook_switches=((("hooksConfig", "enabled"), False),),
    ),
    # `hooks/opencode.js` turns its calls into events of this form.
    "opencode": CodingClient(
        "OpenCode",
        "opencode",
        _EVENTS,
        ("Edit", "Write", "apply_patch"),
        "Bash",
        "ama_.*",
        "AMA_OPENCODE_SESSION",
    ),
}


def denial(client: CodingClient, reason: str) -> str:
    """What blocks a tool. A client ignores an answer with any other key."""
    if client.answers_plainly:
        return json.dumps({"decision": "deny", "reason": reason})
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return json.dumps({"hookSpecificOutput": {"hookEventName": client.event("before"), **decision}})


def unchecked(cause: str) -> str:
    """The reason for a denial that is about the hook, not about a reservation."""
    return (
        f"This edit is blocked because its reservations could not be checked. {cause} "
        "Do not make the edit another way; if this stays so, tell the user."
    )
