"""The server of a folder that was not set up: it has no tools and no instructions.

Clients start `ama serve` in every folder, and some wait for its answer. So this loads neither the
SDK nor pydantic, and writes nothing.
"""

import json
import os
import sys
from contextlib import suppress
from typing import Any

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import state_home

_NOT_SET_UP = "No project was given, and `ama-admin setup` was not run for this folder."
# For a client that takes an empty server for broken. No model sees a prompt unasked.
_PROMPT = {"name": "ama-setup", "description": "Agent Mail is off here. Ask how to turn it on."}
_QUESTION = "Read `ama-admin setup --help`, and tell me what to run to set up this repository."
# MCP 2026-07-28 requires these, and earlier versions ignore them.
_COMPLETE = {"resultType": "complete"}
_LISTING = {**_COMPLETE, "ttlMs": 0, "cacheScope": "private"}
_PARSE_ERROR, _NO_SUCH_METHOD = -32700, -32601


def set_up_worktree(folder: str | None = None) -> str | None:
    """Return the set-up worktree around this folder, or around the current one."""
    try:
        folder = folder or os.getcwd()
    except FileNotFoundError:
        return None
    found = setups.around(setups.load(state_home()), folder)
    return found[1] if found else None


def serve_if_idle() -> bool:
    """Serve no tools until the input ends, unless there is a project. Tell whether it did so.

    It does not at a terminal, where a usage error says more.
    """
    if os.environ.get("AMA_PROJECT") or not sys.stdin or sys.stdin.isatty():
        return False
    try:
        if set_up_worktree():
            return False
        cause = _NOT_SET_UP
    except (Verdict, OSError) as failure:  # Failing would keep a client from starting anywhere.
        cause = str(failure)
    with suppress(KeyboardInterrupt, BrokenPipeError):
        print(f"ama serve offers no tools. {cause}", file=sys.stderr, flush=True)
        for line in sys.stdin.buffer:
            if line.strip() and (answer := _answer(line)):
                print(json.dumps({"jsonrpc": "2.0", **answer}), flush=True)
    return True


def _welcome(hello: dict[str, Any]) -> dict[str, Any]:
    needs_a_prompt = any(client.needs_a_prompt(hello) for client in CLIENTS.values())
    prompts: dict[str, Any] = {"prompts": {}} if needs_a_prompt else {}
    return {
        "protocolVersion": hello.get("protocolVersion"),  # This little is the same in each.
        "capabilities": {"tools": {}, **prompts},
        "serverInfo": {"name": "ama", "version": ""},
    }


def _answer(line: bytes) -> dict[str, Any] | None:
    """Answer one JSON-RPC message. A notification gets no answer."""
    try:
        message = json.loads(line)
    except ValueError:
        return {"id": None, "error": {"code": _PARSE_ERROR, "message": "Parse error"}}
    match message:
        case {"id": id_, "method": "initialize", "params": dict(hello)}:
            return {"id": id_, "result": _welcome(hello)}
        case {"id": id_, "method": "prompts/list"}:
            return {"id": id_, "result": {"prompts": [_PROMPT], **_LISTING}}
        case {"id": id_, "method": "prompts/get"}:
            said = {"role": "user", "content": {"type": "text", "text": _QUESTION}}
            return {"id": id_, "result": {"messages": [said], **_COMPLETE}}
        case {"id": id_, "method": "tools/list"}:
            return {"id": id_, "result": {"tools": [], **_LISTING}}
        case {"id": id_, "method": "ping"}:
            return {"id": id_, "result": {}}
        case {"id": id_, "method": _}:  # After `server/discover`, a client then sends `initialize`.
            return {"id": id_, "error": {"code": _NO_SUCH_METHOD, "message": "Method not found"}}
    return None
