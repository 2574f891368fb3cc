"""Sends, answers and posts. A send whose reply was lost is looked for, not repeated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Blocked, Draft, NotSent, Rejected, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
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


def send(visit: Visit, draft: Draft, key: str | None) -> Verdict:
    """Send the draft once. One without `to` goes to the whole team."""
    return reach.tell(visit, _send(visit, draft, key))


def _send(visit: Visit, draft: Draft, key: str | None) -> Verdict:
    with _unless_tried_before(visit, draft), visit.writes.turn():
        addressed = draft if draft.to else addressing.to_everyone(visit, draft, key)
        return _send_once(visit, addressed, key)


def reply(visit: Visit, message: int, draft: Draft, key: str | None) -> Verdict:
    """Send the draft under the message's subject. The server's reply tool would read images."""
    with _unless_tried_before(visit, draft):
        visit.roster()  # This proves the mailbox.
        subject = lookup.message_in(visit, draft.thread, message).subject
    subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    return send(visit, draft._replace(subject=subject[:MAX_SUBJECT]), key)


def signed(person: str, subject: str) -> str:
    """Put a person's name into the subject, where every client shows it."""
    return f"From {person} (a person): {subject}"


def post(visit: Visit, person: str, draft: Draft, key: str | None) -> Verdict:
    """Send a person's message from a mailbox of the person's own.

    The servers' own way, their web page, asks no acknowledgement and fails on one of them.
    """
    with visit.writes.turn():
        mailboxes = (agent for agent in visit.roster().agents if agent.program == PERSON)
        own = [each for each in mailboxes if each.task.casefold() == person.casefold()]
        if own:
            visit.call.agent = min(own, key=lambda each: each.created).name
        else:
            # Under a generated name, since most servers take no other.
            registration.register(visit, registration.Registration(None, PERSON, "none", person))
            visit.reread_roster()
        verdict = _send(visit, draft._replace(subject=signed(visit.me().task, draft.subject)), key)
    visit.call.observed.append(
        f"Answers go to {visit.call.agent}, the mailbox of {person}; `ama thread "
        f"{draft.thread}` shows them."
    )
    return reach.tell(visit, verdict)


@contextmanager
def _unless_tried_before(visit: Visit, draft: Draft) -> Iterator[None]:
    """Turn `unavailable`, which says that nothing happened, into an earlier try's unknown fate."""
    try:
        yield
    except NotSent as failure:
        if failure.outcome is Outcome.UNAVAILABLE:
            for attempt in visit.writes.attempts(Send, visit.call.agent):
                same_text = attempt.intent.content["text"] == digest(draft.body)
                if attempt.write.thread == draft.thread and same_text:
                    visit.call.observed.append(failure.summary)
                    raise visit.writes.still_unknown(attempt) from None
        raise


def _send_once(visit: Visit, draft: Draft, key: str | None) -> Verdict:
    me = visit.me().name  # An unregistered sender is the first thing to say.
    visit.backend.discover()  # Now, and not inside a transaction.
    draft = draft._replace(key_mark=key and contents.mark_of(me, draft.thread, key))
    envelope = Envelope(visit, draft)
    meant = envelope.as_meant()
    content = copies.fingerprint(meant)
    if write := visit.writes.earlier_try(me, key, content):
        earlier = Attempt(write, Send.stored_in(write))
        if key and earlier.intent.content != content:
            raise copies.key_reused(key)
        return _repeat(visit, earlier, envelope, key)
    if key and (found := copies.sent_with_key(visit, meant, key, envelope.parts())):
        copies.remember_thread_abroad(visit, draft.thread, envelope.abroad)
        if found.keys() != envelope.projects.keys():
            return _partly(visit, envelope, found)
        copies.adopt(visit, key, found, _intent(visit, envelope))
        return _delivered(visit, envelope, found, again=True)

    if not envelope.is_checked:  # The server would create a mistyped recipient.
        envelope = Envelope(visit, draft, must_exist=True)
    _refuse_images(visit, draft)
    consent.require(visit, envelope.everyone)
    stand_ins.prepare(visit, envelope.abroad)
    copies.remember_thread_abroad(visit, draft.thread, envelope.abroad)
    try:
        return _deliver(visit, envelope, key)
    finally:
        _label_stand_ins(visit, envelope)


def _refuse_images(visit: Visit, draft: Draft) -> None:
    if visit.me().attachments != "auto" and "![" in draft.body:
        raise refused(
            "image_would_be_read",
            f"{visit.call.agent} has an attachments policy under which the server reads a Markdown "
            "image from its own disk, so nothing was sent; take `![` out of the body.",
        )


def _intent(visit: Visit, envelope: Envelope) -> Send:
    draft = envelope.as_meant()
    since = visit.backend.now() if visit.backend.times_are_sound() else 0
    parts = envelope.parts() if envelope.abroad else None
    return Send(copies.fingerprint(draft), since, draft.key_mark, parts)


def _label_stand_ins(visit: Visit, envelope: Envelope) -> None:
    for project in envelope.abroad:
        stand_ins.label(visit, visit.me().name, project.key)


def _repeat(visit: Visit, attempt: Attempt[Send], envelope: Envelope, key: str | None) -> Verdict:
    """Answer a repeated call with what became of its first try. Nothing is sent."""
    write = attempt.write
    if write.message is None:
        visit.call.unresolved[write.id] = write
    found = copies.copies_of(visit, attempt)
    _label_stand_ins(visit, envelope)
    if found.keys() == envelope.projects.keys():
        if key and not write.key:
            copies.adopt(visit, key, found, attempt.intent)
        return _settled(visit, attempt, envelope, found, again=True)
    if write.message is not None:
        visit.writes.finish(attempt)
        return degraded(
            "message_gone",
            f"Message {write.message} was sent, but is gone now, as after a restore; to send it "
            "again, use a new key.",
        )
    return _partly(visit, envelope, found) if found else visit.writes.still_unknown(attempt)


def _deliver(visit: Visit, envelope: Envelope, key: str | None) -> Verdict:
    draft, send = envelope.as_sent(visit), _intent(visit, envelope)
    try:
        with visit.writing(send, key=key, thread=draft.thread) as attempt:
            delivery = visit.backend.send(visit.me().name, draft, visit.call.id)
            # The fork also keeps a copy without recipients here, which proves nothing.
            found = {k: delivery.copies[k] for k in envelope.projects if k in delivery.copies}
            if found.keys() == envelope.projects.keys():
                return _settled(visit, attempt, envelope, found, again=False)
            if found or not delivery.blocked:
                raise Unknown("bad_reply", "The server's reply does not name each stored message.")
            visit.writes.settle(attempt.write, "failed")
    except (Unknown, Rejected) as failure:
        return _after_failure(visit, attempt, envelope, failure)
    return _blocked(visit, envelope, delivery.blocked)


def _after_failure(
    visit: Visit, attempt: Attempt[Send], envelope: Envelope, failure: Verdict
) -> Verdict:
    """Look for the message, which the server may have stored before it failed."""
    try:
        found = copies.copies_of(visit, attempt)
    except Verdict:
        return _may_still_arrive(attempt.write, failure)
    if found.keys() == envelope.projects.keys():
        visit.call.observed.append(
            f"The send failed ({failure.code}), but the message is in the thread."
        )
        return _settled(visit, attempt, envelope, found, again=False)
    if found:
        return _partly(visit, envelope, found)
    if isinstance(failure, Rejected):
        visit.writes.settle(attempt.write, "failed")
        return consent.explained(visit, failure)
    return _may_still_arrive(attempt.write, failure)


def _may_still_arrive(write: Write, failure: Verdict) -> Verdict:
    return degraded(
        failure.code or "write_unknown",
        f"{failure.summary} The message may still arrive; the same call again looks for it and "
        "does not send it twice.",
        not_observed=[f"The message in thread {write.thread}."],
    )


def _settled(
    visit: Visit, attempt: Attempt[Send], envelope: Envelope, found: Copies, *, again: bool
) -> Verdict:
    """Journal a send whose copies were all found, and check them against what was given."""
    for project in envelope.abroad:
        mail = found[project.key]
        lookup.remember_recipients(visit.elsewhere(project), [mail])
        if mail.sender != stand_ins.name_in(visit, visit.me().name, project):
            name_rules.learn(visit, visit.me().name, mail.sender)
    copies.record(visit, attempt, found, is_reported=True)
    for key, content in envelope.parts():
        if copies.fingerprint(found[key]) != content:
            return degraded(
                "message_altered",
                f"Message {found[key].id} was stored, but differs from what was given; read it, "
                "and send a correction if it matters.",
                message=receipt_parts.message(copies.addressed(visit, key, found[key])),
                not_observed=["A message with exactly this content and these recipients."],
            )
    return _delivered(visit, envelope, found, again=again)


def _shown(visit: Visit, found: Copies) -> "list[typed.Message]":
    messages = [
        receipt_parts.message(copies.addressed(visit, key, mail))
        | {"sender": visit.call.agent or mail.sender, "project": key}
        for key, mail in found.items()
    ]
    for copy in messages[1:]:
        copy["body"] = None
    return messages


def _where(found: Copies) -> str:
    return listed(f"message {mail.id} in {key}" for key, mail in found.items())


def _delivered(visit: Visit, envelope: Envelope, found: Copies, *, again: bool) -> Verdict:
    first = next(iter(found.values()))
    if envelope.abroad:
        messages, what, whom = _shown(visit, found), _where(found), ""
    else:
        messages, what = [receipt_parts.message(first)], f"message {first.id}"
        whom = f" to {listed(party.name for party in envelope.everyone)}"
    if again:
        summary = f"This was already sent as {what}, and was not sent again."
    else:
        gate = "; `gate` will show when it is acknowledged" if first.ack_required else ""
        summary = f"Sent {what}{whom} on thread {first.thread}{gate}."
    places = {key: visit.elsewhere(project) for key, project in envelope.projects.items()}
    names = ((places[party.project.key], party.name) for party in envelope.everyone)
    absent = addressing.absent_among(visit, names)
    return ok(
        summary + absent.warning,
        code="already_sent" if again else None,
        message=messages[0],
        messages=messages if len(found) > 1 else None,
        absent=absent.shown,
    )


def _partly(visit: Visit, envelope: Envelope, found: Copies) -> Verdict:
    missing = [key for key in envelope.projects if key not in found]
    return degraded(
        "partly_delivered",
        f"The server stored {_where(found)}, but nothing in {listed(missing)}; the same call again "
        "looks for the rest and sends nothing, so write to those recipients separately.",
        messages=_shown(visit, found),
        not_observed=[f"The message in {key}." for key in missing],
    )


def _blocked(visit: Visit, envelope: Envelope, blocked: Sequence[Blocked]) -> Verdict:
    where = {(block.holder, block.pattern): block.mailbox_path for block in blocked}
    clashes = [
        Clash(mailbox_path, reservation._replace(agent=holder), None)
        for project in envelope.projects.values()
        for reservation in listing(visit.elsewhere(project))
        if (mailbox_path := where.get((reservation.agent, reservation.stored))) is not None
        for holder in [Party(reservation.agent, project).seen_from(visit.binding.project_key)]
    ]
    if not clashes:
        return refused("mail_blocked", "A reservation blocked the send, but has ended; send again.")
    advice = "the server blocks mail while that lasts, so nothing was sent"
    return conflict(visit, "mail_blocked", clashes, advice)
