"""Each message with its acknowledgements, as far as receipts show them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from agent_mail_adapter.models.receipt import Receipt


@dataclass
class Acknowledgement:
    recipient: str
    at: float
    entry: int
    exact: bool
    """Made by this entry's call, where a gate only proves that it had happened by then."""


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


class Messages:
    def __init__(self) -> None:
        self._all: dict[tuple[str, int], Message] = {}
        self._acks: defaultdict[tuple[str, int], dict[str, Acknowledgement]] = defaultdict(dict)

    def read(self, seq: int, ledger: str, receipt: Receipt) -> None:
        at = receipt.finished_at.timestamp()
        for mail in (receipt.message,) if receipt.message else receipt.messages:
            terms = (mail.thread, mail.sender, mail.subject, mail.importance, mail.ack_required)
            first = Message(mail.id, receipt.project, *terms, mail.created_at.timestamp(), [seq])
            message = self._all.setdefault((ledger, mail.id), first)
            reader = [receipt.agent] if receipt.operation == "inbox" and receipt.agent else []
            message.to = list(dict.fromkeys((*message.to, *mail.to, *mail.cc, *reader)))
            is_send = receipt.operation in ("send", "reply") and receipt.outcome == "ok"
            if is_send and receipt.code != "already_sent":
                message.at, message.entries, message.sent_here = at, [seq], True
        for pair in receipt.acknowledged:
            known = self._acks[ledger, pair.message]
            ack = Acknowledgement(pair.recipient, at, seq, receipt.operation == "ack")
            known.setdefault(pair.recipient.lower(), ack)

    def __iter__(self) -> Iterator[Message]:
        for key, message in self._all.items():
            message.acks = list(self._acks[key].values())
            message.entries[1:] = [ack.entry for ack in message.acks]
            yield message
