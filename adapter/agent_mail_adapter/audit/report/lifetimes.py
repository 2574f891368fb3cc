"""Each reservation and each message over time, as far as receipts show it.

The journal sees a reservation only now and then, so each end says how it is known.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from agent_mail_adapter.backends.shapes import ZONE_STEP
from agent_mail_adapter.models.names import name_key, same_name
from agent_mail_adapter.models.receipt import Pending, Receipt, Reservation

# `released`, `force_released` and `evicted` happened at the time given. `released_by`, `lost` and
# `gone` had happened by then. `expired` is the expiry of a reservation that no receipt ends.
End = Literal[
    "released", "force_released", "evicted", "released_by", "lost", "gone", "expired", "open"
]
_CERTAIN = ("released", "force_released", "evicted")
# An eviction lists what it left to the holder.
_LISTINGS = ("reservations", "status", "evict")


@dataclass(eq=False)
class Lifetime:
    """One reservation, from when it was first seen until its end. The page gets these fields."""

    id: int
    project: str | None
    agent: str
    path: str
    exclusive: bool
    reason: str
    start: float
    seen: float
    """When a receipt last showed it live."""
    expires: float
    made_here: bool = False
    beaten: bool = False
    end: End = "open"
    ended: float = 0.0
    note: str | None = None
    """Why it was taken from its holder."""
    ended_in: int | None = None
    """The entry that shows its end."""
    entries: list[int] = field(default_factory=list)
    """The entries that are about it. A listing is not about all it shows."""


class ReservationHistory:
    """The lifetime of each reservation. Give it every receipt, in order."""

    def __init__(self) -> None:
        self._all: dict[tuple[object, ...], Lifetime] = {}
        self._live: defaultdict[str, set[Lifetime]] = defaultdict(set)

    def read(self, seq: int, ledger: str, receipt: Receipt, note: str | None) -> None:
        at, is_listing = receipt.finished_at.timestamp(), receipt.operation in _LISTINGS
        rivals = [conflict.reservation for conflict in receipt.conflicts]
        named = () if is_listing else (*receipt.reservations, *rivals)
        about = {row.id for row in named} | set(receipt.made)
        shown = set()
        for row in _without_claims(*receipt.reservations, *rivals, *receipt.left):
            shown.add(reservation := self._reservation(ledger, receipt, row))
            self._saw(ledger, reservation, receipt, row)
            if row.id in about and seq not in reservation.entries[-1:]:
                reservation.entries.append(seq)
        for row in _without_claims(*receipt.released):
            reservation = self._reservation(ledger, receipt, row)
            if row.id in receipt.made:
                reservation.made_here, reservation.beaten = True, True
            self._end(ledger, reservation, _release_in(receipt), at, seq)
            if reservation.end in _CERTAIN and reservation.ended_in == seq:
                reservation.note = note
        self.read_losses(seq, ledger, receipt)
        for reservation in self._missing(ledger, receipt, shown):
            self._end(ledger, reservation, "gone", at, seq)

    def read_losses(self, seq: int, ledger: str, receipt: Receipt) -> None:
        at = receipt.finished_at.timestamp()
        for row in receipt.lost:
            reservation = self._reservation(ledger, receipt, row)
            self._end(ledger, reservation, "lost", at, seq)
            reservation.note = row.note or reservation.note

    def __iter__(self) -> Iterator[Lifetime]:
        return iter(self._all.values())

    def as_of(self, now: float) -> Iterator[Lifetime]:
        """Yield them all, ending each that is still open at its expiry."""
        for reservation in self:
            if reservation.end == "open":
                reservation.ended = max(reservation.expires, reservation.seen)
                reservation.end = "expired" if reservation.expires <= now else "open"
            yield reservation

    def _reservation(self, ledger: str, receipt: Receipt, row: Reservation) -> Lifetime:
        """Find the lifetime of a receipt's row, or begin one."""
        key = (ledger, row.id, name_key(row.agent), row.path)
        known = self._all.get(key)
        is_over = known and known.end in _CERTAIN and known.ended < receipt.started_at.timestamp()
        if is_over and row.id in receipt.made:  # A restored mailbox gives its ids out again.
            self._all[*key, len(self._all)] = self._all.pop(key)
        if key not in self._all:
            expires = row.expires_at.timestamp()
            at = receipt.finished_at.timestamp()
            at = at if row.ttl_seconds else min(at, expires)
            terms = (row.agent, row.path, row.exclusive, row.reason)
            self._all[key] = Lifetime(row.id, receipt.project, *terms, at, at, expires)
        return self._all[key]

    def _saw(self, ledger: str, reservation: Lifetime, receipt: Receipt, row: Reservation) -> None:
        if row.id in receipt.made:
            reservation.made_here, reservation.beaten = True, receipt.code == "beaten"
        # A slow call may report what it saw before another call ended the reservation.
        if reservation.end in _CERTAIN or receipt.started_at.timestamp() < reservation.ended:
            return
        reservation.seen = receipt.finished_at.timestamp()
        reservation.expires = reservation.seen + row.ttl_seconds  # By this host's clock.
        reservation.end, reservation.ended_in = "open", None
        self._live[ledger].add(reservation)

    def _end(self, ledger: str, reservation: Lifetime, end: End, at: float, seq: int) -> None:
        """Note an end, unless a surer one is known."""
        self._live[ledger].discard(reservation)
        if reservation.end in _CERTAIN or reservation.end == end:
            return
        if end in _CERTAIN:
            reservation.seen = reservation.ended = at
            reservation.entries.append(seq)
        elif reservation.end not in ("open", "gone"):
            return
        elif reservation.end == "open":
            reservation.ended = max(reservation.seen, min(at, reservation.expires))
            # A TTL is rounded to a second. Past it, expiry alone explains the absence.
            end = "expired" if at >= reservation.expires - 1 and end != "released_by" else end
        reservation.end, reservation.ended_in = end, seq

    def _missing(self, ledger: str, receipt: Receipt, shown: set[Lifetime]) -> Iterable[Lifetime]:
        """List the reservations that a complete listing would have shown, had they lived."""
        everyone = receipt.operation == "reservations" and receipt.outcome == "ok"
        has_own = "left" in receipt.model_fields_set or (
            receipt.operation == "status" and receipt.outcome == "ok"
        )
        everyone |= has_own and receipt.operation == "status" and not receipt.agent
        if not (everyone or has_own):
            return ()
        caller, began = receipt.agent, receipt.started_at.timestamp()
        return [
            reservation
            for reservation in self._live[ledger] - shown
            if reservation.start < began and (everyone or same_name(reservation.agent, caller))
        ]


def _without_claims(*rows: Reservation) -> list[Reservation]:
    """Leave out claims, whose beginnings and ends no receipt records."""
    return [row for row in rows if not row.claim]


def _release_in(receipt: Receipt) -> End:
    """Tell how the reservations ended that a receipt lists as released."""
    if receipt.operation == "force-release":
        return "gone" if receipt.code == "already_released" else "force_released"
    if receipt.operation == "evict":
        return "evicted"
    return "released_by" if receipt.operation == "status" else "released"


@dataclass
class Acknowledgement:
    recipient: str
    at: float
    entry: int
    exact: bool
    """Made by this entry's call. A gate or an inbox only proves that it had happened by then."""


@dataclass
class Message:
    id: int
    project: str | None
    thread: str
    sender: str
    subject: str
    importance: str
    ack_required: bool
    at: float
    entries: list[int]
    """The entry that sent it or first showed it, then its acknowledgements'."""
    sent_here: bool = False
    to: list[str] = field(default_factory=list)
    acks: list[Acknowledgement] = field(default_factory=list)


class MessageHistory:
    """Each message with its acknowledgements. Give it every receipt, in order.

    An id alone does not name a message: a restored mailbox gives its ids out again, and keeps its
    older messages under a new name.
    """

    def __init__(self) -> None:
        self._all: dict[tuple[object, ...], Message] = {}
        self._by_id: dict[tuple[str, int], Message] = {}
        """The message that each id of a mailbox was last seen to name."""
        self._unplaced: defaultdict[tuple[str, int], list[tuple[Pending, Acknowledgement]]]
        self._unplaced = defaultdict(list)

    def read(self, seq: int, ledger: str, receipt: Receipt) -> None:
        at = receipt.finished_at.timestamp()
        for mail in (receipt.message,) if receipt.message else receipt.messages:
            terms = (mail.thread, mail.sender, mail.subject, mail.importance, mail.ack_required)
            created = mail.created_at.timestamp()
            first = Message(mail.id, receipt.project, *terms, created, [seq])
            identity = (mail.id, name_key(mail.sender), mail.subject, f"{created % ZONE_STEP:.3f}")
            message = self._by_id[ledger, mail.id] = self._all.setdefault(identity, first)
            reader = [receipt.agent] if receipt.operation == "inbox" and receipt.agent else []
            message.to = list(dict.fromkeys((*message.to, *mail.to, *mail.cc, *reader)))
            is_send = receipt.operation in ("send", "reply", "post") and receipt.outcome == "ok"
            earlier = self._unplaced.pop((ledger, mail.id), [])
            if is_send and receipt.code != "already_sent":
                message.at, message.entries, message.sent_here = at, [seq], True
                began = receipt.started_at.timestamp()
                earlier = [(pair, ack) for pair, ack in earlier if ack.at >= began]
            if mail.acknowledged and receipt.agent and receipt.operation != "ack":
                pair = Pending(message=mail.id, recipient=receipt.agent)
                earlier.append((pair, Acknowledgement(receipt.agent, at, seq, exact=False)))
            for pair, ack in earlier:
                self._place(ledger, pair, ack)
        for pair in receipt.acknowledged:
            ack = Acknowledgement(pair.recipient, at, seq, receipt.operation == "ack")
            self._place(ledger, pair, ack)

    def _place(self, ledger: str, pair: Pending, ack: Acknowledgement) -> None:
        """Add an acknowledgement to its message, or keep it until that message is seen."""
        message = self._by_id.get((ledger, pair.message))
        if not message or (pair.thread or message.thread).lower() != message.thread.lower():
            self._unplaced[ledger, pair.message].append((pair, ack))
        elif all(not same_name(known.recipient, ack.recipient) for known in message.acks):
            message.acks.append(ack)

    def __iter__(self) -> Iterator[Message]:
        for message in self._all.values():
            message.entries[1:] = [ack.entry for ack in message.acks]
            yield message
