"""Whom an agent asked for acknowledgements, without a request for each agent and each message.

The outbox tells, but costs the server about as much for each message as a request does. So no more
of it is read than the requests that it can spare.
"""

from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Mail, Rejected, Unsupported
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.acks import addressees, known_sender, sender_of
from agent_mail_adapter.mail.recipients import identity
from agent_mail_adapter.state.cache import Cached

_FEW = 4
_IS_SENDER = Cached("is sender", dict[str, bool])


class Asked:
    def __init__(self, visit: Visit, sender: str) -> None:
        self._visit, self._sender = visit, sender
        self._sent = self._whole_outbox(len(visit.roster().agents))
        asking = (mail for mail in self._sent or () if mail.ack_required)
        self._asked = {name for mail in asking for name in addressees(mail)}

    def _whole_outbox(self, spared_requests: int) -> list[Mail] | None:
        if spared_requests < _FEW or not self._visit.backend.capabilities.lists_are_whole:
            return None
        try:
            page = self._visit.backend.outbox(self._sender, spared_requests)
        except (Rejected, Unsupported):
            return None
        return page if len(page) < spared_requests else None

    def surely_not(self, agent: str) -> bool:
        return self._sent is not None and agent.lower() not in self._asked

    def among(self, messages: Sequence[Mail]) -> set[int]:
        """The ids of those that the sender sent."""
        visit, sender = self._visit, self._sender
        if self._sent is not None:
            return {mail.id for mail in messages} & {mail.id for mail in self._sent}
        known = visit.state.cached(_IS_SENDER, sender) or {}
        unknown = {
            mail.id: identity(mail)
            for mail in messages
            if not known_sender(visit, mail) and identity(mail) not in known
        }
        if (sent := self._whole_outbox(len(unknown))) is not None:
            ids = {mail.id for mail in sent}
            known |= {name: id_ in ids for id_, name in unknown.items()}
            visit.state.cache(_IS_SENDER, known, sender)

        def is_own(mail: Mail) -> bool:
            answer = known.get(identity(mail))
            return sender_of(visit, mail) == sender if answer is None else answer

        return {mail.id for mail in messages if is_own(mail)}
