"""Acknowledging, and proving an acknowledgement that no read of the server shows.

The proof: the message is the recipient's, and is absent from a list of what the recipient still
owes that is known to be complete.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Mail, Rejected, Unknown
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.mail import lookup
from agent_mail_adapter.mail.lookup import Received, addressees, message_in
from agent_mail_adapter.models.names import name_key, same_name
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_WHOLE_VIEW = 1_000_000
_LARGEST_SAFE_VIEW = 1000


def owed_by(visit: Visit, agent: str) -> tuple[list[Mail], bool]:
    """What the agent has not acknowledged, and whether that alone is known to be all.

    Some servers cut the list before filtering it, so there a short list proves nothing.
    """
    is_whole = visit.backend.capabilities.lists_are_whole
    limit = _WHOLE_VIEW if is_whole else _LARGEST_SAFE_VIEW
    owed = visit.backend.unacknowledged(agent, limit)
    return owed, is_whole and len(owed) < limit


def _told_by_the_server(visit: Visit, agent: str, mail: Mail) -> bool | None:
    """Whether the agent has acknowledged, where the server shows that of a single message."""
    if (named := lookup.as_told(visit, mail.id)) is None:
        return None
    own = [each.has_acknowledged for each in named if same_name(each.name, agent)]
    return all(own) if own else None


def _require_reach(visit: Visit, agent: str, owed: list[Mail], absent: Iterable[Received]) -> None:
    """Refuse to take absence as proof where the list may be cut before the message."""
    oldest = min((mail.created for mail in owed), default=math.inf)
    beyond = (each for each in absent if each.mail.created <= oldest)
    deepest = max(beyond, key=lambda each: each.newer, default=None)
    if deepest and not visit.backend.unacknowledged_reaches(agent, len(owed), deepest.newer):
        raise degraded(
            "proof_incomplete",
            f"The server's list of what {agent} owes may be cut before message {deepest.mail.id}; "
            f"have {agent} acknowledge its newer mail, or ask again in a new message.",
            not_observed=[f"{agent}'s acknowledgement of message {deepest.mail.id}."],
        )


def unacknowledged(visit: Visit, agent: str, messages: Sequence[Mail]) -> list[Mail]:
    """Those of the messages that this recipient still owes. The rest are proven acknowledged."""
    told = {mail.id: _told_by_the_server(visit, agent, mail) for mail in messages}
    if None not in told.values():
        return [mail for mail in messages if not told[mail.id]]
    owed, whole = owed_by(visit, agent)
    pending = {mail.id for mail in owed}
    if rest := {mail.id: mail for mail in messages if mail.id not in pending}:
        # Read second, so that what is within the inbox's reach was within the list's too.
        found, sure = lookup.received(visit, agent, rest)
        if not whole:
            _require_reach(visit, agent, owed, found.values())
        for mail in (mail for mail in rest.values() if mail.id not in found):
            named = addressees(lookup.as_remembered(visit, mail))
            if sure and name_key(agent) not in named:
                raise refused("not_a_recipient", f"{agent} did not receive message {mail.id}.")
            raise degraded(
                "proof_incomplete",
                f"Message {mail.id} cannot be found in {agent}'s inbox, so its absence from the "
                "unacknowledged ones proves nothing.",
                not_observed=[f"{agent}'s acknowledgement of message {mail.id}."],
            )
    return [mail for mail in messages if mail.id in pending]


def by_the_caller(visit: Visit, messages: Sequence[Mail]) -> dict[int, bool]:
    """For each of the messages that asks the caller, whether the caller has acknowledged it."""
    asking = {mail.id: mail for mail in messages if mail.ack_required}
    if not (asking and visit.call.agent):
        return {}
    try:
        if not (me := visit.roster().agent(visit.call.agent)):
            return {}
        own = {id_ for id_, mail in asking.items() if name_key(me.name) in addressees(mail)}
        if unsure := {id_ for id_, mail in asking.items() if mail.to is None}:
            found, sure = lookup.received(visit, me.name, unsure)
            own |= found.keys()
            if not sure:
                visit.call.not_observed.append(f"Whether {me.name} acknowledged the oldest mail.")
        owed = unacknowledged(visit, me.name, [asking[id_] for id_ in own]) if own else []
    except Verdict as failure:
        visit.call.not_observed.append(
            f"Which of these {visit.call.agent} has acknowledged. {failure.summary}"
        )
        return {}
    return dict.fromkeys(own, True) | {mail.id: False for mail in owed}


def shown(mail: Mail, recipient: str) -> "typed.Pending":
    return {"message": mail.id, "recipient": recipient, "thread": mail.thread}


def pending_among(visit: Visit, pairs: Sequence[tuple[Mail, str]]) -> "list[typed.Pending]":
    by_recipient: dict[str, tuple[str, dict[int, Mail]]] = {}
    for mail, name in pairs:
        by_recipient.setdefault(name_key(name), (name, {}))[1][mail.id] = mail
    pending: list[tuple[int, str]] = []
    for name, messages in by_recipient.values():
        try:
            pending += [(m.id, name) for m in unacknowledged(visit, name, list(messages.values()))]
        except Rejected as error:
            known = (addressees(lookup.as_remembered(visit, mail)) for mail in messages.values())
            if not any(name_key(name) in names for names in known) and not visit.roster().agent(
                name
            ):
                raise refused("not_a_recipient", f"{name} is not in this project.") from None
            raise degraded(
                error.code if error.code == "agent_token_needed" else "proof_incomplete",
                f"{name}'s mail cannot be read. {error.summary}",
                not_observed=[f"{name}'s acknowledgement."],
            ) from None
    return [{"message": message, "recipient": name} for message, name in sorted(pending)]


@dataclass
class Ack(Intent[Visit]):
    operation = "ack"
    doubled_by = ()
    lapses = "when_overdue"

    message: int

    def landed(self, visit: Visit, write: Write) -> bool | None:
        mail = visit.backend.message(self.message, write.thread)
        if not (mail and mail.ack_required):
            return None
        return not unacknowledged(visit, write.agent, [mail])

    def replaces(self, earlier: "Ack") -> bool:
        return earlier == self


def ack(visit: Visit, thread: str, message: int) -> Verdict:
    me = visit.me().name
    mail = message_in(visit, thread, message)
    visit.backend.discover()  # Now, so that an `Unknown` below is the write's own.
    with visit.writes.turn():
        try:
            with visit.writing(Ack(mail.id), thread=mail.thread) as attempt:
                if not visit.backend.acknowledge(me, mail.id):
                    raise Rejected("not_a_recipient", f"{me} did not receive message {mail.id}.")
        except Unknown as failure:
            visit.settle_unknown(visit.writes.attempts(Ack, me))
            if visit.writes.current(attempt.write).state != "done":
                return failure
    lookup.note_read(visit, me, [mail])
    return ok(
        f"{me} acknowledged message {mail.id} on thread {mail.thread}.",
        acknowledged=[shown(mail, me)],
    )
