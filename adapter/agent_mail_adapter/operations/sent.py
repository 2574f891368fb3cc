"""Recognising a message on the server as one that the caller sent."""

import json

from agent_mail_adapter.model.outcome import degraded
from agent_mail_adapter.operations import recipients
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.writes import State, Write
from agent_mail_adapter.surfaces.protocol import Draft, Mail, Rejected, Unsupported

_CLOCK_SLACK = 5.0
_LONGEST_OUTBOX = 1000


def fingerprint(content: Draft | Mail) -> dict[str, str]:
    """Digests that tell one message's content from another's, and can be journaled."""
    envelope = [sorted(name.lower() for name in names) for names in (content.to or (), content.cc)]
    return {
        "heading": _heading(content),
        "text": digest(content.body or ""),
        "envelope": digest(json.dumps(envelope)),
    }


def _heading(content: Draft | Mail) -> str:
    terms = [content.thread, content.subject, content.importance, content.ack_required]
    return digest(json.dumps(terms))


def find(
    call: Call,
    sender: str,
    thread: str,
    wanted: dict[str, str],
    *,
    since: float | None = None,
    after: int = 0,
) -> Mail | None:
    """The message with this content that no other send accounts for.

    With `since`, it is sought for one journaled write, and anything older or claimed is not it.
    Without, it is sought for a key new to this journal, and only another key's claim counts.
    """
    messages, whole = call.surface.thread(thread, bodies=False)
    if not whole:
        messages, whole = _with_outbox(call, sender, thread, messages)
    for mail in (mail for mail in messages if mail.id > after):
        if mail.sender.lower() != sender.lower() or _heading(mail) != wanted["heading"]:
            continue
        if since is not None and mail.created < since - _CLOCK_SLACK:
            continue
        if any(since is not None or write.key for write in call.writes.of_message(mail.id)):
            continue
        full = call.surface.message(mail.id, thread)
        if full and digest(full.body or "") == wanted["text"]:
            [full] = recipients.with_recipients(call, [full])
            if fingerprint(full) == wanted:
                return full
    if not whole:
        raise degraded(
            "thread_incomplete",
            f"The server shows only part of thread {thread}, so an earlier copy of this message "
            "cannot be ruled out; nothing more was sent.",
        )
    return None


def _with_outbox(
    call: Call, sender: str, thread: str, messages: list[Mail]
) -> tuple[list[Mail], bool]:
    """What the sender wrote on a thread that the server cuts short."""
    try:
        outbox = call.surface.outbox(sender, _LONGEST_OUTBOX)
    except (Rejected, Unsupported):
        return messages, False
    found = {mail.id: mail for mail in (*messages, *outbox) if mail.thread == thread}
    return sorted(found.values()), len(outbox) < _LONGEST_OUTBOX


def find_write(call: Call, write: Write) -> Mail | None:
    if "parts" in write.detail:
        from agent_mail_adapter.operations.across import copies

        return copies.find_whole(call, write)
    content, since = write.detail["content"], write.detail["since"]
    return find(call, write.agent, write.thread or "", content, since=since)


def settle_if_landed(call: Call, write: Write) -> Mail | None:
    """For a caller other than the send itself, whose repeat must still find the message."""
    if mail := find_write(call, write):
        record(call, write, mail, "landed")
    return mail


def record(call: Call, write: Write, mail: Mail, state: State = "done") -> None:
    with transaction(call.database):
        call.settle(write, state, mail.id)
        recipients.remember(call, [mail])
