"""Sends, answers and posts. A send whose reply was lost is looked for, not repeated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Blocked, Draft, NotSent, Rejected, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Attempt
from agent_mail_adapter.mail import addressing, consent, copies, lookup, reach, stand_ins
from agent_mail_adapter.mail.addressing import Envelope
from agent_mail_adapter.mail.copies import Copies, Send
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import name_rules, registration
from agent_mail_adapter.project.gone_agents import PERSON
from agent_mail_adapter.project.other_projects import Party
from agent_mail_adapter.reservations.ledger import Clash, conflict
from agent_mail_adapter.reservations.listings import listing
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

MAX_SUBJECT = 200


def send(context: ServerContext, draft: Draft, key: str | None) -> Verdict:
    """Send the draft once. One without `to` goes to the whole team."""
    return reach.tell(context, _send(context, draft, key))


def _send(context: ServerContext, draft: Draft, key: str | None) -> Verdict:
    with _unless_tried_before(context, draft), context.writes.turn():
        addressed = draft if draft.to else addressing.to_everyone(context, draft, key)
        return _send_once(context, addressed, key)


def reply(context: ServerContext, message: int, draft: Draft, key: str | None) -> Verdict:
    """Send the draft under the message's subject. The server's reply tool would read images."""
    with _unless_tried_before(context, draft):
        context.roster()  # This proves the mailbox.
        subject = lookup.message_in(context, draft.thread, message).subject
    subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    return send(context, draft._replace(subject=subject[:MAX_SUBJECT]), key)


def signed(person: str, subject: str) -> str:
    """Put a person's name into the subject, where every client shows it."""
    return f"From {person} (a person): {subject}"


def post(context: ServerContext, person: str, draft: Draft, key: str | None) -> Verdict:
    """Send a person's message from a mailbox of the person's own.

    The servers' own way, their web page, asks no acknowledgement and fails on one of them.
    """
    with context.writes.turn():
        mailboxes = (agent for agent in context.roster().agents if agent.program == PERSON)
        own = [each for each in mailboxes if each.task.casefold() == person.casefold()]
        if own:
            context.call.agent = min(own, key=lambda each: each.created).name
        else:
            # Under a generated name, since most servers take no other.
            registration.register(context, registration.Registration(None, PERSON, "none", person))
            context.reread_roster()
        verdict = _send(
            context, draft._replace(subject=signed(context.me().task, draft.subject)), key
        )
    context.call.observed.append(
        f"Answers go to {context.call.agent}, the mailbox of {person}; `ama thread "
        f"{draft.thread}` shows them."
    )
    return reach.tell(context, verdict)


@contextmanager
def _unless_tried_before(context: ServerContext, draft: Draft) -> Iterator[None]:
    """Turn `unavailable`, which says that nothing happened, into an earlier try's unknown fate."""
    try:
        yield
    except NotSent as failure:
        if failure.outcome is Outcome.UNAVAILABLE:
            for attempt in context.writes.attempts(Send, context.call.agent):
                same_text = attempt.intent.content["text"] == digest(draft.body)
                if attempt.write.thread == draft.thread and same_text:
                    context.call.observed.append(failure.summary)
                    raise context.writes.still_unknown(attempt) from None
        raise


def _send_once(context: ServerContext, draft: Draft, key: str | None) -> Verdict:
    me = context.me().name  # An unregistered sender is the first thing to say.
    context.backend.discover()  # Now, and not inside a transaction.
    draft = draft._replace(key_mark=key and contents.mark_of(me, draft.thread, key))
    envelope = Envelope(context, draft)
    meant = envelope.as_meant()
    content = copies.fingerprint(meant)
    if write := context.writes.earlier_try(me, key, content):
        earlier = Attempt(write, Send.stored_in(write))
        if key and earlier.intent.content != content:
            raise copies.key_reused(key)
        return _repeat(context, earlier, envelope, key)
    if key and (found := copies.sent_with_key(context, meant, key, envelope.parts())):
        copies.remember_thread_abroad(context, draft.thread, envelope.abroad)
        if found.keys() != envelope.projects.keys():
            return _partly(context, envelope, found)
        copies.adopt(context, key, found, _intent(context, envelope))
        return _delivered(context, envelope, found, again=True)

    if not envelope.is_checked:  # The server would create a mistyped recipient.
        envelope = Envelope(context, draft, must_exist=True)
    _refuse_images(context, draft)
    consent.require(context, envelope.everyone)
    stand_ins.prepare(context, envelope.abroad)
    copies.remember_thread_abroad(context, draft.thread, envelope.abroad)
    try:
        return _deliver(context, envelope, key)
    finally:
        _label_stand_ins(context, envelope)


def _refuse_images(context: ServerContext, draft: Draft) -> None:
    if context.me().attachments != "auto" and "![" in draft.body:
        raise refused(
            "image_would_be_read",
            f"{context.call.agent} has an attachments policy under which the server reads a "
            "Markdown image from its own disk, so nothing was sent; take `![` out of the body.",
        )


def _intent(context: ServerContext, envelope: Envelope) -> Send:
    draft = envelope.as_meant()
    since = context.backend.now() if context.backend.times_are_sound() else 0
    parts = envelope.parts() if envelope.abroad else None
    return Send(copies.fingerprint(draft), since, draft.key_mark, parts)


def _label_stand_ins(context: ServerContext, envelope: Envelope) -> None:
    for project in envelope.abroad:
        stand_ins.label(context, context.me().name, project.key)


def _repeat(
    context: ServerContext, attempt: Attempt[Send], envelope: Envelope, key: str | None
) -> Verdict:
    """Answer a repeated call with what became of its first try. Nothing is sent."""
    write = attempt.write
    if write.message is None:
        context.call.unresolved[write.id] = write
    found = copies.copies_of(context, attempt)
    _label_stand_ins(context, envelope)
    if found.keys() == envelope.projects.keys():
        if key and not write.key:
            copies.adopt(context, key, found, attempt.intent)
        return _settled(context, attempt, envelope, found, again=True)
    if write.message is not None:
        context.writes.finish(attempt)
        return degraded(
            "message_gone",
            f"Message {write.message} was sent, but is gone now, as after a restore; to send it "
            "again, use a new key.",
        )
    return _partly(context, envelope, found) if found else context.writes.still_unknown(attempt)


def _deliver(context: ServerContext, envelope: Envelope, key: str | None) -> Verdict:
    draft, send = envelope.as_sent(context), _intent(context, envelope)
    try:
        with context.writing(send, key=key, thread=draft.thread) as attempt:
            delivery = context.backend.send(context.me().name, draft, context.call.id)
            # The fork also keeps a copy without recipients here, which proves nothing.
            found = {k: delivery.copies[k] for k in envelope.projects if k in delivery.copies}
            if found.keys() == envelope.projects.keys():
                return _settled(context, attempt, envelope, found, again=False)
            if found or not delivery.blocked:
                raise Unknown("bad_reply", "The server's reply does not name each stored message.")
            context.writes.settle(attempt.write, "failed")
    except (Unknown, Rejected) as failure:
        return _after_failure(context, attempt, envelope, failure)
    return _blocked(context, envelope, delivery.blocked)


def _after_failure(
    context: ServerContext, attempt: Attempt[Send], envelope: Envelope, failure: Verdict
) -> Verdict:
    """Look for the message, which the server may have stored before it failed."""
    try:
        found = copies.copies_of(context, attempt)
    except Verdict:
        return _may_still_arrive(attempt.write, failure)
    if found.keys() == envelope.projects.keys():
        context.call.observed.append(
            f"The send failed ({failure.code}), but the message is in the thread."
        )
        return _settled(context, attempt, envelope, found, again=False)
    if found:
        return _partly(context, envelope, found)
    if isinstance(failure, Rejected):
        context.writes.settle(attempt.write, "failed")
        return consent.explained(context, failure)
    return _may_still_arrive(attempt.write, failure)


def _may_still_arrive(write: Write, failure: Verdict) -> Verdict:
    return degraded(
        failure.code or "write_unknown",
        f"{failure.summary} The message may still arrive; the same call again looks for it and "
        "does not send it twice.",
        not_observed=[f"The message in thread {write.thread}."],
    )


def _settled(
    context: ServerContext,
    attempt: Attempt[Send],
    envelope: Envelope,
    found: Copies,
    *,
    again: bool,
) -> Verdict:
    """Journal a send whose copies were all found, and check them against what was given."""
    for project in envelope.abroad:
        mail = found[project.key]
        lookup.remember_recipients(context.elsewhere(project), [mail])
        if mail.sender != stand_ins.name_in(context, context.me().name, project):
            name_rules.learn(context, context.me().name, mail.sender)
    copies.record(context, attempt, found, is_reported=True)
    for key, content in envelope.parts():
        if copies.fingerprint(found[key]) != content:
            return degraded(
                "message_altered",
                f"Message {found[key].id} was stored, but differs from what was given; read it, "
                "and send a correction if it matters.",
                message=receipt_parts.message(copies.addressed(context, key, found[key])),
                not_observed=["A message with exactly this content and these recipients."],
            )
    return _delivered(context, envelope, found, again=again)


def _shown(context: ServerContext, found: Copies) -> "list[typed.Message]":
    messages = [
        receipt_parts.message(copies.addressed(context, key, mail))
        | {"sender": context.call.agent or mail.sender, "project": key}
        for key, mail in found.items()
    ]
    for copy in messages[1:]:
        copy["body"] = None
    return messages


def _where(found: Copies) -> str:
    return listed(f"message {mail.id} in {key}" for key, mail in found.items())


def _delivered(
    context: ServerContext, envelope: Envelope, found: Copies, *, again: bool
) -> Verdict:
    first = next(iter(found.values()))
    if envelope.abroad:
        messages, what, whom = _shown(context, found), _where(found), ""
    else:
        messages, what = [receipt_parts.message(first)], f"message {first.id}"
        whom = f" to {listed(party.name for party in envelope.everyone)}"
    if again:
        summary = f"This was already sent as {what}, and was not sent again."
    else:
        gate = "; `gate` will show when it is acknowledged" if first.ack_required else ""
        summary = f"Sent {what}{whom} on thread {first.thread}{gate}."
    places = {key: context.elsewhere(project) for key, project in envelope.projects.items()}
    names = ((places[party.project.key], party.name) for party in envelope.everyone)
    absent = addressing.absent_among(context, names)
    return ok(
        summary + absent.warning,
        code="already_sent" if again else None,
        message=messages[0],
        messages=messages if len(found) > 1 else None,
        absent=absent.shown,
    )


def _partly(context: ServerContext, envelope: Envelope, found: Copies) -> Verdict:
    missing = [key for key in envelope.projects if key not in found]
    return degraded(
        "partly_delivered",
        f"The server stored {_where(found)}, but nothing in {listed(missing)}; the same call again "
        "looks for the rest and sends nothing, so write to those recipients separately.",
        messages=_shown(context, found),
        not_observed=[f"The message in {key}." for key in missing],
    )


def _blocked(context: ServerContext, envelope: Envelope, blocked: Sequence[Blocked]) -> Verdict:
    where = {(block.holder, block.pattern): block.mailbox_path for block in blocked}
    clashes = [
        Clash(mailbox_path, reservation._replace(agent=holder), None)
        for project in envelope.projects.values()
        for reservation in listing(context.elsewhere(project))
        if (mailbox_path := where.get((reservation.agent, reservation.stored))) is not None
        for holder in [Party(reservation.agent, project).seen_from(context.binding.project_key)]
    ]
    if not clashes:
        return refused("mail_blocked", "A reservation blocked the send, but has ended; send again.")
    advice = "the server blocks mail while that lasts, so nothing was sent"
    return conflict(context, "mail_blocked", clashes, advice)
