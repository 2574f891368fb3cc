"""Journals overwritten work and merge conflicts, by file and agent and never with content."""

from typing import Literal

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state import journal

KIND = "finding"


def record(
    local: LocalContext,
    what: Literal["overwritten", "recovered", "merge-conflict"],
    path: str,
    summary: str,
    *,
    agent: str | None,
    other: str | None = None,
    copy: int | None = None,
) -> None:
    """Add an entry about an agent's work on a file. `other` overwrote it, or conflicts with it."""
    journal.append(
        local.state.connection,
        KIND,
        call=local.call.id,
        operation=what,
        project=local.binding.project_key,
        mailbox=local.binding.mailbox,
        agent=agent,
        summary=printable(summary),
        detail={"paths": [printable(local.paths.on_ledger(path))], "other": other, "copy": copy},
    )
