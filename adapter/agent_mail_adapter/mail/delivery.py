"""The one way for a message to go. A send whose reply was lost is looked for, not repeated."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from agent_mail_adapter.backends import key_marks
from agent_mail_adapter.backends.protocol import Blocked, Draft, Rejected, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.unknown_writes import still_unknown
from agent_mail_adapter.mail import consent, copies, finding, recipients, stand_ins
from agent_mail_adapter.mail.copies import Copies
from agent_mail_adapter.mail.envelopes import Envelope
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import naming
from agent_mail_adapter.project.addresses import Party
from agent_mail_adapter.project.visits import visit
from agent_mail_adapter.reservations.ledger import Clash, conflict
from agent_mail_adapter.reservations.looks import listing
from agent_mail_adapter.storage.writes import State, Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed


def send_once(call: Call, draft: Draft, key: str | None) -> Verdict:
    with call.turn():
        me = call.me().name  # An unregistered sender is the first thing to say.
        call.backend.discover()  # Now, and not inside a transaction.
        draft = draft._replace(key_mark=key and key_marks.mark_of(me, draft.thread, key))
        envelope = Envelope(call, draft)
        meant = envelope.as_meant()
        if earlier := _earlier_try(call, finding.fingerprint(meant), key):
            return _outcome_of(call, earlier, envelope, key)
        if key and (found := copies.under_key(call, meant, key, envelope.parts())):
            _note_thread(call, draft.thread, envelope)
            if found.keys() != envelope.projects.keys():
                return _partly(call, envelope, found)
            _claim(call, key, found, _intent(call, envelope))
            return _delivered(call, envelope, found, again=True)

        if not envelope.is_checked:  # The server would create a mistyped recipient.
            envelope = Envelope(call, draft, must_exist=True)
        _refuse_images(call, draft)
        consent.require(call, envelope.everyone)
        stand_ins.prepare(call, envelope.abroad)
        _note_thread(call, draft.thread, envelope)
        try:
            return _deliver(call, envelope, key)
        finally:
            _label_stand_ins(call, envelope)


def unreported(call: Call, *states: State) -> list[Write]:
    return [w for w in call.writes.in_state(*states, agent=call.agent) if w.operation == "send"]


def _earlier_try(call: Call, content: dict[str, str], key: str | None) -> Write | None:
    """The key's own send, or one with this content whose caller never heard how it ended."""
    if key and (write := call.writes.with_key(call.me().name, key)):
        if write.detail["content"] != content:
            raise finding.key_reused(key)
        return write
    twins = (w for w in unreported(call, "unknown", "landed") if w.detail["content"] == content)
    return next((write for write in twins if not (key and write.key)), None)


def _refuse_images(call: Call, draft: Draft) -> None:
    if call.me().attachments != "auto" and re.search(r"!\[", draft.body):
        raise refused(
            "image_would_be_read",
            f"{call.agent} has an attachments policy under which the server reads a Markdown "
            "image from its own disk; nothing was sent.",
        )


def _intent(call: Call, envelope: Envelope) -> dict[str, Any]:
    """What the journal needs to find this message, should the reply be lost."""
    draft = envelope.as_meant()
    since = call.backend.now() if call.backend.times_are_sound() else 0
    detail = {"content": finding.fingerprint(draft), "since": since, "key_mark": draft.key_mark}
    return detail | {"parts": envelope.parts()} if envelope.abroad else detail


def _label_stand_ins(call: Call, envelope: Envelope) -> None:
    for project in envelope.abroad:
        stand_ins.label(call, call.me().name, project.key)


def _note_thread(call: Call, thread: str, envelope: Envelope) -> None:
    """So that `gate` and `status` know where to look: this project may keep no copy."""
    if keys := {project.key for project in envelope.abroad}:
        known = call.memory.get("thread_abroad", thread) or []
        call.memory.set("thread_abroad", sorted({*known, *keys}), thread)


def _claim(call: Call, key: str, found: Copies, detail: dict[str, Any]) -> None:
    with finding.claiming(call, key, next(iter(found.values())), detail) as write:
        finding.record(call, write, copies.keep(call, write, found))


def _outcome_of(call: Call, write: Write, envelope: Envelope, key: str | None) -> Verdict:
    if write.message is None:
        call.unresolved[write.id] = write
    found = copies.of_write(call, write)
    _label_stand_ins(call, envelope)
    if found.keys() == envelope.projects.keys():
        if key and not write.key:
            _claim(call, key, found, write.detail)
        return _settled(call, write, envelope, found, again=True)
    if write.message is not None:
        return finding.gone(call, write)
    return _partly(call, envelope, found) if found else still_unknown(call, write)


def _deliver(call: Call, envelope: Envelope, key: str | None) -> Verdict:
    draft, detail = envelope.as_sent(call), _intent(call, envelope)
    try:
        with call.writing("send", detail, key=key, thread=draft.thread, may_stick=True) as write:
            delivery = call.backend.send(call.me().name, draft, call.id)
            # The fork also keeps a copy without recipients here, which proves nothing.
            found = {k: delivery.copies[k] for k in envelope.projects if k in delivery.copies}
            if found.keys() == envelope.projects.keys():
                return _settled(call, write, envelope, found, again=False)
            if found or not delivery.blocked:
                raise Unknown("bad_reply", "The server's reply does not name each stored message.")
            call.settle(write, "failed")
    except (Unknown, Rejected) as failure:
        return _after_failure(call, write, envelope, failure)
    return _blocked(call, envelope, delivery.blocked)


def _after_failure(call: Call, write: Write, envelope: Envelope, failure: Verdict) -> Verdict:
    try:
        found = copies.of_write(call, write)
    except Verdict:
        return _may_still_arrive(write, failure)
    if found.keys() == envelope.projects.keys():
        call.observed.append(f"The send failed ({failure.code}), but the message is in the thread.")
        return _settled(call, write, envelope, found, again=False)
    if found:
        return _partly(call, envelope, found)
    if isinstance(failure, Rejected):
        call.settle(write, "failed")
        return consent.explained(call, failure)
    return _may_still_arrive(write, failure)


def _may_still_arrive(write: Write, failure: Verdict) -> Verdict:
    return degraded(
        failure.code or "write_unknown",
        f"{failure.summary} The message may still arrive; the same call again looks for it and "
        "does not send it twice.",
        not_observed=[f"The message in thread {write.thread}."],
    )


def _settled(
    call: Call, write: Write, envelope: Envelope, found: Copies, *, again: bool
) -> Verdict:
    for project in envelope.abroad:
        mail = found[project.key]
        recipients.remember(visit(call, project), [mail])
        if mail.sender != stand_ins.name_in(call, call.me().name, project):
            naming.learn(call, call.me().name, mail.sender)
    finding.record(call, write, copies.keep(call, write, found))
    for key, content in envelope.parts():
        if finding.fingerprint(found[key]) != content:
            return degraded(
                "message_altered",
                f"Message {found[key].id} was stored, but differs from what was given.",
                message=receipt_parts.message(copies.addressed(call, key, found[key])),
                not_observed=["A message with exactly this content and these recipients."],
            )
    return _delivered(call, envelope, found, again=again)


def _shown(call: Call, found: Copies) -> "list[typed.Message]":
    messages = [
        receipt_parts.message(copies.addressed(call, key, mail))
        | {"sender": call.agent or mail.sender, "project": key}
        for key, mail in found.items()
    ]
    for copy in messages[1:]:
        copy["body"] = None
    return messages


def _where(found: Copies) -> str:
    return listed(f"message {mail.id} in {key}" for key, mail in found.items())


def _delivered(call: Call, envelope: Envelope, found: Copies, *, again: bool) -> Verdict:
    first = next(iter(found.values()))
    if envelope.abroad:
        messages, what, whom = _shown(call, found), _where(found), ""
    else:
        messages, what = [receipt_parts.message(first)], f"message {first.id}"
        whom = f" to {listed(party.name for party in envelope.everyone)}"
    fields: Fields = {"message": messages[0], "messages": messages if len(found) > 1 else None}
    if again:
        summary = f"This was already sent as {what}, and was not sent again."
        return ok(summary, code="already_sent", **fields)
    gate = "; `gate` will show when it is acknowledged" if first.ack_required else ""
    return ok(f"Sent {what}{whom} on thread {first.thread}{gate}.", code=None, **fields)


def _partly(call: Call, envelope: Envelope, found: Copies) -> Verdict:
    missing = [key for key in envelope.projects if key not in found]
    return degraded(
        "partly_delivered",
        f"The server stored {_where(found)}, but nothing in {listed(missing)}; the same call again "
        "looks for the rest and sends nothing, so write to those recipients separately.",
        messages=_shown(call, found),
        not_observed=[f"The message in {key}." for key in missing],
    )


def _blocked(call: Call, envelope: Envelope, blocked: Sequence[Blocked]) -> Verdict:
    where = {(block.holder, block.pattern): block.mailbox_path for block in blocked}
    clashes = [
        Clash(where[lease.agent, lease.path], lease._replace(agent=holder), None)
        for project in envelope.projects.values()
        for lease in listing(visit(call, project))
        if (lease.agent, lease.path) in where
        for holder in [Party(lease.agent, project).seen_from(call.binding.project_key)]
    ]
    if not clashes:
        return refused("mail_blocked", "A reservation blocked the send, but has ended; send again.")
    advice = "the server blocks mail while that lasts, so nothing was sent"
    return conflict(call, "mail_blocked", clashes, advice)
