"""What the page draws: the chosen calls, and the reservations and messages that go with them."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, TypedDict

from pydantic import ValidationError

from agent_mail_adapter.audit.entries import EntryFilter, Found, PathRules, Selection
from agent_mail_adapter.audit.report.lifetimes import (
    Lifetime,
    Message,
    MessageHistory,
    ReservationHistory,
)
from agent_mail_adapter.audit.report.path_filter import path_filter
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.mail.reading import names_thread
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.work import findings

RESERVED_BY_AN_EDIT = "Claimed on edit"
"""The reason that journals of version 0.2.0 have for each file that an agent edited."""

_REASONS_REMEMBERED = 10_000
_WORD_ONWARD = re.compile(r"(?<![A-Za-z0-9])(?=([A-Za-z0-9][A-Za-z0-9._-]*))")
ADMIN_OPERATIONS = frozenset(
    {"repair", "backup", "restore", "reset", "recover", "rebind", "unbind"}
    | {"guard-install", "guard-uninstall", "grant", "set-key", "prune", "evict"}
    | {"setup", "retire-agent", "pause", "resume"}
)
_MAIL_OPERATIONS = ("send", "reply", "post", "ack")
_KINDS = {"conflict": "conflict", "ownership_conflict": "conflict"}
_KINDS |= dict.fromkeys(("degraded", "unavailable"), "degraded")
_KINDS |= dict.fromkeys(("refused", "invalid", "not_held"), "refused")


class Subjects(TypedDict):
    agents: list[str]
    threads: list[str]
    paths: list[str]


def subjects(
    agents: Iterable[str | None],
    threads: Iterable[str] = (),
    reasons: Iterable[str] = (),
    paths: Iterable[str] = (),
) -> Subjects:
    """List what the filters match an item by. Agents and threads are in lower case."""
    named = (*threads, *(thread for reason in reasons for thread in _threads_in(reason)))
    return Subjects(agents=_lowered(agents), threads=_lowered(named), paths=list(paths))


def _lowered(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(name.lower() for name in names if name))


@lru_cache(_REASONS_REMEMBERED)
def _threads_in(reason: str) -> list[str]:
    """List every thread id that a reason names, since the page cannot ask `names_thread`."""
    candidates = [
        word[:end]
        for word in _WORD_ONWARD.findall(reason)
        for end in range(len(word.rstrip("._-")), len(word) + 1)
    ]
    return [thread for thread in candidates if names_thread(reason, thread)]


class Timeline:
    """Reads the journal twice: for what became of everything, and then for the chosen calls.

    The first reading ignores the filter, as a release that the filter hides must not make its
    reservation look expired.
    """

    def __init__(self, call: Call, wanted: EntryFilter, limit: int) -> None:
        self._call, self._wanted, self._now = call, wanted, time.time()
        project = EntryFilter(project=wanted.project, all_projects=wanted.all_projects)
        self.selection = Selection(call, project)
        self._rules = PathRules(
            self.selection.project, call.deadline, has_checkout=not wanted.all_projects
        )
        self._overlaps = self._rules.test(wanted.path) if wanted.path else None
        self._since = wanted.since.timestamp() if wanted.since else float("-inf")
        self._until = wanted.until.timestamp() if wanted.until else float("inf")
        self._reservations, self._messages = ReservationHistory(), MessageHistory()
        self._ledgers: dict[str | None, str] = {}
        self._answered: set[str] = set()
        self._callers: dict[int, str | None] = {}
        self._with_outcome: dict[int, float] = {}
        """When each receipt with the wanted outcome was written."""
        self._lost_in: dict[int, int] = {}
        """The entry that tells of the loss of each saved copy's work."""
        self._recovered: dict[int, float] = {}
        """When the work of each such entry came back."""
        for found in self.selection.oldest_first():
            try:
                self._learn(found)
            except (ValidationError, KeyError):
                self.selection.unreadable.add(found.entry.seq)

        chosen: deque[dict[str, Any]] = deque(maxlen=limit)
        self.older = 0
        """How many chosen calls the limit leaves out."""
        for drawn in self._chosen_calls():
            self.older += len(chosen) == limit
            chosen.append(drawn)
        self.calls = list(chosen)
        if self.older:
            self._since = self.calls[0]["at"]

    def content(self) -> dict[str, Any]:
        reservations = [
            vars(reservation) | about | {"is_claim": reservation.reason == RESERVED_BY_AN_EDIT}
            for reservation in self._reservations.as_of(self._now)
            if self._has_reservation(reservation)
            and self._passes(about := self._of_reservation(reservation))
        ]
        messages = [
            vars(message) | about | {"acks": [vars(ack) for ack in message.acks]}
            for message in self._messages
            if self._has_message(message)
            and self._passes(about := subjects(_parties(message), [message.thread]))
        ]
        paths = sorted({path for item in (*self.calls, *reservations) for path in item["paths"]})
        return {
            "now": self._now,
            "calls": self.calls,
            "reservations": reservations,
            "messages": messages,
            "paths": path_filter(self._call, self._rules, paths),
        }

    def _chosen_calls(self) -> Iterator[dict[str, Any]]:
        """Yield the receipts, findings and unanswered writes that pass the filter."""
        holders: defaultdict[int, list[str]] = defaultdict(list)
        parties: defaultdict[int, list[str]] = defaultdict(list)
        for reservation in self._reservations:
            for seq in reservation.entries:
                holders[seq].append(reservation.agent)
        for message in self._messages:
            for seq in message.entries:
                parties[seq] += _parties(message)
        for found in self.selection.oldest_first():
            entry = found.entry
            if (
                (entry.kind in ("receipt", findings.KIND) or entry.call not in self._answered)
                and entry.operation != "recovered"
                and entry.seq not in self.selection.unreadable
                and self._wanted.outcome in (None, entry.outcome)
                and self._in_period(entry.at.timestamp())
            ):
                agents = [entry.agent, *holders.get(entry.seq, ()), *_opponents(found)]
                if entry.operation in _MAIL_OPERATIONS:
                    agents += parties.get(entry.seq, ())
                about = subjects(agents, entry.threads, found.reasons, entry.paths)
                if self._passes(about):
                    yield _as_drawn(found) | about | {"recovered": self._recovered.get(entry.seq)}

    def _learn(self, found: Found) -> None:
        """Note what an entry shows of reservations, messages and overwritten work."""
        content, entry, _ = found
        if entry.kind == findings.KIND and (copy := content["detail"]["copy"]):
            if entry.operation == "overwritten":
                self._lost_in[copy] = entry.seq
            else:
                self._recover(copy, entry.at.timestamp())
        if entry.kind != "receipt":
            return
        receipt = Receipt.model_validate(content["receipt"])
        if receipt.operation == "saved restore" and "to_file" not in content.get("request", {}):
            for restored in receipt.saved:
                self._recover(restored.id, entry.at.timestamp())
        self._answered.add(receipt.id)
        self._callers[entry.seq] = entry.agent
        if self._wanted.outcome in (None, entry.outcome):
            self._with_outcome[entry.seq] = entry.at.timestamp()
        if "mailbox" in content:  # Ids start again in another mailbox.
            self._ledgers[receipt.project] = content["mailbox"]
        ledger = self._ledgers.get(receipt.project, "")
        if receipt.steps:  # Each step has an entry of its own, but a loss is seen between steps.
            self._reservations.read_losses(entry.seq, ledger, receipt)
        else:
            self._reservations.read(entry.seq, ledger, receipt, _note(content))
            self._messages.read(entry.seq, ledger, receipt)

    def _recover(self, copy: int, at: float) -> None:
        if seq := self._lost_in.pop(copy, None):
            self._recovered[seq] = at

    def _of_reservation(self, reservation: Lifetime) -> Subjects:
        agents = (reservation.agent, *(self._callers[seq] for seq in reservation.entries))
        return subjects(agents, reasons=[reservation.reason], paths=[reservation.path])

    def _passes(self, about: Subjects) -> bool:
        agent, thread = self._wanted.agent, self._wanted.thread
        return (
            (not agent or name_key(agent) in about["agents"])
            and (not thread or thread.lower() in about["threads"])
            and (not self._overlaps or any(map(self._overlaps, about["paths"])))
        )

    def _in_period(self, at: float) -> bool:
        return self._since <= at <= self._until

    def _has_reservation(self, reservation: Lifetime) -> bool:
        """Tell whether one was held at any time of the period, and fits the wanted outcome."""
        if reservation.ended < self._since or reservation.start > self._until:
            return False
        return not self._wanted.outcome or any(
            seq in self._with_outcome for seq in reservation.entries
        )

    def _has_message(self, message: Message) -> bool:
        times = (self._with_outcome[seq] for seq in message.entries if seq in self._with_outcome)
        return any(map(self._in_period, times))


def _parties(message: Message) -> list[str]:
    return [message.sender, *message.to, *(ack.recipient for ack in message.acks)]


def _opponents(found: Found) -> list[str | None]:
    """List the other side of a finding or a conflict, which may hold only a claim."""
    if found.entry.kind == findings.KIND:
        return [found.content["detail"]["other"]]
    if found.entry.outcome != "conflict":
        return []
    return [each["reservation"]["agent"] for each in found.content["receipt"].get("conflicts", ())]


def _note(content: dict[str, Any]) -> str | None:
    note: str | None = content.get("request", {}).get("note")
    return note


def _as_drawn(found: Found) -> dict[str, Any]:
    """Give an entry in the page's form, where `kind` chooses its mark."""
    content, entry, _ = found
    receipt = content.get("receipt", {})
    kind = _KINDS.get(entry.outcome or "degraded", "call")
    is_admin = entry.operation.partition(" ")[0] in ADMIN_OPERATIONS
    steps = receipt.get("steps", ())
    if any(step["outcome"] == entry.outcome for step in steps):
        kind = "call"  # The step's own entry stands for it.
    if is_finding := entry.kind == findings.KIND:
        kind = findings.KIND
    return {
        "seq": entry.seq,
        "at": entry.at.timestamp(),
        "kind": "admin" if is_admin and kind != "degraded" else kind,
        "operation": entry.operation,
        "project": entry.project,
        "agent": entry.agent,
        "outcome": None if is_finding else entry.outcome or "no receipt",
        "summary": entry.summary
        or "A write was begun, and no receipt followed: the caller was killed, or is still at it.",
        "note": _note(content),
        "receipt": receipt or content,
    }
