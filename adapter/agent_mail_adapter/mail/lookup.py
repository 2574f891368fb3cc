"""Who a message went to. Threads do not show it, and the outbox that does is slow."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Mail, Recipient, Rejected, Unsupported
from agent_mail_adapter.backends.shapes import ZONE_STEP
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.outcome import degraded, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import Table

_FIRST_INBOX_PAGE = 50
_FIRST_OUTBOX_PAGE = 2
# Past this many outbox messages, at a git look-up each, reading every inbox is quicker.
_AFFORDABLE_OUTBOX_PAGE = 32


class _Recipients(NamedTuple):
    message: int
    stamp: str
    to: tuple[str, ...]
    cc: tuple[str, ...]


class _ReadMark(NamedTuple):
    agent: str
    message: int
    stamp: str


_SENDER = Cached("sender", str)
_RECIPIENTS = Table("recipients", _Recipients)
_READ_MARKS = Table("read_marks", _ReadMark)


def stamp(mail: Mail) -> str:
    """A mailbox that is restored or rebuilt gives an id to another message."""
    return f"{mail.created % ZONE_STEP:.3f}"


def identity(mail: Mail) -> str:
    return f"{mail.id} {stamp(mail)}"


def remember(visit: Visit, messages: Sequence[Mail]) -> None:
    addressed = (_Recipients(m.id, stamp(m), m.to, m.cc) for m in messages if m.to is not None)
    visit.state[_RECIPIENTS].put_all(addressed)


def as_remembered(visit: Visit, mail: Mail) -> Mail:
    known = visit.state[_RECIPIENTS].get(message=mail.id, stamp=stamp(mail))
    return mail._replace(to=known.to, cc=known.cc) if known else mail


def note_read(visit: Visit, agent: str, messages: Iterable[Mail]) -> None:
    visit.state[_READ_MARKS].put_all(_ReadMark(agent, mail.id, stamp(mail)) for mail in messages)


def forget_read(visit: Visit, agent: str) -> None:
    visit.state[_READ_MARKS].delete(agent=agent)


def not_known_read(visit: Visit, agent: str, messages: Iterable[Mail]) -> list[Mail]:
    read = {mark.message: mark.stamp for mark in visit.state[_READ_MARKS].all(agent=agent)}
    return [mail for mail in messages if read.get(mail.id) != stamp(mail)]


def inbox_pages(
    visit: Visit, agent: str, *, bodies: bool, urgent: bool = False, first: int = _FIRST_INBOX_PAGE
) -> Iterator[tuple[list[Mail], bool]]:
    """Ever longer pages from the newest mail, each with whether it is the whole inbox.

    Paging by time skips mail, so there is no other way back. It ends at the server's cap, which
    the proven servers do not put on a plain list of headings.
    """
    capabilities = visit.backend.capabilities
    cap = capabilities.inbox_cap if bodies or urgent or not capabilities.lists_are_whole else None
    limit = first
    while True:
        limit = min(limit, cap or limit)
        page = visit.backend.inbox(agent, limit, bodies=bodies, urgent=urgent)
        yield page, len(page) < limit
        if len(page) < limit or limit == cap:
            return
        limit *= 8


class Received(NamedTuple):
    mail: Mail
    newer: int
    """How many messages are above it in the inbox."""


def received(visit: Visit, agent: str, ids: Collection[int]) -> tuple[dict[int, Received], bool]:
    """Those of the messages that are in the agent's inbox, and whether the rest surely are not."""
    found: dict[int, Received] = {}
    for page, whole in inbox_pages(visit, agent, bodies=False):
        found = {m.id: Received(m, newer) for newer, m in enumerate(page) if m.id in ids}
        if whole or len(found) == len(ids) or max(mail.id for mail in page[-10:]) < min(ids):
            return found, True
    return found, False


def as_told(visit: Visit, message_id: int) -> list[Recipient] | None:
    """Asked once in a call, however many of its recipients are looked at."""
    if message_id not in visit.recipients_told:
        visit.recipients_told[message_id] = visit.backend.recipients(message_id)
    return visit.recipients_told[message_id]


def with_recipients(visit: Visit, messages: Sequence[Mail]) -> list[Mail]:
    """The messages with every recipient filled in, or `degraded`."""
    messages = [as_remembered(visit, mail) for mail in messages]
    for index, mail in enumerate(messages):
        if mail.to is None and (named := as_told(visit, mail.id)) is not None:
            messages[index] = mail.addressed(named)
    for sender in {mail.sender for mail in messages if mail.to is None}:
        ids = {mail.id for mail in messages if mail.to is None and mail.sender == sender}
        found = (
            _from_outbox(visit, sender, ids, _AFFORDABLE_OUTBOX_PAGE)
            or _from_every_inbox(visit, ids)
            or _from_outbox(visit, sender, ids, math.inf)
        )
        if found is None:
            raise degraded(
                "recipients_unknown",
                f"The server does not show who received message {listed(sorted(ids))}; `gate` "
                "can check pairs with --expect.",
            )
        remember(visit, found)
    return [as_remembered(visit, mail) for mail in messages]


def _from_outbox(visit: Visit, sender: str, ids: set[int], longest: float) -> list[Mail] | None:
    limit = max(_FIRST_OUTBOX_PAGE, len(ids))
    while limit <= longest:
        try:
            page = visit.backend.outbox(sender, limit)
        except (Rejected, Unsupported):
            return None
        if ids <= {mail.id for mail in page if mail.to is not None}:
            return page
        if len(page) < limit:
            return None
        limit *= 4
    return None


def _from_every_inbox(visit: Visit, ids: set[int]) -> list[Mail] | None:
    names = (agent.name for agent in visit.roster().agents)
    if visit.backend.capabilities.hides_agents and not archive.has_no_other_agent(
        visit.binding.storage_root, visit.binding.slug, names
    ):
        return None
    merged: dict[int, Mail] = {}
    for agent in visit.roster().agents:
        try:
            found, sure = received(visit, agent.name, ids)
        except Rejected:
            return None
        if not sure:
            return None
        for mail, _ in found.values():
            so_far = merged.get(mail.id, mail._replace(to=(), cc=()))
            to = (*(so_far.to or ()), *(mail.to or ()))
            merged[mail.id] = mail._replace(to=to, cc=so_far.cc + mail.cc)
    return list(merged.values()) if merged.keys() == ids else None


def addressees(mail: Mail) -> dict[str, str]:
    return {name_key(name): name for name in (*(mail.to or ()), *mail.cc)}


def known_sender(visit: Visit, mail: Mail) -> str | None:
    return mail.sender or visit.state.cached(_SENDER, identity(mail))


def sender_of(visit: Visit, mail: Mail) -> str:
    """Find the sender, which the list of unacknowledged mail may leave out."""
    sender = known_sender(visit, mail)
    if sender is None:
        full = visit.backend.message(mail.id, mail.thread)
        sender = full.sender if full else ""
        visit.state.cache(_SENDER, sender, identity(mail))
    return sender


def message_in(visit: Visit, thread: str, message_id: int) -> Mail:
    """Read one message, and refuse an id that is not on this thread."""
    mail = visit.backend.message(message_id, thread)
    if mail is None and thread == str(message_id):
        # A contact request from another project cannot be read by its id, but starts a thread.
        mail = next(
            (m for m in visit.backend.thread(thread, bodies=True)[0] if m.id == message_id), None
        )
    if mail is None:
        raise refused("unknown_message", f"This project has no message {message_id}.")
    if mail.thread != thread:
        raise refused(
            "wrong_thread", f"Message {message_id} is on thread {mail.thread}, not on {thread}."
        )
    return mail


def whole_thread(visit: Visit, thread: str, *, bodies: bool = False) -> list[Mail]:
    messages, whole = visit.backend.thread(thread, bodies=bodies)
    if not whole:
        raise degraded(
            "thread_incomplete",
            f"The server shows only part of thread {thread}; `gate` can check pairs with --expect.",
        )
    return messages
