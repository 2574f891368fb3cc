"""Sending once. A send whose reply was lost is looked for, never repeated."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agent_mail_adapter.model.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.model.receipt import Value
from agent_mail_adapter.model.request import (
    MAX_BODY_BYTES,
    AgentRequest,
    Body,
    Flag,
    Id,
    Label,
    Option,
    Subject,
    Thread,
    lowered,
)
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations import recipients, sent, shown
from agent_mail_adapter.operations.across import consent
from agent_mail_adapter.operations.across.addresses import Address, Party, leads_elsewhere
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.clashes import Clash, conflict
from agent_mail_adapter.operations.looks import fresh_look
from agent_mail_adapter.operations.reading import message_in
from agent_mail_adapter.operations.recovery import still_unknown
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.writes import State, Write
from agent_mail_adapter.surfaces import key_marks
from agent_mail_adapter.surfaces.protocol import Blocked, Draft, Mail, NotSent, Rejected, Unknown

MAX_RECIPIENTS = 100
_MAX_SUBJECT = 200


def _distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({name.lower(): name for name in names}.values())


Importance = Annotated[Literal["low", "normal", "high", "urgent"], BeforeValidator(lowered)]
Names = Annotated[
    tuple[Address, ...], Field(max_length=MAX_RECIPIENTS), AfterValidator(_distinct_names)
]


class _Letter(Value):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="Such as the issue id.")
    to: Annotated[Names, Option(metavar="NAME")] = Field(
        min_length=1, description="Registered recipients: NAME, or NAME@/abs/project."
    )
    cc: Annotated[Names, Option(metavar="NAME")] = Field(
        (), description="Copied recipients. They owe acknowledgements too."
    )
    body: Annotated[Body, Option(from_file="--body-file")] = Field(description="Markdown text.")
    ack_required: Flag = Field(False, description="Ask each recipient to acknowledge.")
    importance: Importance = Field("normal", description="High and urgent count as urgent mail.")
    key: Annotated[Label | None, Option(metavar="K")] = Field(
        None, description="Makes a repeat return the first message, and send nothing."
    )

    @model_validator(mode="after")
    def _each_recipient_once(self) -> Self:
        everyone = (*self.to, *self.cc)
        if len(_distinct_names(everyone)) < len(everyone):
            raise ValueError("a name may be in to or in cc, not in both")
        if len(everyone) > MAX_RECIPIENTS:
            raise ValueError(f"to and cc may have at most {MAX_RECIPIENTS} names together")
        return self

    @model_validator(mode="after")
    def _room_for_the_mark(self) -> Self:
        mark = self.key and key_marks.mark_of("", self.thread, self.key)
        if (excess := len(key_marks.as_stored(self.body, mark).encode()) - MAX_BODY_BYTES) > 0:
            raise ValueError(f"body is {excess} bytes over 1 MiB, counting its key mark")
        return self

    def draft(self, subject: str) -> Draft:
        terms = (self.importance, self.ack_required)
        return Draft(self.thread, self.to, self.cc, subject, self.body, *terms)


class SendTerms(_Letter):
    subject: Annotated[Subject, Option(metavar="S")] = Field(description="One line.")


class SendRequest(SendTerms, AgentRequest):
    pass


class ReplyRequest(_Letter, AgentRequest):
    message: Annotated[Id, Option(metavar="N")] = Field(description="The message to answer.")


def send(call: Call, request: SendRequest) -> Verdict:
    with _minding_earlier_tries(call, request):
        return _send_once(call, request.draft(request.subject), request.key)


def reply(call: Call, request: ReplyRequest) -> Verdict:
    """Goes through `send`: the server's own reply tool reads image paths from its disk."""
    with _minding_earlier_tries(call, request):
        call.roster  # noqa: B018 (proves the mailbox)
        subject = message_in(call, request.thread, request.message).subject
        subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
        return _send_once(call, request.draft(subject[:_MAX_SUBJECT]), request.key)


@contextmanager
def _minding_earlier_tries(call: Call, letter: _Letter) -> Iterator[None]:
    """`unavailable` says that nothing happened, which is not known of a send that went before."""
    try:
        yield
    except NotSent as failure:
        if failure.outcome is Outcome.UNAVAILABLE:
            for write in _unreported(call, "unknown"):
                same_text = write.detail["content"]["text"] == digest(letter.body)
                if write.thread == letter.thread and same_text:
                    call.observed.append(failure.summary)
                    raise still_unknown(call, write) from None
        raise


def _unreported(call: Call, *states: State) -> list[Write]:
    return [w for w in call.writes.in_state(*states, agent=call.agent) if w.operation == "send"]


def _send_once(call: Call, draft: Draft, key: str | None) -> Verdict:
    with call.turn():
        me = call.me.name  # An unregistered sender is the first thing to say.
        call.surface.capabilities  # noqa: B018 (read now, not inside a transaction)
        draft = draft._replace(key_mark=key and key_marks.mark_of(me, draft.thread, key))
        if not any(leads_elsewhere(call.roster, name) for name in (*draft.to, *draft.cc)):
            return send_here(call, draft, key)
    from agent_mail_adapter.operations.across import mail

    return mail.send_once(call, draft, key)


def send_here(call: Call, draft: Draft, key: str | None) -> Verdict:
    me, content = call.me.name, sent.fingerprint(draft)
    with call.turn():
        if earlier := earlier_try(call, content, key):
            found = _message_of(call, earlier)
        elif not (key and (marked := sent.under_key(call, me, draft, key, content))):
            return _deliver(call, _addressed(call, draft), content, key)
        else:
            found = marked
        if key and not (earlier and earlier.key):
            with sent.claiming(call, key, found, {"content": content}) as write:
                sent.record(call, write, found)
        return _already_sent(found)


def earlier_try(call: Call, content: dict[str, str], key: str | None) -> Write | None:
    """The key's own send, or one with this content whose caller never heard how it ended."""
    if key and (write := call.writes.with_key(call.me.name, key)):
        if write.detail["content"] != content:
            raise sent.key_reused(key)
        return write
    twins = (w for w in _unreported(call, "unknown", "landed") if w.detail["content"] == content)
    return next((write for write in twins if not (key and write.key)), None)


def _message_of(call: Call, write: Write) -> Mail:
    mail: Mail | None
    if write.message is None:
        call.unresolved[write.id] = write
        if (mail := sent.find_write(call, write)) is None:
            raise still_unknown(call, write)
    elif (mail := call.surface.message(write.message, write.thread)) and sent.is_of(
        call, write, mail
    ):
        [mail] = recipients.with_recipients(call, [mail])
    elif not (write.detail.get("key_mark") and (mail := sent.find_write(call, write))):
        raise sent.gone(call, write)
    if sent.fingerprint(mail) != write.detail["content"]:
        raise altered(mail)
    sent.record(call, write, mail)
    return mail


def _already_sent(mail: Mail) -> Verdict:
    return ok(
        f"This was already sent as message {mail.id}, and was not sent again.",
        code="already_sent",
        message=shown.message(mail),
    )


def altered(mail: Mail) -> Verdict:
    return degraded(
        "message_altered",
        f"Message {mail.id} was stored, but differs from what was given.",
        message=shown.message(mail),
        not_observed=["A message with exactly this content and these recipients."],
    )


def _addressed(call: Call, draft: Draft) -> Draft:
    """The draft with the server's spelling of each name. The server would create a mistyped one."""
    everyone = (*draft.to, *draft.cc)
    if not all(map(call.roster.agent, everyone)):
        call.reread_roster()  # They may have registered while this call waited for its turn.
    spelled = {name: agent.name for name in everyone if (agent := call.roster.agent(name))}
    if unknown := [name for name in everyone if name not in spelled]:
        raise refused(
            "unknown_recipient",
            f"{listed(unknown)} is not registered here, so nothing was sent; the project has "
            f"{listed((agent.name for agent in call.roster.agents), 10)}.",
        )
    refuse_images(call, draft)
    consent.require(call, [Party(name, call.roster) for name in spelled.values()])
    to, cc = (tuple(spelled[name] for name in names) for names in (draft.to, draft.cc))
    return draft._replace(to=to, cc=cc)


def refuse_images(call: Call, draft: Draft) -> None:
    if call.me.attachments != "auto" and re.search(r"!\[", draft.body):
        raise refused(
            "image_would_be_read",
            f"{call.agent} has an attachments policy under which the server reads a Markdown "
            "image from its own disk; nothing was sent.",
        )


def intent(call: Call, draft: Draft) -> dict[str, Any]:
    """What the journal needs to find this message, should the reply be lost."""
    since = call.surface.now() if call.surface.times_are_sound() else 0
    return {"content": sent.fingerprint(draft), "since": since, "key_mark": draft.key_mark}


def _deliver(call: Call, draft: Draft, content: dict[str, str], key: str | None) -> Verdict:
    surface = call.surface
    detail = intent(call, draft)
    try:
        with call.writing("send", detail, key=key, thread=draft.thread, may_stick=True) as write:
            delivery = surface.send(call.me.name, draft, call.id)
            mail = delivery.copies.get(call.binding.project_key)
            if mail:
                sent.record(call, write, mail)
            elif delivery.blocked:
                call.settle(write, "failed")
            else:
                raise Unknown("bad_reply", "The server's reply names no message in this project.")
    except (Unknown, Rejected) as failure:
        mail = _after_failure(call, write, failure)
    if mail is None:
        return _blocked(call, delivery.blocked)
    if sent.fingerprint(mail) != content:
        return altered(mail)
    return ok(
        f"Sent message {mail.id} to {listed((*draft.to, *draft.cc))} on thread {mail.thread}"
        f"{'; `gate` will show when it is acknowledged' if mail.ack_required else ''}.",
        message=shown.message(mail),
    )


def _after_failure(call: Call, write: Write, failure: Verdict) -> Mail:
    """Even an error can leave the message behind."""
    try:
        mail = sent.find_write(call, write)
    except Verdict:
        mail = None
    else:
        if mail is None and isinstance(failure, Rejected):
            call.settle(write, "failed")
            raise consent.explained(call, failure)
    if mail:
        sent.record(call, write, mail)
        call.observed.append(f"The send failed ({failure.code}), but the message is in the thread.")
        return mail
    raise may_still_arrive(write, failure)


def may_still_arrive(write: Write, failure: Verdict) -> Verdict:
    return degraded(
        failure.code or "write_unknown",
        f"{failure.summary} The message may still arrive; the same call again looks for it and "
        "does not send it twice.",
        not_observed=[f"The message in thread {write.thread}."],
    )


def _blocked(call: Call, blocked: Sequence[Blocked]) -> Verdict:
    where = {(block.holder, block.pattern): block.mailbox_path for block in blocked}
    clashes = [
        Clash(where[lease.agent, lease.path], lease, None)
        for lease in fresh_look(call).leases
        if (lease.agent, lease.path) in where
    ]
    if not clashes:
        return refused("mail_blocked", "A reservation blocked the send, but has ended; send again.")
    advice = "the server blocks mail while that lasts, so nothing was sent"
    return conflict(call, "mail_blocked", clashes, advice)
