"""Checks each edited file under the checkout that it really lies in."""

import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import Field

from agent_mail_adapter.frontends.hooks.clients import DEFAULT_SECONDS
from agent_mail_adapter.frontends.hooks.events import Edit
from agent_mail_adapter.model.outcome import Outcome, Verdict, ok, refused
from agent_mail_adapter.model.request import Option, Request, Seconds
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.check import Requirement, check_files
from agent_mail_adapter.operations.glances import glance
from agent_mail_adapter.operations.worktrees import checkout_of, writer_in


class HookRequest(Request):
    client: Literal["claude", "codex", "gemini"] = Field(description="Whose event this reads.")
    require: Requirement = Field(
        description="held: the agent must hold the file. "
        "unclaimed: no other agent may hold it exclusively."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        DEFAULT_SECONDS, description="Deny after this long. Keep it under the client's own limit."
    )


Files = dict[tuple[str, Requirement], list[str]]
"""Relative names, by their checkout and what is required of them."""


def _touched(edit: Edit, require: Requirement) -> Iterator[tuple[str, Requirement]]:
    # A client may drop `x/..` before the system follows the link `x`, or not.
    for path in dict.fromkeys((edit.path, os.path.normpath(edit.path))):
        folder, name = os.path.split(path)
        entry = os.path.normpath(os.path.join(os.path.realpath(folder), name))
        target = entry if edit.removes else os.path.realpath(entry)
        yield target, require
        if target != entry:  # Saving by rename replaces the link itself.
            yield entry, "unclaimed"


def files_of(call: Call, edits: Sequence[Edit], require: Requirement) -> Files:
    files: Files = {}
    for path, need in dict.fromkeys(pair for edit in edits for pair in _touched(edit, require)):
        if top := checkout_of(call, os.path.dirname(path)):
            files.setdefault((top, need), []).append(
                os.path.relpath(path, top).replace(os.sep, "/")
            )
    return files


def judge(call: Call, files: Files) -> tuple[Verdict, str, list[str]]:
    """The verdict that counts, with the checkout and the names that it is about."""
    worst = ok("The event edits no file of this project.", code="outside"), "", list[str]()
    for (top, require), names in files.items():
        request = call.request.model_copy(update={"project": top})
        with glance(call.operation, call.home, request, call.deadline, call.id) as inner:
            inner.agent = request.agent or writer_in(inner, top)
            if inner.agent is None:
                raise refused(
                    "no_identity",
                    f"AGENT_NAME is unset and nobody is recorded as writing in {top}; run `ama "
                    "register --project DIR --worktree DIR --program P --model M` with that folder "
                    "as DIR, and with --agent and your own name or with --generate-name.",
                )
            agent = inner.me.name
            verdict = check_files(inner, names, require)
        if verdict.outcome is Outcome.CONFLICT or worst[0].outcome is Outcome.OK:
            worst, call.agent = (verdict, top, names), agent
        if verdict.outcome is Outcome.CONFLICT:
            break
    return worst
