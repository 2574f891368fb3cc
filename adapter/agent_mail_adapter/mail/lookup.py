"""Looks up messages, with their senders and recipients, and remembers what never changes of them.

A thread does not show recipients, and the outbox that does is slow.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Mail, Recipient, Rejected, Unsupported
from agent_mail_adapter.backends.shapes import ZONE_STEP
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.outcome import degraded, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.tables import Table

OVERLAP = 10
"""An inbox is listed by time, so messages sent together need not be in the order of their ids."""
USE_EXPECT = "`ama gate --expect N:NAME` can check single messages"
_FIRST_INBOX_PAGE = 50
_FIRST_OUTBOX_PAGE = 2
# Past this many outbox messages, at a git look-up each, reading every inbox is quicker.
_AFFORDABLE_OUTBOX_PAGE = 32
_FEW_MARKS = 100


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
    """Return what tells the message from another that has its id after a restore."""
    return f"{mail.created % ZONE_STEP:.3f}"


def identity(mail: Mail) -> str:
    return f"{mail.id} {stamp(mail)}"


def stamps(messages: Iterable[Mail]) -> dict[int, str]:
    return {mail.id: stamp(mail) for mail in messages}


def message_in(context: ServerContext, thread: str, message_id: int) -> Mail:
    """Read one message, and refuse an id that is not on this thread."""
    mail = context.backend.message(message_id, thread)
    if mail is None and thread == str(message_id):
        # A contact request from another project cannot be read by its id, but starts a thread.
        messages, _ = context.backend.thread(thread, bodies=True)
        mail = next((each for each in messages if each.id == message_id), None)
    if mail is None:
        raise refused(
            "unknown_message",
            f"This project has no message {message_id}; `ama thread {thread}` shows the ids.",
        )
    if mail.thread != thread:
        raise refused(
            "wrong_thread",
            f"Message {message_id} is on thread {mail.thread}, not on {thread}; check both.",
        )
    return mail


def whole_thread(context: ServerContext, thread: str, *, bodies: bool = False) -> list[Mail]:
    messages, is_whole = context.backend.thread(thread, bodies=bodies)
    if not is_whole:
        summary = f"The server shows only part of thread {thread}; {USE_EXPECT}."
        raise degraded("thread_incomplete", summary)
    return messages


class InboxPage(NamedTuple):
    messages: list[Mail]
    """Newest first."""
    is_whole: bool

    def has_all_after(self, message_id: int) -> bool:
        return self.is_whole or all(mail.id <= message_id for mail in self.messages[-OVERLAP:])


def inbox_pages(
    context: ServerContext,
    agent: str,
    *,
    bodies: bool,
    urgent: bool = False,
    first: int = _FIRST_INBOX_PAGE,
) -> Iterator[InboxPage]:
    """Yield ever longer pages of the newest mail. Paging by time would skip some.

    It ends at the server's cap, which the tested servers do not put on a plain list of headings.
    """
    capabilities = context.backend.capabilities
    cap = capabilities.inbox_cap if bodies or urgent or not capabilities.lists_are_whole else None
    limit = first
    while True:
        limit = min(limit, cap or limit)
        messages = context.backend.inbox(agent, limit, bodies=bodies, urgent=urgent)
        yield InboxPage(messages, len(messages) < limit)
        if len(messages) < limit or limit == cap:
            return
        limit *= 8


class Received(NamedTuple):
    mail: Mail
    newer: int
    """How many messages are above it in the inbox."""


def received(
    context: ServerContext, agent: str, ids: Collection[int]
) -> tuple[dict[int, Received], bool]:
    """Find these messages in the agent's inbox, and say whether the rest surely are not there."""
    found: dict[int, Received] = {}
    for page in inbox_pages(context, agent, bodies=False):
        found = {m.id: Received(m, newer) for newer, m in enumerate(page.messages) if m.id in ids}
        if len(found) == len(ids) or page.has_all_after(min(ids) - 1):
            return found, True
    return found, False


def may_hide_agents(context: ServerContext) -> bool:
    """Say whether the project may have had an agent that the server no longer lists."""
    names = (agent.name for agent in context.roster().agents)
    return context.backend.capabilities.hides_agents and not archive.has_no_other_agent(
        context.binding.storage_root, context.binding.slug, names
    )


def known_sender(context: ServerContext, mail: Mail) -> str | None:
    return mail.sender or context.state.cached(_SENDER, identity(mail))


def sender_of(context: ServerContext, mail: Mail) -> str:
    """Find the sender, which the list of unacknowledged mail may leave out."""
    sender = known_sender(context, mail)
    if sender is None:
        full = context.backend.message(mail.id, mail.thread)
        sender = full.sender if full else ""
        context.state.cache(_SENDER, sender, identity(mail))
    return sender


def addressees(mail: Mail) -> dict[str, str]:
    """Return the names in `to` and `cc`, each under its `name_key`."""
    return {name_key(name): name for name in (*(mail.to or ()), *mail.cc)}


def remember_recipients(context: ServerContext, messages: Sequence[Mail]) -> None:
    addressed = (_Recipients(m.id, stamp(m), m.to, m.cc) for m in messages if m.to is not None)
    context.state[_RECIPIENTS].put_all(addressed)


def with_known_recipients(context: ServerContext, mail: Mail) -> Mail:
    known = context.state[_RECIPIENTS].get(message=mail.id, stamp=stamp(mail))
    return mail._replace(to=known.to, cc=known.cc) if known else mail


def delivery_report(context: ServerContext, message_id: int) -> list[Recipient] | None:
    """Ask for a message's recipients, once in a call. None where the server has no such report."""
    if message_id not in context.recipients_told:
        context.recipients_told[message_id] = context.backend.recipients(message_id)
    return context.recipients_told[message_id]


def with_recipients(context: ServerContext, messages: Sequence[Mail]) -> list[Mail]:
    """Fill in every recipient of the messages, or raise `degraded`."""
    messages = [with_known_recipients(context, mail) for mail in messages]
    for index, mail in enumerate(messages):
        if mail.to is None and (named := delivery_report(context, mail.id)) is not None:
            messages[index] = mail.addressed(named)
    for sender in {mail.sender for mail in messages if mail.to is None}:
        ids = {mail.id for mail in messages if mail.to is None and mail.sender == sender}
        found = (
            _from_outbox(context, sender, ids, _AFFORDABLE_OUTBOX_PAGE)
            or _from_every_inbox(context, ids)
            or _from_outbox(context, sender, ids, math.inf)
        )
        if found is None:
            raise degraded(
                "recipients_unknown",
                f"The server does not show who received message {listed(sorted(ids))}; "
                f"{USE_EXPECT}.",
            )
        remember_recipients(context, found)
    return [with_known_recipients(context, mail) for mail in messages]


def outbox(context: ServerContext, sender: str, limit: int) -> list[Mail] | None:
    """Read the sender's newest messages. None if the server does not show them to this host."""
    try:
        return context.backend.outbox(sender, limit)
    except (Rejected, Unsupported):
        return None


def _from_outbox(
    context: ServerContext, sender: str, ids: set[int], longest: float
) -> list[Mail] | None:
    limit = max(_FIRST_OUTBOX_PAGE, len(ids))
    while limit <= longest and (page := outbox(context, sender, limit)):
        if ids <= {mail.id for mail in page if mail.to is not None}:
            return page
        if len(page) < limit:
            break
        limit *= 4
    return None


def _from_every_inbox(context: ServerContext, ids: set[int]) -> list[Mail] | None:
    if may_hide_agents(context):
        return None
    copies: list[Mail] = []
    for agent in context.roster().agents:
        try:
            found, is_sure = received(context, agent.name, ids)
        except Rejected:
            return None
        if not is_sure:
            return None
        copies += (each.mail for each in found.values())
    messages = merged(copies)
    return messages if len(messages) == len(ids) else None


def merged(inbox_copies: Iterable[Mail]) -> list[Mail]:
    """Join each message's copies, which name one recipient each, and sort the messages by id."""
    by_id: dict[int, Mail] = {}
    for mail in inbox_copies:
        if (other := by_id.setdefault(mail.id, mail)) is not mail:
            to = (*(other.to or ()), *(mail.to or ()))
            by_id[mail.id] = mail._replace(to=to, cc=other.cc + mail.cc)
    return sorted(by_id.values())


def remember_read(context: ServerContext, agent: str, messages: dict[int, str]) -> None:
    """Store that the agent has read the messages with these ids and stamps."""
    context.state[_READ_MARKS].put_all(_ReadMark(agent, *each) for each in messages.items())


def forget_read(context: ServerContext, agent: str) -> None:
    context.state[_READ_MARKS].delete(agent=agent)


def not_known_read(context: ServerContext, agent: str, messages: dict[int, str]) -> dict[int, str]:
    rows = context.state[_READ_MARKS]
    if len(messages) < _FEW_MARKS:  # The agent may have read thousands.
        marks = [mark for id_ in messages for mark in rows.all(agent=agent, message=id_)]
    else:
        marks = rows.all(agent=agent)
    read = {mark.message: mark.stamp for mark in marks}
    return {id_: each for id_, each in messages.items() if read.get(id_) != each}
