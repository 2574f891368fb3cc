"""Which of an agent's messages are unread.

The tested servers show only how many are. So this host remembers what it saw marked, and the
server's count proves that the rest are the unread ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Unknown
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.mail import acks, lookup
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state.writes import Write

_TRIES = 3


class Unread(NamedTuple):
    ids: set[int]
    """Every unread message within the server's reach is among these."""
    is_exact: bool
    is_all: bool


def _inbox_and_count(visit: Visit, agent: str) -> tuple[list[Mail], bool, int | None]:
    """The count is read before and after the inbox, so that both are of one moment."""
    count = visit.backend.read_marks().unread_count(agent)
    for _ in range(_TRIES):
        *_, (inbox, whole) = lookup.inbox_pages(visit, agent, bodies=False)
        before, count = count, visit.backend.read_marks().unread_count(agent)
        if before == count:
            return inbox, whole, count
    return inbox, whole, None


def _without_acknowledged(visit: Visit, agent: str, messages: list[Mail]) -> list[Mail]:
    """Acknowledging marks a message read."""
    asking = [mail for mail in messages if mail.ack_required]
    try:
        done = set(asking) - set(acks.unacknowledged(visit, agent, asking) if asking else ())
    except Verdict:
        return messages
    return [mail for mail in messages if mail not in done]


def unread(visit: Visit, agent: str) -> Unread:
    if (ids := visit.backend.read_marks().unread_ids(agent)) is not None:
        return Unread(ids, is_exact=True, is_all=True)
    inbox, whole, count = _inbox_and_count(visit, agent)
    unmarked = lookup.not_known_read(visit, agent, inbox)
    if whole and count is not None and count > len(unmarked):  # As after a restore.
        lookup.forget_read(visit, agent)
        unmarked = inbox
    if count == 0:
        possible = []
    elif count == len(unmarked) and whole:
        possible = unmarked
    else:
        possible = _without_acknowledged(visit, agent, unmarked)
    lookup.note_read(visit, agent, set(unmarked) - set(possible))
    is_exact = count == 0 or (whole and count == len(possible))
    return Unread({mail.id for mail in possible}, is_exact, whole or count == 0)


def require_marking(visit: Visit) -> None:
    visit.backend.read_marks().require_marking()


@dataclass
class MarkRead(Intent[Visit]):
    operation = "mark-read"
    doubled_by = ()
    lapses = "when_overdue"

    messages: list[int]

    def landed(self, visit: Visit, write: Write) -> bool | None:
        found = unread(visit, write.agent)
        if found.ids.isdisjoint(self.messages):
            return True if found.is_all else None
        return False if found.is_exact else None

    def replaces(self, earlier: "MarkRead") -> bool:
        return earlier.messages[-1] in self.messages


def mark(visit: Visit, agent: str, messages: Sequence[Mail]) -> tuple[set[int], Verdict | None]:
    """The ids that were marked, and why the rest were not. The caller still shows them all."""
    marked: list[Mail] = []
    failure = None
    try:
        with visit.writing(MarkRead([mail.id for mail in messages])):
            for mail in messages:
                if not visit.backend.read_marks().mark_read(agent, mail.id):
                    raise Unknown("not_shown", f"The server did not mark message {mail.id} read.")
                marked.append(mail)
    except Verdict as error:
        failure = error
    lookup.note_read(visit, agent, marked)
    return {mail.id for mail in marked}, failure
