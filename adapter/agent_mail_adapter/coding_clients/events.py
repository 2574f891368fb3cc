"""An event of a coding client in terms that suit every client, and the files that it names."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from agent_mail_adapter.models.outcome import Verdict, invalid

Moment = Literal["start", "prompt", "before", "after", "stop", "sub-agent stop", "end"]
"""What an event means. `before` and `after` are around a tool, and `stop` ends a turn."""
ToolKind = Literal["edit", "shell", "ama", "mcp", "other"]
"""`ama` is a tool of `ama serve`, and `mcp` one of any other MCP server."""
RawEvent = Mapping[str, Any]
"""As the client sent it."""

CHECK = "ama_check"
"""Marks the event with which set-up and `doctor` try a hook, and the hook's answer to it."""
WAKE = "Agent Mail woke you, and this is not from the user:"
"""Starts the words of each wake, which never hold another agent's text."""
_PATCH_HEADER = r"\*\*\* (Add File|Update File|Delete File|Move to):(.*)"


class Edit(NamedTuple):
    path: str
    """Absolute."""
    removes: bool = False
    """It takes the name away, so a symbolic link is not followed."""
    is_likely: bool = True
    """False for a name that is only checked, as one that another release would write to."""


class Event(NamedTuple):
    id: str
    """The same for each hook that gets the event."""
    name: str
    """The client's own."""
    moment: Moment | None
    """None for an event that no hook of ours is for."""
    session: str
    sub_agent: str
    """Empty for the agent that the person started."""
    folder: str
    model: str
    start: str
    """How a session starts: `startup`, `resume`, `compact` or `clear`. Otherwise empty."""
    tool: ToolKind
    tool_name: str
    tool_use: str
    """The same before and after one use of a tool."""
    tool_input: RawEvent
    tool_response: object
    """In the client's own form."""
    command: str
    """Of a shell tool."""
    command_folder: str
    was_kept: bool
    """The agent cannot be kept from stopping, or a hook has done that already."""
    is_check: bool
    prompter: Literal["person", "wake", "client"]
    """Whose prompt begins the turn. A client makes its own, as when a background task ends."""
    turn: str = ""
    """The id of a turn that ends, where the client does not say whether a hook has kept it."""
    edits: Sequence[Edit] = ()
    """What an edit tool is about to change."""
    fault: Verdict | None = None
    """Why the edits cannot be told."""

    @property
    def may_edit(self) -> bool:
        """Whether a tool is about to run that may change files."""
        return self.moment == "before" and (self.tool in ("edit", "shell") or bool(self.fault))


def text_in(holder: object, name: str) -> str:
    """Return a field that must be text."""
    value = holder.get(name) if isinstance(holder, dict) else None
    if not isinstance(value, str) or not value:
        raise invalid("event", f"has no text in {name}")
    return value


def _native(path: str) -> str:
    """Respell Git Bash's `/c/shop`, which Windows would take for a folder outside the project."""
    if os.path.sep == "/":
        return path
    from agent_mail_adapter.patterns import windows

    return windows.plain(path.replace("\\", "/"))


def absolute(raw: RawEvent, path: str) -> str:
    """Resolve a tool's path from the event's folder."""
    path = _native(path)
    whole = path if os.path.isabs(path) else os.path.join(_native(text_in(raw, "cwd")), path)
    if not path or not os.path.isabs(whole) or "\0" in whole or len(whole) > 4096:
        raise invalid("event", f"names no usable path with {whole[:200]!r}")
    return whole


def patched(patch: str) -> Iterator[tuple[str, bool]]:
    """Yield each path of an `apply_patch` as it is written, and whether its name is taken away."""
    updating, pattern = None, re.compile(_PATCH_HEADER)
    for line in patch.split("\n"):
        # In an update a leading space marks context; elsewhere a header is trimmed.
        header = None if updating and line.startswith(" ") else pattern.fullmatch(line.strip())
        if not header:
            continue
        action, path = header[1], header[2].strip()
        if action == "Move to" and updating:
            yield updating, True
        else:
            updating = path if action == "Update File" else None
        yield path, action == "Delete File"


def edits_of_patch(raw: RawEvent) -> list[Edit]:
    """Find the files of an `apply_patch` tool."""
    named = patched(text_in(raw.get("tool_input"), "command"))
    if not (edits := [Edit(absolute(raw, path), removes) for path, removes in named]):
        raise invalid("event", "has a patch that names no file")
    return edits
