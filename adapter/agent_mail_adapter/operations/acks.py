"""Acknowledging, and proving an acknowledgement that no read of the server shows.

The proof: the message is the recipient's, and is absent from a list of what the recipient still
owes that is known to be complete.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from agent_mail_adapter.model.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.model.receipt import Value
from agent_mail_adapter.model.request import AgentRequest, Id, Option, Request, Thread
from agent_mail_adapter.model.wording import counted, listed
from agent_mail_adapter.operations import recipients, sent
from agent_mail_adapter.operations.across import consent
from agent_mail_adapter.operations.across.addresses import Address, Party
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.projects import every_project
from agent_mail_adapter.operations.reading import message_in
from agent_mail_adapter.operations.recipients import Received
from agent_mail_adapter.surfaces.protocol import Mail, Project, Rejected, Unknown

_WHOLE_VIEW = 1_000_000
_LARGEST_SAFE_VIEW = 1000


class Expectation(Value):
    message: Id
    recipient: Address


def _pair(value: Any) -> Any:
    if not isinstance(value, str | tuple):
        return value
    parts = value.split(":", 1) if isinstance(value, str) else value
    if len(parts) != 2:
        raise ValueError("must be a message id and a name, as in 3:GreenCastle")
    return {"message": parts[0], "recipient": parts[1]}


class GateTerms(Value):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="The thread id.")
    expect: Annotated[
        tuple[Annotated[Expectation, BeforeValidator(_pair, Expectation | str)], ...],
        Option(metavar="N:NAME"),
    ] = Field(
        (),
        max_length=1000,
        description="Check only these message and recipient pairs; NAME may be NAME@/abs/project.",
    )


class GateRequest(GateTerms, Request):
    pass


class AckRequest(AgentRequest):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="The message's thread.")
    message: Annotated[Id, Option(metavar="N")] = Field(description="The message's id.")


def owed_by(call: Call, agent: str) -> tuple[list[Mail], bool]:
    """What the agent has not acknowledged, and whether that alone is known to be all.

    Some servers cut the list before filtering it, so there a short list proves nothing.
    """
    is_whole = call.surface.capabilities.lists_are_whole
    limit = _WHOLE_VIEW if is_whole else _LARGEST_SAFE_VIEW
    owed = call.surface.unacknowledged(agent, limit)
    return owed, is_whole and len(owed) < limit


def _told_by_the_server(call: Call, agent: str, mail: Mail) -> bool | None:
    """Whether the agent has acknowledged, where the server shows that of a single message."""
    if (named := recipients.as_told(call, mail.id)) is None:
        return None
    own = [each.has_acknowledged for each in named if each.name.lower() == agent.lower()]
    return all(own) if own else None


def _require_reach(call: Call, agent: str, owed: list[Mail], absent: Iterable[Received]) -> None:
    """A list that may be cut speaks only for the mail that it reaches back to."""
    oldest = min((mail.created for mail in owed), default=math.inf)
    beyond = (each for each in absent if each.mail.created <= oldest)
    deepest = max(beyond, key=lambda each: each.newer, default=None)
    if deepest and not call.surface.unacknowledged_reaches(agent, len(owed), deepest.newer):
        raise degraded(
            "proof_incomplete",
            f"The server's list of what {agent} owes may be cut before message {deepest.mail.id}; "
            f"have {agent} acknowledge its newer mail, or ask again in a new message.",
            not_observed=[f"{agent}'s acknowledgement of message {deepest.mail.id}."],
        )


def unacknowledged(call: Call, agent: str, messages: Sequence[Mail]) -> list[Mail]:
    """Those of the messages that this recipient still owes. The rest are proven acknowledged."""
    told = {mail.id: _told_by_the_server(call, agent, mail) for mail in messages}
    if None not in told.values():
        return [mail for mail in messages if not told[mail.id]]
    owed, whole = owed_by(call, agent)
    pending = {mail.id for mail in owed}
    if rest := {mail.id: mail for mail in messages if mail.id not in pending}:
        # Read second, so that what is within the inbox's reach was within the list's too.
        found, sure = recipients.received(call, agent, rest)
        if not whole:
            _require_reach(call, agent, owed, found.values())
        for mail in (mail for mail in rest.values() if mail.id not in found):
            named = _names(recipients.as_remembered(call, mail))
            if sure and agent.lower() not in named:
                raise refused("not_a_recipient", f"{agent} did not receive message {mail.id}.")
            raise degraded(
                "proof_incomplete",
                f"Message {mail.id} cannot be found in {agent}'s inbox, so its absence from the "
                "unacknowledged ones proves nothing.",
                not_observed=[f"{agent}'s acknowledgement of message {mail.id}."],
            )
    return [mail for mail in messages if mail.id in pending]


def _names(mail: Mail) -> dict[str, str]:
    return {name.lower(): name for name in (*(mail.to or ()), *mail.cc)}


def pending_among(call: Call, pairs: Sequence[tuple[Mail, str]]) -> list[dict[str, object]]:
    by_recipient: dict[str, tuple[str, dict[int, Mail]]] = {}
    for mail, name in pairs:
        by_recipient.setdefault(name.lower(), (name, {}))[1][mail.id] = mail
    pending: list[tuple[int, str]] = []
    for name, messages in by_recipient.values():
        try:
            pending += [(m.id, name) for m in unacknowledged(call, name, list(messages.values()))]
        except Rejected as error:
            known = (_names(recipients.as_remembered(call, mail)) for mail in messages.values())
            if not any(name.lower() in names for names in known) and not call.roster.agent(name):
                raise refused("not_a_recipient", f"{name} is not in this project.") from None
            raise degraded(
                error.code if error.code == "agent_token_needed" else "proof_incomplete",
                f"{name}'s mail cannot be read. {error.summary}",
                not_observed=[f"{name}'s acknowledgement."],
            ) from None
    return [{"message": message, "recipient": name} for message, name in sorted(pending)]


def sender_of(call: Call, mail: Mail) -> str:
    """The list of unacknowledged mail may leave the sender out."""
    sender: str | None = mail.sender or recipients.recalled(call, "sender", mail)
    if sender is None:
        full = call.surface.message(mail.id, mail.thread)
        sender = full.sender if full else ""
        recipients.memorise(call, "sender", {mail: sender})
    return sender


class Owed(NamedTuple):
    """One acknowledgement that a message asks for."""

    place: Call
    """The call itself, or its visit to the recipient's project."""
    mail: Mail
    recipient: str

    def shown(self, call: Call) -> dict[str, object]:
        where = "" if self.place is call else f"@{self.place.binding.project_key}"
        return {"message": self.mail.id, "recipient": self.recipient + where}


def pending_in(call: Call, owed: Sequence[Owed]) -> list[dict[str, object]]:
    pending = {
        (pair["message"], str(pair["recipient"]).lower())
        for place in dict.fromkeys(entry.place for entry in owed)
        for pair in pending_among(place, [entry[1:] for entry in owed if entry.place is place])
    }
    found = {(entry.mail.id, entry.recipient.lower()): entry.shown(call) for entry in owed}
    return [found[pair] for pair in sorted(found) if pair in pending]


def whole_thread(call: Call, thread: str, *, bodies: bool = False) -> list[Mail]:
    messages, whole = call.surface.thread(thread, bodies=bodies)
    if not whole:
        raise degraded(
            "thread_incomplete",
            f"The server shows only part of thread {thread}; `gate` can check pairs with --expect.",
        )
    return messages


def _projects_written_to(call: Call, thread: str, senders: set[str]) -> set[str]:
    keys = set(call.memory.get("thread_abroad", thread) or ())
    here = Project(call.binding.project_key, call.binding.slug, call.binding.fingerprint)
    if call.binding.mode != "mcp":
        return keys - {here.key}
    is_all = True
    if not call.surface.capabilities.keeps_copy_of_mail_abroad:
        root = call.binding.storage_root
        projects, is_all = every_project(call.surface, root, call.projects, here.slug)
        others = [project for project in projects if project.key != here.key]
        if not is_all:  # Then only some agent's link can lead to a hidden project.
            senders = senders | {agent.name for agent in call.roster.agents}
        if others:
            from agent_mail_adapter.operations.across.awaited import may_be_asked

            keys |= {project.key for project in others if may_be_asked(call, project, thread)}
    for name in senders:
        try:
            for link in consent.links_if_any(call, name):
                keys.add(consent.unsigned(link, Party(name, here))[1] or here.key)
        except Rejected as error:
            # The caller of a gate need not be registered.
            if not is_all and call.roster.agent(name):
                raise degraded(
                    "proof_incomplete",
                    f"{name} may have written to another project, and its contacts cannot be "
                    f"read; `gate` can check pairs with --expect. {error.summary}",
                ) from None
    return keys - {here.key}


def owed_on(call: Call, thread: str, messages: Sequence[Mail]) -> list[Owed]:
    """What the thread's messages ask for, with those that went from here to other projects."""
    here = recipients.with_recipients(call, [mail for mail in messages if mail.ack_required])
    asking = [(call, mail) for mail in here]
    unaddressed = [mail for mail in here if not _names(mail)]
    not_journaled = (mail for mail in here if not sent.is_journaled(call, mail))
    senders = {*filter(None, [call.agent]), *(m.sender for m in (*not_journaled, *unaddressed))}
    if keys := _projects_written_to(call, thread, senders):
        from agent_mail_adapter.operations.across import awaited

        for place in awaited.visited(call, keys):
            for mail in recipients.with_recipients(place.there, awaited.asking(place, thread)):
                asking.append((place.there, mail))
                # The fork keeps a copy without recipients, just before the one that has them.
                own = (place.senders[mail.sender], mail.subject)
                twins = [m for m in unaddressed if (m.sender, m.subject) == own and m.id < mail.id]
                unaddressed = [m for m in unaddressed if m not in twins[-1:]]
    if unaddressed:
        raise degraded(
            "recipients_unknown",
            f"Message {listed(mail.id for mail in unaddressed)} has no recipient in this project, "
            "and no copy was found in another; name pairs with --expect N:NAME@/abs/project.",
        )
    return [Owed(place, mail, name) for place, mail in asking for name in _names(mail).values()]


def _expected(call: Call, request: GateRequest) -> list[Owed]:
    places = {"": call}
    messages: dict[tuple[str, int], Mail] = {}
    owed = []
    for pair in request.expect:
        name, _, path = pair.recipient.partition("@")
        if path not in places:
            from agent_mail_adapter.operations.across.visits import project_at, visit

            places[path] = visit(call, project_at(call, path))
        if (path, pair.message) not in messages:
            messages[path, pair.message] = message_in(places[path], request.thread, pair.message)
        owed.append(Owed(places[path], messages[path, pair.message], name))
    if plain := sorted(mail.id for mail in messages.values() if not mail.ack_required):
        raise refused("no_ack_required", f"Message {listed(plain)} asks no acknowledgement.")
    return owed


def _all_owed(call: Call, thread: str) -> list[Owed]:
    messages = whole_thread(call, thread)
    if owed := owed_on(call, thread, messages):
        return owed
    if not messages and not call.memory.get("thread_abroad", thread):
        raise refused("unknown_thread", f"Thread {thread} has no messages.")
    raise refused("no_ack_required", f"No message on thread {thread} asks an acknowledgement.")


def gate(call: Call, request: GateRequest) -> Verdict:
    call.verify_mailbox()
    owed = _expected(call, request) if request.expect else _all_owed(call, request.thread)
    if pending := pending_in(call, owed):
        waiting = listed(f"{pair['recipient']} (message {pair['message']})" for pair in pending)
        summary = (
            f"Thread {request.thread} still waits for {waiting}; ask again later, or do other work."
        )
        return Verdict(Outcome.ACK_PENDING, "not_acknowledged", summary, pending=pending)
    return ok(
        f"Thread {request.thread} has {counted(len(owed), 'acknowledgement')}, and none is pending"
        f"{' among those named' if request.expect else ''}.",
        acknowledged=[entry.shown(call) for entry in owed],
    )


def ack(call: Call, request: AckRequest) -> Verdict:
    me = call.me.name
    mail = message_in(call, request.thread, request.message)
    try:
        with call.writing("ack", {"message": mail.id}, thread=mail.thread):
            if not call.surface.acknowledge(me, mail.id):
                raise Rejected("not_a_recipient", f"{me} did not receive message {mail.id}.")
    except Unknown as failure:
        try:
            landed = mail.ack_required and not unacknowledged(call, me, [mail])
        except Verdict:
            landed = False
        if not landed:
            return failure
    # An acknowledgement counts once however often it lands, so this settles earlier tries too.
    for write in call.writes.in_state("unknown", agent=me):
        if write.operation == "ack" and write.detail["message"] == mail.id:
            call.settle(write, "done")
    return ok(
        f"{me} acknowledged message {mail.id} on thread {mail.thread}.",
        acknowledged=[{"message": mail.id, "recipient": me, "thread": mail.thread}],
    )
