"""Lists the project's threads. No server does, so they are gathered from every inbox, and kept.

The tested servers number the messages of all their projects one by one, and change none. So if the
last message that was counted is still there, the ids after it are all that is new.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Numbered, Rejected
from agent_mail_adapter.engine.server_context import ServerContext, stands_for
from agent_mail_adapter.mail import lookup
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project.name_rules import NOTES
from agent_mail_adapter.state.cache import Cached

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_HEADINGS_A_REQUEST = 50
"""Reading so many messages in an inbox costs as much as reading one by its id."""
_Reader = Callable[[int], Numbered | None]


class _Thread(NamedTuple):
    subject: str
    messages: int
    participants: str
    """One name to a line, since a flat record is much quicker to read from the cache."""
    last_message: int
    last_message_at: float


_Threads = dict[str, _Thread]
"""By name, the most recently active last."""


class _End(NamedTuple):
    """The server's last message when the threads were gathered, and the inboxes that it had."""

    message: int
    created: float
    agents: list[str]


class _Kept(NamedTuple):
    end: _End
    threads: _Threads


_KEPT = Cached("threads", _Kept)


def _add(threads: _Threads, messages: Iterable[Mail]) -> _Threads:
    """Count the messages in, oldest first. One that reached no inbox here does not count."""
    for mail in messages:
        if (names := lookup.addressees(mail).values()) and mail.thread != NOTES:
            before = threads.pop(mail.thread, _Thread(mail.subject, 0, "", 0, 0))
            everyone = "\n".join({*before.participants.splitlines(), mail.sender, *names})
            count = before.messages + 1
            threads[mail.thread] = _Thread(before.subject, count, everyone, mail.id, mail.created)
    return threads


def _every_inbox(context: ServerContext) -> tuple[list[Mail], list[str]]:
    """Read the project's mail, and name the agents whose inbox could not be read to its end."""
    copies: list[Mail] = []
    incomplete = []
    for agent in context.roster().agents:
        page = lookup.InboxPage([], is_whole=False)
        with suppress(Rejected):
            *_, page = lookup.inbox_pages(context, agent.name, bodies=False)
        copies += page.messages
        incomplete += [] if page.is_whole else [agent.name]
    return lookup.merged(copies), incomplete


def _end_at(context: ServerContext, found: Numbered | None) -> _End | None:
    """Describe the end at this message. A newer agent has no mail up to it, so it is left out."""
    if not (mail := found and found.mail):
        return None
    older = (agent.name for agent in context.roster().agents if agent.created <= mail.created)
    return _End(mail.id, mail.created, sorted(older))


def _last_id(read: _Reader, known: int) -> int:
    """Find the id of the server's last message, in doubling steps from one that exists."""
    step = 1
    while read(known + step):
        step *= 2
    unsure = range(known + step // 2 + 1, known + step)
    return known + step // 2 + bisect_left(unsure, True, key=lambda id_: not read(id_))


def _read_by_id(context: ServerContext, read: _Reader, kept: _Kept, last: int) -> list[Mail] | None:
    """Read the project's new mail. None if the inboxes are quicker, or alone can show it."""
    roster, total = context.roster(), sum(thread.messages for thread in kept.threads.values())
    if last - kept.end.message > len(roster.agents) + total // _HEADINGS_A_REQUEST:
        return None
    new = [read(id_) for id_ in range(kept.end.message + 1, last + 1)]
    if not all(each and each.mail for each in new):
        return None
    here = [each.mail for each in new if each and each.mail and each.is_in_this_project]
    try:
        here = lookup.with_recipients(context, here)
    except Verdict:
        return None
    # As in the inboxes, without those whom the server hides.
    return [
        mail._replace(to=tuple(filter(roster.agent, lookup.addressees(mail).values())), cc=())
        for mail in here
    ]


def _gather(context: ServerContext) -> tuple[_Threads, list[str]]:
    """Return the threads, and the agents whose mail may be missing from them."""
    if not context.backend.capabilities.ids_rise_by_one:
        messages, incomplete = _every_inbox(context)
        return _add({}, messages), incomplete
    read, kept = cache(context.backend.numbered), context.state.cached(_KEPT)
    if kept and kept.end != _end_at(context, read(kept.end.message)):
        kept = None  # The mailbox was restored, or an inbox was hidden or came back.
    last = _last_id(read, kept.end.message if kept else 0)
    if kept and last == kept.end.message:
        return kept.threads, []
    if kept and (new := _read_by_id(context, read, kept, last)) is not None:
        threads, incomplete = _add(kept.threads, new), []
    else:
        new, incomplete = _every_inbox(context)
        threads = _add({}, new)
    # Mail that came while the inboxes were read may have been seen in only some of them.
    if not incomplete and all(mail.id <= last for mail in new):
        end = _end_at(context, read(last))
        context.state.cache(_KEPT, end and _Kept(end, threads))
    return threads, incomplete


def _shown(context: ServerContext, name: str, thread: _Thread) -> "typed.ThreadInfo":
    names = (
        stands_for(context.roster(), each) or each for each in thread.participants.splitlines()
    )
    return {
        "thread": name,
        "subject": thread.subject,
        "messages": thread.messages,
        "participants": sorted(names),
        "last_message": thread.last_message,
        "last_message_at": moment(thread.last_message_at),
    }


def threads(context: ServerContext, limit: int) -> Verdict:
    has_agents = bool(context.roster().agents)
    found, incomplete = _gather(context)
    if has_agents and lookup.may_hide_agents(context):
        context.call.not_observed.append("Mail that went only to agents which the server hides.")
    shown = [_shown(context, name, found[name]) for name in list(reversed(found))[:limit]]
    count = counted(len(found), "thread")
    if incomplete:
        return degraded(
            "inbox_incomplete",
            f"The project has at least {count}; the server does not show all the mail of "
            f"{listed(incomplete)}, so use `ama search` to find older threads.",
            threads=shown,
            not_observed=[f"All the mail of {listed(incomplete, 20)}."],
        )
    if len(shown) < len(found):
        summary = f"The project has {count}, of which the latest {len(shown)} are shown."
        return ok(summary, code="more_mail", threads=shown)
    return ok(f"The project has {count}.", threads=shown)
