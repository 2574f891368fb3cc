"""Tells which of an agent's messages are unread, and marks them read.

The tested servers show only how many are unread. So this host keeps the candidates: the inbox
without what it knows to be read. Every unread message is among them, so when they are as many as
the server counts, they are the unread ones. No message leaves an inbox or becomes unread again,
except by a restore, so a later call needs only the count and the mail that has come since.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Unknown
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import SETTLE_SECONDS, Intent
from agent_mail_adapter.mail import acks, lookup
from agent_mail_adapter.mail.lookup import InboxPage
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.writes import Write

_TRIES = 3
_CLOCK_SLACK = 5.0


class Unread(NamedTuple):
    ids: set[int]
    """Every unread message within the server's reach is among these."""
    is_exact: bool
    """Whether each of them is unread."""
    is_all: bool
    """Whether the server's reach is the whole inbox."""
    pages: Sequence[InboxPage] = ()
    """The newest mail with its bodies, if that was read on the way."""


class _Look(NamedTuple):
    """A look at a whole inbox, from which the next one can go on."""

    newest: Mail
    server_time: float
    monotonic_time: float

    def is_continued_by(self, page: InboxPage) -> bool:
        """Say whether the page has all later mail. A message is dated before it is stored."""
        reaches_back = page.messages[-1].created < self.server_time - SETTLE_SECONDS
        return reaches_back and lookup.identity(self.newest) in map(lookup.identity, page.messages)


class _Kept(NamedTuple):
    look: _Look
    ids: list[int]
    stamps: list[str]
    asking: list[Mail]


_KEPT = Cached("unread", _Kept)


class _Candidates:
    """The messages of an inbox that may be unread."""

    def __init__(self, context: ServerContext, agent: str) -> None:
        self._context, self._agent = context, agent
        self._look: _Look | None = None
        self._asking: list[Mail] = []
        self.stamps: dict[int, str] = {}
        self.is_whole = False
        self._began = context.backend.now(), time.monotonic()
        if self._can_go_on() and (kept := context.state.cached(_KEPT, agent)):
            passed = self._began[0] - kept.look.server_time
            # If the server's clock was set, new mail may be listed below old mail.
            if abs(passed - (self._began[1] - kept.look.monotonic_time)) < _CLOCK_SLACK:
                self._look, self._asking = kept.look, kept.asking
                self.stamps = dict(zip(kept.ids, kept.stamps, strict=True))

    def _can_go_on(self) -> bool:
        backend = self._context.backend
        return backend.capabilities.lists_are_whole and backend.times_are_sound()

    def add_new_mail(self, first_pages: Sequence[InboxPage] = ()) -> None:
        """Read the inbox back to the last look, or else to its end."""
        look, after = self._look, 0
        for page in chain(
            first_pages, lookup.inbox_pages(self._context, self._agent, bodies=False)
        ):
            if page.is_whole:
                break
            if look and look.is_continued_by(page):
                after = look.newest.id
                break
        if not after:
            self.stamps, self._asking = {}, []
        new = [mail for mail in page.messages if mail.id > after]
        self.stamps |= lookup.stamps(new)
        self._asking += (mail._replace(body=None) for mail in new if mail.ack_required)
        self.is_whole = page.is_whole or after > 0
        self._look = None
        if self.is_whole and page.messages and self._can_go_on():
            self._look = _Look(max(page.messages)._replace(body=None), *self._began)

    def read_whole_inbox(self) -> None:
        self._look = None
        self.add_new_mail()

    def drop_marked(self) -> None:
        self.stamps = lookup.not_known_read(self._context, self._agent, self.stamps)

    def drop_acknowledged(self) -> None:
        """Drop what was acknowledged, from any host or client, since that marks a message read."""
        asking = [mail for mail in self._asking if mail.id in self.stamps]
        with suppress(Verdict):
            owed = acks.unacknowledged(self._context, self._agent, asking)
            self.drop({mail.id for mail in asking} - {mail.id for mail in owed})

    def drop(self, read: set[int]) -> None:
        lookup.remember_read(
            self._context, self._agent, {id_: self.stamps.pop(id_) for id_ in read}
        )

    def keep(self) -> None:
        asking = [mail for mail in self._asking if mail.id in self.stamps]
        kept = self._look and _Kept(self._look, [*self.stamps], [*self.stamps.values()], asking)
        self._context.state.cache(_KEPT, kept, self._agent)


def unread(context: ServerContext, agent: str, *, to_show: int = 0) -> Unread:
    """Find the agent's unread mail. `to_show` is how many of the newest the caller will need."""
    server = context.backend.read_marks()
    if (ids := server.unread_ids(agent)) is not None:
        return Unread(ids, is_exact=True, is_all=True)
    candidates = _Candidates(context, agent)
    # Counted first: mail that comes meanwhile then makes the numbers differ.
    count, pages = server.unread_count(agent), []
    if to_show:
        size = min(to_show, to_show if count is None else count) + 2 * lookup.OVERLAP
        pages = [next(lookup.inbox_pages(context, agent, bodies=True, first=size))]
    candidates.add_new_mail(pages)
    if count != len(candidates.stamps):
        candidates.drop_marked()
    if count != len(candidates.stamps) or not candidates.is_whole:
        count = _narrow(context, agent, candidates, count)
    candidates.keep()
    is_all = candidates.is_whole or count == 0
    return Unread(set(candidates.stamps), is_all and count == len(candidates.stamps), is_all, pages)


def _narrow(
    context: ServerContext, agent: str, candidates: _Candidates, count: int | None
) -> int | None:
    """Drop what was read elsewhere, as far as that shows. Return a count that held meanwhile."""
    for _ in range(_TRIES):
        if count != 0:
            candidates.drop_acknowledged()
        before, count = count, context.backend.read_marks().unread_count(agent)
        if before == count:
            break
        candidates.add_new_mail()
        candidates.drop_marked()
    else:
        return None
    if count == 0:
        candidates.drop(set(candidates.stamps))
    elif candidates.is_whole and count and count > len(candidates.stamps):
        candidates.read_whole_inbox()
        candidates.drop_marked()
        if count > len(candidates.stamps):  # Marks were undone, as by a restore.
            lookup.forget_read(context, agent)
            candidates.read_whole_inbox()
        candidates.drop_acknowledged()
    return count


@dataclass
class MarkRead(Intent[ServerContext]):
    operation = "mark-read"
    doubled_by = ()
    lapses = "when_overdue"

    messages: list[int]

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        found = unread(context, write.agent)
        if found.ids.isdisjoint(self.messages):
            return True if found.is_all else None
        return False if found.is_exact else None

    def replaces(self, earlier: "MarkRead") -> bool:
        return earlier.messages[-1] in self.messages


def mark(
    context: ServerContext, agent: str, messages: Sequence[Mail]
) -> tuple[set[int], Verdict | None]:
    """Mark the messages read. Return the ids that were marked, and why the rest were not."""
    marked: list[Mail] = []
    failure = None
    try:
        with context.writing(MarkRead([mail.id for mail in messages])):
            for mail in messages:
                if not context.backend.read_marks().mark_read(agent, mail.id):
                    raise Unknown("not_shown", f"The server did not mark message {mail.id} read.")
                marked.append(mail)
    except Verdict as error:
        failure = error
    lookup.remember_read(context, agent, lookup.stamps(marked))
    return {mail.id for mail in marked}, failure
