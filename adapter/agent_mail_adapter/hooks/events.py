"""Finds the files that a client's tool is about to change."""

import os
import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote

from agent_mail_adapter.hooks.patches import patched
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.patterns import windows
from agent_mail_adapter.project.clients.records import CLIENTS


class Edit(NamedTuple):
    path: str
    removes: bool = False
    """It takes the name away, so a symbolic link is not followed."""
    is_likely: bool = True
    """False for a name that is only checked, as one that another release would write to."""


def edits_in(event: dict[str, Any], client: str) -> list[Edit]:
    """With absolute paths. There are none for a tool that edits nothing."""
    expected, tool = CLIENTS[client], _text(event, "tool_name")
    if event.get("hook_event_name", expected.event("before")) != expected.event("before"):
        raise invalid(
            "event", f"is not the {expected.event('before')} that --client {client} expects"
        )
    if tool not in expected.edit_tools:
        if any(tool in other.edit_tools for other in CLIENTS.values()):
            raise invalid("event", f"has the tool {tool}, which --client {client} does not have")
        return []
    given = event.get("tool_input")
    if tool == "apply_patch":
        edits = [Edit(path, removes) for path, removes in patched(_text(given, "command"))]
        if not edits:
            raise invalid("event", "has a patch that names no file")
        return [edit._replace(path=_absolute(event, edit.path)) for edit in edits]
    path = _text(given, "notebook_path" if tool == "NotebookEdit" else "file_path")
    whole = _absolute(event, os.path.expanduser(path) if expected.expands_home else path)
    if tool == "replace" and not os.path.isabs(path) and not os.path.exists(whole):
        raise invalid(
            "file_path",
            f"{path} does not exist, so the client may pick another file; give an absolute path",
        )
    written = _as_gemini_writes(event, path) if expected.rewrites_names else whole
    return [Edit(written), *([Edit(whole, is_likely=False)] if whole != written else [])]


def _as_gemini_writes(event: dict[str, Any], path: str) -> str:
    """Gemini CLI drops a leading `@` and decodes `%61`, both after the hook has seen the name."""
    first = re.split(r"[\\/]", path)[0]
    if first.startswith("@") and not os.path.exists(
        _absolute(event, path if first == "@" else first)
    ):
        path = path[1:].lstrip("\\/") or path
    whole = _absolute(event, path)
    # It decodes all of the path or nothing.
    if "%" in whole and not re.search("%(?![0-9A-Fa-f]{2})", plain := os.path.normpath(whole)):
        with suppress(UnicodeDecodeError):
            return _absolute(event, unquote(plain, errors="strict"))
    return whole


def _text(holder: object, name: str) -> str:
    value = holder.get(name) if isinstance(holder, dict) else None
    if not isinstance(value, str) or not value:
        raise invalid("event", f"has no text in {name}")
    return value


def _native(path: str) -> str:
    """Windows would take Git Bash's `/c/shop` for a folder outside the project."""
    return windows.plain(path.replace("\\", "/")) if windows.IS_HOST else path


def _absolute(event: dict[str, Any], path: str) -> str:
    path = _native(path)
    whole = path if os.path.isabs(path) else os.path.join(_native(_text(event, "cwd")), path)
    if not path or not os.path.isabs(whole) or "\0" in whole or len(whole) > 4096:
        raise invalid("event", f"names no usable path with {whole[:200]!r}")
    return whole
