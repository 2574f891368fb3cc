"""Acknowledges a message, and proves an acknowledgement, which no read of the server shows.

The proof: the message is the recipient's, and is absent from a list of what the recipient still
owes that is known to be complete.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Mail, Rejected, Unknown
from agent_mail_adapter.engine.server_context import ServerContext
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


def owed_by(context: ServerContext, agent: str) -> tuple[list[Mail], bool]:
    """List what the agent has not acknowledged, and say whether that is known to be all.

    Some servers cut the list before filtering it, so there a short list proves nothing.
    """
    is_whole = context.backend.capabilities.lists_are_whole
    limit = _WHOLE_VIEW if is_whole else _LARGEST_SAFE_VIEW
    owed = context.backend.unacknowledged(agent, limit)
    return owed, is_whole and len(owed) < limit


def _is_reported_acknowledged(context: ServerContext, agent: str, mail: Mail) -> bool | None:
    """Ask a server that reports on single messages. None where it does not."""
    report = lookup.delivery_report(context, mail.id) or ()
    own = [each.has_acknowledged for each in report if same_name(each.name, agent)]
    return all(own) if own else None


def _is_known_recipient(context: ServerContext, agent: str, mail: Mail) -> bool:
    return name_key(agent) in addressees(lookup.with_known_recipients(context, mail))


def _require_reach(
    context: ServerContext, agent: str, owed: list[Mail], absent: Iterable[Received]
) -> None:
    """Refuse to take absence as proof where the list may be cut before the message."""
    oldest = min((mail.created for mail in owed), default=math.inf)
    beyond = (each for each in absent if each.mail.created <= oldest)
    deepest = max(beyond, key=lambda each: each.newer, default=None)
    if deepest and not context.backend.unacknowledged_reaches(agent, len(owed), deepest.newer):
        raise degraded(
            "proof_incomplete",
            f"The server's list of what {agent} owes may be cut before message {deepest.mail.id}; "
            f"have {agent} acknowledge its newer mail, or ask again in a new message.",
            not_observed=[f"{agent}'s acknowledgement of message {deepest.mail.id}."],
        )


def unacknowledged(context: ServerContext, agent: str, messages: Sequence[Mail]) -> list[Mail]:
    """Return those of the messages that this recipient owes. The rest are proven acknowledged."""
    reported = {mail.id: _is_reported_acknowledged(context, agent, mail) for mail in messages}
    if None not in reported.values():
        return [mail for mail in messages if not reported[mail.id]]
    owed, is_whole = owed_by(context, agent)
    pending = {mail.id for mail in owed}
    if rest := {mail.id: mail for mail in messages if mail.id not in pending}:
        # Read second, so that what is within the inbox's reach was within the list's too.
        found, is_sure = lookup.received(context, agent, rest)
        if not is_whole:
            _require_reach(context, agent, owed, found.values())
        for mail in (mail for mail in rest.values() if mail.id not in found):
            if is_sure and not _is_known_recipient(context, agent, mail):
                raise _not_a_recipient(agent, mail)
            raise degraded(
                "proof_incomplete",
                f"Message {mail.id} cannot be found in {agent}'s inbox, so nothing shows whether "
                "it was acknowledged; ask again in a new message.",
                not_observed=[f"{agent}'s acknowledgement of message {mail.id}."],
            )
    return [mail for mail in messages if mail.id in pending]


def _not_a_recipient(agent: str, mail: Mail) -> Rejected:
    summary = f"{agent} did not receive message {mail.id}; check the name and the message's id."
    return Rejected("not_a_recipient", summary)


def by_the_caller(context: ServerContext, messages: Sequence[Mail]) -> dict[int, bool]:
    """Tell whether the caller has acknowledged each of the messages that ask it to."""
    asking = {mail.id: mail for mail in messages if mail.ack_required}
    if not (asking and context.call.agent):
        return {}
    try:
        if not (me := context.roster().agent(context.call.agent)):
            return {}
        own = {id_ for id_, mail in asking.items() if name_key(me.name) in addressees(mail)}
        if unsure := {id_ for id_, mail in asking.items() if mail.to is None}:
            found, is_sure = lookup.received(context, me.name, unsure)
            own |= found.keys()
            if not is_sure:
                context.call.not_observed.append(f"Whether {me.name} acknowledged the oldest mail.")
        owed = unacknowledged(context, me.name, [asking[id_] for id_ in own])
    except Verdict as failure:
        context.call.not_observed.append(
            f"Which of these {context.call.agent} has acknowledged. {failure.summary}"
        )
        return {}
    return dict.fromkeys(own, True) | {mail.id: False for mail in owed}


def shown(mail: Mail, recipient: str) -> "typed.Pending":
    return {"message": mail.id, "recipient": recipient, "thread": mail.thread}


def still_owed(context: ServerContext, name: str, messages: Sequence[Mail]) -> list[Mail]:
    """Do as `unacknowledged` for a name that a caller gave, and explain a failure to read."""
    try:
        return unacknowledged(context, name, messages)
    except Rejected as error:
        if error.code == "not_a_recipient":
            raise
        was_sent_one = any(_is_known_recipient(context, name, mail) for mail in messages)
        if not was_sent_one and not context.roster().agent(name):
            summary = f"{name} is not in this project; `ama agents` lists who is."
            raise refused("not_a_recipient", summary) from None
        raise degraded(
            error.code if error.code == "agent_token_needed" else "proof_incomplete",
            f"{name}'s mail cannot be read. {error.summary}",
            not_observed=[f"{name}'s acknowledgement."],
        ) from None


@dataclass
class Ack(Intent[ServerContext]):
    operation = "ack"
    doubled_by = ()
    lapses = "when_overdue"

    message: int

    def landed(self, context: ServerContext, write: Write) -> bool | None:
        mail = context.backend.message(self.message, write.thread)
        if not (mail and mail.ack_required):
            return None
        return not unacknowledged(context, write.agent, [mail])

    def replaces(self, earlier: "Ack") -> bool:
        return earlier == self


def ack(context: ServerContext, thread: str, message: int) -> Verdict:
    me = context.me().name
    mail = message_in(context, thread, message)
    context.backend.discover()  # Now, so that an `Unknown` below is the write's own.
    with context.writes.turn():
        try:
            with context.writing(Ack(mail.id), thread=mail.thread) as attempt:
                if not context.backend.acknowledge(me, mail.id):
                    raise _not_a_recipient(me, mail)
        except Unknown as failure:
            context.settle_unknown(context.writes.attempts(Ack, me))
            if context.writes.current(attempt.write).state != "done":
                return failure
    lookup.remember_read(context, me, lookup.stamps([mail]))
    return ok(
        f"{me} acknowledged message {mail.id} on thread {mail.thread}.",
        acknowledged=[shown(mail, me)],
    )
