"""Acknowledgements that agents of other projects owe to this one."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Project, Rejected
from agent_mail_adapter.engine.visit import Visit, stands_for
from agent_mail_adapter.mail import acks, stand_ins
from agent_mail_adapter.models.outcome import degraded
from agent_mail_adapter.project.other_projects import project_at

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


class Visited(NamedTuple):
    there: Visit
    senders: dict[str, str]
    """This project's agents, by the names of their stand-ins there."""


def may_be_asked(visit: Visit, project: Project, thread: str) -> bool:
    """Whether anyone may have asked for an acknowledgement on this thread of another project."""
    try:
        messages, whole = visit.elsewhere(project).backend.thread(thread, bodies=False)
    except Rejected as error:
        raise degraded(
            "proof_incomplete",
            f"Thread {thread} cannot be read in {project.key}, where mail from here may wait; "
            f"`gate` can check pairs with --expect. {error.summary}",
        ) from None
    return not whole or any(mail.ack_required for mail in messages)


def visited(visit: Visit, keys: Iterable[str]) -> Iterator[Visited]:
    """Those of the projects that this one has written to."""
    for key in sorted(set(keys) - {visit.binding.project_key}):
        project = project_at(visit, key)
        # A label outlives its sender's registration here.
        labels = {
            a.name: (stands_for(project, a.name) or "").partition("@") for a in project.agents
        }
        senders = {
            name: real
            for name, (real, _, home) in labels.items()
            if home == visit.binding.project_key
        }
        senders |= {
            stand_ins.name_in(visit, agent.name, project): agent.name
            for agent in visit.roster().agents
            if stand_ins.is_for(visit, agent.name, project)
        }
        if senders:
            yield Visited(visit.elsewhere(project), senders)


def asking(place: Visited, thread: str) -> list[Mail]:
    """This project's messages on the thread there that ask an acknowledgement."""
    messages = acks.whole_thread(place.there, thread)
    return [mail for mail in messages if mail.ack_required and mail.sender in place.senders]


def pending(visit: Visit, keys: Iterable[str], sender: str | None) -> "list[typed.Pending]":
    """For `status`: on any thread."""
    found: list[typed.Pending] = []
    for there, senders in visited(visit, keys):
        for agent in there.roster().agents:
            owed, whole = acks.owed_by(there, agent.name)
            address = f"{agent.name}@{there.roster().key}"
            if not whole:
                visit.call.not_observed.append(
                    f"What {address} owes beyond the server's page size."
                )
            for mail in sorted(owed):
                real = senders.get(acks.sender_of(there, mail))
                if real and sender in (None, real):
                    found.append({"message": mail.id, "recipient": address, "thread": mail.thread})
    return found
