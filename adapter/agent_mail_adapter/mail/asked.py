"""Whom an agent asked for acknowledgements, without a request for each agent and each message.

The outbox tells, but costs the server about as much for each message as a request does. So no more
of it is read than the requests that it can spare.
"""

from collections.abc import Sequence

from agent_mail_adapter.backends.protocol import Mail, Rejected, Unsupported
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import recipients
from agent_mail_adapter.mail.acks import addressees, sender_of

_FEW = 4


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
        visit, kind = self._visit, f"from {self._sender.lower()}"
        if self._sent is not None:
            return {mail.id for mail in messages} & {mail.id for mail in self._sent}
        unknown = {
            mail.id: mail
            for mail in messages
            if not (mail.sender or recipients.recalled(visit, "sender", mail))
            and recipients.recalled(visit, kind, mail) is None
        }
        if (sent := self._whole_outbox(len(unknown))) is not None:
            ids = {mail.id for mail in sent}
            recipients.memorise(visit, kind, {mail: mail.id in ids for mail in unknown.values()})

        def is_own(mail: Mail) -> bool:
            known = recipients.recalled(visit, kind, mail)
            return sender_of(visit, mail) == self._sender if known is None else bool(known)

        return {mail.id for mail in messages if is_own(mail)}
