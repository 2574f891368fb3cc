"""Whom `to_all` means. A repeat goes to those of its first try, whoever has come or gone since."""

from typing import NamedTuple

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Draft
from agent_mail_adapter.engine.visit import STAND_IN, Visit
from agent_mail_adapter.mail import finding, recipients
from agent_mail_adapter.mail.delivery import unreported
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project import absence
from agent_mail_adapter.project.other_projects import Party, real_sender
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import Table

MAX_RECIPIENTS = 100
# The servers make this agent for mail from their web page. Nobody reads its inbox.
_OVERSEER = "HumanOverseer"


class _Broadcast(NamedTuple):
    digest: str
    to: tuple[str, ...]


_BROADCASTS = Table("broadcasts", _Broadcast)


def _of_earlier_try(visit: Visit, draft: Draft, key: str | None, name: str) -> tuple[str, ...]:
    me, content = visit.me().name, finding.fingerprint(draft)
    is_repeat = (key and visit.writes.with_key(me, key)) or any(
        all(write.detail["content"][part] == content[part] for part in ("heading", "text"))
        for write in unreported(visit, "unknown", "landed")
    )
    if is_repeat and (known := visit.state[_BROADCASTS].get(digest=name)):
        return known.to
    if key:  # Another host may have sent it.
        mark = contents.mark_of(me, draft.thread, key)
        messages, _ = visit.backend.thread(draft.thread, bodies=True)
        for mail in recipients.with_recipients(visit, [m for m in messages if m.key_mark == mark]):
            return mail.to or ()
    return ()


def _team(visit: Visit, draft: Draft) -> tuple[str, ...]:
    left_out = {name.lower() for name in (visit.me().name, _OVERSEER, *draft.cc)}
    names = sorted(
        agent.name
        for agent in absence.present(visit)
        if agent.name.lower() not in left_out and agent.program not in (STAND_IN, absence.PERSON)
        if not real_sender(visit, Party(agent.name, visit.roster()))
    )
    if not names:
        raise refused("no_recipients", "The project has no other agent, so nothing was sent.")
    if len(names) + len(draft.cc) > MAX_RECIPIENTS:
        raise refused(
            "too_many_recipients",
            f"The project has {len(names)} other agents, and a message may have {MAX_RECIPIENTS} "
            "recipients, so nothing was sent; name them, or have those that are gone retired.",
        )
    return tuple(names)


def addressed(visit: Visit, draft: Draft, key: str | None) -> Draft:
    """Needs the turn."""
    name = digest(repr((visit.me().name, key, draft)))
    names = _of_earlier_try(visit, draft, key, name) or _team(visit, draft)
    visit.state[_BROADCASTS].put(_Broadcast(name, names))
    return draft._replace(to=names)
