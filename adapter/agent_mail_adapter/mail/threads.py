"""The project's threads. No server lists them, so they are gathered from every inbox."""

from typing import TYPE_CHECKING

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import Mail, Rejected
from agent_mail_adapter.engine.visit import Visit, stands_for
from agent_mail_adapter.mail import lookup
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project.name_rules import NOTES

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


def _gathered(visit: Visit) -> tuple[dict[str, list[tuple[Mail, str]]], list[str]]:
    """Each thread's deliveries, and whose mail could not be read to its end."""
    names = [agent.name for agent in visit.roster().agents]
    by_thread: dict[str, list[tuple[Mail, str]]] = {}
    unread = []
    for name in names:
        try:
            *_, (inbox, whole) = lookup.inbox_pages(visit, name, bodies=False)
        except Rejected:
            inbox, whole = [], False
        unread += [] if whole else [name]
        for mail in inbox:
            by_thread.setdefault(mail.thread, []).append((mail, name))
    by_thread.pop(NOTES, None)
    place = (visit.binding.storage_root, visit.binding.slug)
    may_hide = names and visit.backend.capabilities.hides_agents
    if may_hide and not archive.has_no_other_agent(*place, names):
        visit.call.not_observed.append("Mail that went only to agents which the server hides.")
    return by_thread, unread


def _shown(visit: Visit, deliveries: list[tuple[Mail, str]]) -> "typed.ThreadInfo":
    messages = {mail.id: mail for mail, _ in deliveries}
    first, last = messages[min(messages)], messages[max(messages)]
    names = {name for mail, recipient in deliveries for name in (mail.sender, recipient)}
    return {
        "thread": first.thread,
        "subject": first.subject,
        "messages": len(messages),
        "participants": sorted(stands_for(visit.roster(), name) or name for name in names),
        "last_message": last.id,
        "last_message_at": moment(last.created),
    }


def threads(visit: Visit, limit: int) -> Verdict:
    by_thread, unread = _gathered(visit)
    newest = sorted(by_thread.values(), key=lambda each: -max(mail.id for mail, _ in each))
    shown = [_shown(visit, deliveries) for deliveries in newest[:limit]]
    count = counted(len(newest), "thread")
    if unread:
        return degraded(
            "inbox_incomplete",
            f"The project has at least {count}; the server does not show all the mail of "
            f"{listed(unread)}.",
            threads=shown,
            not_observed=[f"All the mail of {listed(unread, 20)}."],
        )
    if len(shown) < len(newest):
        summary = f"The project has {count}, of which the latest {len(shown)} are shown."
        return ok(summary, code="more_mail", threads=shown)
    return ok(f"The project has {count}.", threads=shown)
