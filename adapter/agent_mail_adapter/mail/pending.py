"""Lists the acknowledgements that an agent owes and awaits, here and in other projects."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Mail, Rejected, Unsupported
from agent_mail_adapter.engine.server_context import ServerContext, stands_for
from agent_mail_adapter.mail import acks, copies, lookup, stand_ins
from agent_mail_adapter.mail.acks import owed_by
from agent_mail_adapter.mail.lookup import addressees, identity, known_sender, sender_of
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project.other_projects import project_at
from agent_mail_adapter.state.cache import Cached

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_OUTBOX_PAGE = 100
_FEW = 4
_IS_SENDER = Cached("is sender", dict[str, bool])


class _SentMail:
    """Tells what one agent sent, without a request for each agent and each message.

    The outbox costs the server about as much for each message as a request does. So no more of it
    is read than the requests that it can spare.
    """

    def __init__(self, context: ServerContext, sender: str) -> None:
        self._context, self._sender = context, sender
        self._sent = self._whole_outbox(len(context.roster().agents))
        asking = (mail for mail in self._sent or () if mail.ack_required)
        self._asked = {name for mail in asking for name in addressees(mail)}

    def _whole_outbox(self, spared_requests: int) -> list[Mail] | None:
        if spared_requests < _FEW or not self._context.backend.capabilities.lists_are_whole:
            return None
        page = lookup.outbox(self._context, self._sender, spared_requests)
        return page if page is not None and len(page) < spared_requests else None

    def never_asked(self, agent: str) -> bool:
        return self._sent is not None and name_key(agent) not in self._asked

    def among(self, messages: Sequence[Mail]) -> set[int]:
        """Return the ids of those messages that the sender sent."""
        context, sender = self._context, self._sender
        if self._sent is not None:
            return {mail.id for mail in messages} & {mail.id for mail in self._sent}
        known = context.state.cached(_IS_SENDER, sender) or {}
        unknown = {
            mail.id: identity(mail)
            for mail in messages
            if not known_sender(context, mail) and identity(mail) not in known
        }
        if (sent := self._whole_outbox(len(unknown))) is not None:
            ids = {mail.id for mail in sent}
            known |= {name: id_ in ids for id_, name in unknown.items()}
            still_owed = known.keys() & set(map(identity, messages))
            context.state.cache(_IS_SENDER, {name: known[name] for name in still_owed}, sender)

        def is_own(mail: Mail) -> bool:
            answer = known.get(identity(mail))
            return sender_of(context, mail) == sender if answer is None else answer

        return {mail.id for mail in messages if is_own(mail)}


class OtherProject(NamedTuple):
    there: ServerContext
    senders: dict[str, str]
    """This project's agents, by the names of their stand-ins there."""


def with_stand_ins(context: ServerContext, keys: Iterable[str]) -> Iterator[OtherProject]:
    """Yield those of the projects in which an agent from here has a stand-in."""
    for key in sorted(set(keys) - {context.binding.project_key}):
        project = project_at(context, key)
        # A label outlives its sender's registration here.
        labels = {
            a.name: (stands_for(project, a.name) or "").partition("@") for a in project.agents
        }
        senders = {
            name: real
            for name, (real, _, home) in labels.items()
            if home == context.binding.project_key
        }
        senders |= {
            stand_ins.name_in(context, agent.name, project): agent.name
            for agent in context.roster().agents
            if stand_ins.is_for(context, agent.name, project)
        }
        if senders:
            yield OtherProject(context.elsewhere(project), senders)


def _may_owe(context: ServerContext, agent: str, me: str) -> bool:
    """Say whether the caller may have asked this agent for an acknowledgement."""
    outbox = lookup.outbox(context, me, _OUTBOX_PAGE)
    if outbox is None or len(outbox) == _OUTBOX_PAGE:
        return True
    return any(mail.ack_required and name_key(agent) in addressees(mail) for mail in outbox)


class Acknowledgements(NamedTuple):
    owed: "list[typed.Pending]"
    awaited: "list[typed.Pending]"
    unreadable: dict[str, Verdict]
    """The agents whose debts could not be read, with the cause."""


def acknowledgements(context: ServerContext, me: str | None) -> Acknowledgements:
    """List what the caller owes and awaits. Without a caller, list all that is awaited."""
    unreadable: dict[str, Verdict] = {}
    complete = True
    sent = _SentMail(context, me) if me else None
    found: list[tuple[str, Mail]] = []
    for agent in context.roster().agents:
        if sent and agent.name != me and sent.never_asked(agent.name):
            continue
        try:
            messages, whole = owed_by(context, agent.name)
        except (Rejected, Unsupported) as refusal:
            if me is None or me == agent.name or _may_owe(context, agent.name, me):
                unreadable[agent.name] = refusal
            continue
        complete = complete and whole
        found += [(agent.name, mail) for mail in sorted(messages)]
    own = sent.among([mail for _, mail in found]) if sent else None
    owed = [acks.shown(mail, name) for name, mail in found if name == me]
    awaited = [acks.shown(mail, name) for name, mail in found if own is None or mail.id in own]
    if not complete:
        context.call.not_observed.append(
            "Acknowledgements owed for mail beyond the server's page size."
        )
    try:
        awaited += _awaited_abroad(context, me)
    except Verdict as failure:
        context.call.not_observed.append(
            f"Acknowledgements awaited from other projects. {failure.summary}"
        )
    return Acknowledgements(owed, awaited, unreadable)


def _awaited_abroad(context: ServerContext, sender: str | None) -> "list[typed.Pending]":
    found: list[typed.Pending] = []
    for there, senders in with_stand_ins(context, copies.projects_written_to(context)):
        for agent in there.roster().agents:
            owed, whole = owed_by(there, agent.name)
            address = f"{agent.name}@{there.roster().key}"
            if not whole:
                context.call.not_observed.append(
                    f"What {address} owes beyond the server's page size."
                )
            for mail in sorted(owed):
                real = senders.get(sender_of(there, mail))
                if real and sender in (None, real):
                    found.append(acks.shown(mail, address))
    return found
