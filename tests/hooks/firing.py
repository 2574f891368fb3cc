"""Each client's events, and the real command fired with them."""

import json
import os
import subprocess

from agent_mail_adapter.coding_clients import CLIENTS
from tests.support.team import AMA

EVENTS = {"claude": "PreToolUse", "codex": "PreToolUse", "gemini": "BeforeTool"}


def event(client, tool, cwd, **tool_input):
    common = {"session_id": "s1", "transcript_path": "/nowhere.jsonl", "cwd": str(cwd)}
    return common | {"hook_event_name": EVENTS[client], "tool_name": tool, "tool_input": tool_input}


def patch(cwd, *lines):
    text = "\n".join(["*** Begin Patch", *lines, "*** End Patch", ""])
    return event("codex", "apply_patch", cwd, command=text)


def edit(client, cwd, path):
    if client == "codex":
        return patch(cwd, "*** Environment ID: local", f"*** Update File: {path}", "@@", "-a", "+b")
    if client == "gemini":
        return event(client, "write_file", cwd, file_path=str(path), content="b")
    whole = os.path.join(cwd, path)
    return event(client, "Edit", cwd, file_path=whole, old_string="a", new_string="b")


def edits_in(given, client):
    parsed = CLIENTS[client].parse({"hook_event_name": EVENTS[client]} | given)
    if parsed.fault:
        raise parsed.fault
    return parsed.edits


def reason_in(client, output):
    """None for a pass. Anything but silence or the client's exact denial fails the test."""
    if not output:
        return None
    answer = json.loads(output)
    assert "\n" not in answer.pop("systemMessage", "")
    if client == "gemini":
        assert answer == {"decision": "deny", "reason": answer["reason"]}
        return answer["reason"]
    reason = answer["hookSpecificOutput"]["permissionDecisionReason"]
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    assert answer == {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
    return reason


def answer(client, command, given, env, **options):
    done = subprocess.run(
        command,
        input=given if isinstance(given, bytes) else json.dumps(given).encode(),
        env=os.environ | env,
        capture_output=True,
        timeout=60,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return reason_in(client, done.stdout)


def fire(team, given, require="unclaimed", *more, client="claude", agent="BlueLake", env=None):
    command = [*AMA, "hook", "--client", client, "--require", require, *more]
    return answer(client, command, given, team.environment(agent) | (env or {}))


def judgements(team):
    """The outcome of each check of an edit, from the journal."""
    entries = team.client().audit_list().entries
    return [entry.outcome for entry in entries if entry.operation == "hook"]
