"""What differs between the clients. The supervisor needs this even when nothing else loads."""

import json
from typing import Literal, NamedTuple

DEFAULT_SECONDS = 20.0
ClientName = Literal["claude", "codex", "gemini"]


class HookClient(NamedTuple):
    event: str
    tools: tuple[str, ...]
    settings_file: str
    windows_shell: Literal["sh", "cmd", "powershell"]
    timeout_units_per_second: int = 1
    more_settings: tuple[tuple[str, str], ...] = ()
    last_step: str = ""
    """What a person must still do after merging the settings."""
    expands_home: bool = False
    rewrites_names: bool = False
    """It may drop an `@` from a file's name, and decode `%61`."""


CLIENTS: dict[str, HookClient] = {
    "claude": HookClient(
        "PreToolUse",
        ("Edit", "Write", "MultiEdit", "NotebookEdit"),
        ".claude/settings.json",
        "sh",
        more_settings=(("onFailure", "block"),),
        expands_home=True,
    ),
    "codex": HookClient(
        "PreToolUse", ("apply_patch",), ".codex/hooks.json", "cmd", last_step="approve it in /hooks"
    ),
    "gemini": HookClient(
        "BeforeTool",
        ("write_file", "replace"),
        ".gemini/settings.json",
        "powershell",
        timeout_units_per_second=1000,
        rewrites_names=True,
    ),
}


def denial(event: str, reason: str) -> str:
    """What blocks the edit. A client ignores an answer with any other key."""
    if event == CLIENTS["gemini"].event:
        return json.dumps({"decision": "deny", "reason": reason})
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return json.dumps({"hookSpecificOutput": {"hookEventName": event, **decision}})


def unchecked(cause: str) -> str:
    """The reason for a denial that is about the hook, not about a reservation."""
    return (
        f"This edit is blocked because its reservations could not be checked. {cause} "
        "Do not make the edit another way; if this stays so, tell the user."
    )
