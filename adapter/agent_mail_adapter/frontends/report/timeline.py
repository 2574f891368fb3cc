"""What the page draws: the chosen calls, and the leases and messages that go with them."""

import time
from collections import deque
from typing import Any

from pydantic import ValidationError

from agent_mail_adapter.frontends.report.leases import Lease, Leases
from agent_mail_adapter.frontends.report.messages import Message, Messages
from agent_mail_adapter.model.receipt import Receipt
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.entries import EntryFilter, Found, Selection

ADMIN_OPERATIONS = frozenset(
    {"repair", "backup", "restore", "reset", "rebind", "unbind"}
    | {"guard-install", "guard-uninstall", "grant", "set-key"}
)
_KINDS = {"conflict": "conflict", "ownership_conflict": "conflict"}
_KINDS |= dict.fromkeys(("degraded", "unavailable"), "degraded")
_KINDS |= dict.fromkeys(("refused", "invalid", "not_held"), "refused")


class Timeline:
    """Leases and messages are read from the whole project's entries, whatever the filter: a release
    that the filter hides must not make its lease look expired."""

    def __init__(self, call: Call, wanted: EntryFilter, limit: int) -> None:
        self._wanted, self._now = wanted, time.time()
        # A lease taken before the period may have been held all through it.
        untimed = Selection(call, wanted.model_copy(update={"since": None, "until": None}))
        project = EntryFilter(project=wanted.project, all_projects=wanted.all_projects)
        self.selection = Selection(call, project)
        self._leases, self._messages = Leases(), Messages()
        self._ledgers: dict[str | None, str] = {}
        self._answered: set[str] = set()
        for found in self.selection.oldest_first():
            self._learn(found)

        self._since = wanted.since.timestamp() if wanted.since else float("-inf")
        self._until = wanted.until.timestamp() if wanted.until else float("inf")
        self._matching: set[int] = set()
        chosen: deque[dict[str, Any]] = deque(maxlen=limit)
        self.found = 0
        for found in untimed.oldest_first():
            entry = found.entry
            self._matching.add(entry.seq)
            is_call = entry.kind == "receipt" or entry.call not in self._answered
            is_sound = entry.seq not in self.selection.unreadable
            if is_call and is_sound and self._since <= entry.at.timestamp() <= self._until:
                chosen.append(_call(found))
                self.found += 1
        self.calls = list(chosen)
        if self.found > limit:
            self._since = self.calls[0]["at"]

    def content(self) -> dict[str, Any]:
        drawn = {call["seq"] for call in self.calls}
        return {
            "now": self._now,
            "calls": self.calls,
            "leases": [vars(row) for row in self._leases.at(self._now) if self._has_lease(row)],
            "messages": [
                vars(message) | {"acks": [vars(ack) for ack in message.acks]}
                for message in self._messages
                if self._has_message(message, drawn)
            ],
        }

    def _learn(self, found: Found) -> None:
        content, entry = found
        if entry.kind != "receipt":
            return
        try:
            receipt = Receipt.model_validate(content["receipt"])
        except (ValidationError, KeyError):
            self.selection.unreadable.add(entry.seq)
            return
        self._answered.add(receipt.id)
        if "mailbox" in content:  # Ids start again in another mailbox.
            self._ledgers[receipt.project] = content["mailbox"]
        ledger = self._ledgers.get(receipt.project, "")
        if receipt.steps:  # Each step has an entry of its own, but a loss is seen between steps.
            self._leases.read_losses(entry.seq, ledger, receipt)
        else:
            self._leases.read(entry.seq, ledger, receipt)
            self._messages.read(entry.seq, ledger, receipt)

    def _has_lease(self, lease: Lease) -> bool:
        wanted = self._wanted
        if lease.ended < self._since or lease.start > self._until:
            return False
        if not self._matching.isdisjoint(lease.entries):
            return True
        return (
            not (wanted.outcome or wanted.path)
            and (wanted.agent or lease.agent).lower() == lease.agent.lower()
            and (not wanted.thread or wanted.thread in lease.reason.split())
        )

    def _has_message(self, message: Message, drawn: set[int]) -> bool:
        if self._wanted.thread not in (None, message.thread):
            return False
        return not drawn.isdisjoint(message.entries)


def _call(found: Found) -> dict[str, Any]:
    content, entry = found
    receipt = content.get("receipt", {})
    kind = _KINDS.get(entry.outcome or "degraded", "call")
    is_admin = entry.operation.partition(" ")[0] in ADMIN_OPERATIONS
    steps = receipt.get("steps", ())
    if any(step["outcome"] == entry.outcome for step in steps):
        kind = "call"  # The step's own entry stands for it.
    return {
        "seq": entry.seq,
        "at": entry.at.timestamp(),
        "kind": "admin" if is_admin and kind != "degraded" else kind,
        "operation": entry.operation,
        "project": entry.project,
        "agent": entry.agent,
        "outcome": entry.outcome or "no receipt",
        "summary": entry.summary
        or "A write was begun, and no receipt followed: the caller was killed, or is still at it.",
        "threads": entry.threads,
        "paths": entry.paths,
        "reason": content.get("request", {}).get("reason"),
        "receipt": receipt or content,
    }
