"""What differs between the clients. The supervisor needs this even when nothing else loads."""

import json
from typing import NamedTuple

DEFAULT_SECONDS = 20.0


class HookClient(NamedTuple):
    event: str
    tools: tuple[str, ...]
    settings_file: str
    timeout_units_per_second: int = 1


CLIENTS = {
    "claude": HookClient(
        "PreToolUse", ("Edit", "Write", "MultiEdit", "NotebookEdit"), ".claude/settings.json"
    ),
    "codex": HookClient("PreToolUse", ("apply_patch",), ".codex/hooks.json"),
    "gemini": HookClient("BeforeTool", ("write_file", "replace"), ".gemini/settings.json", 1000),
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
