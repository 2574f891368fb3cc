"""Recognising a message on the server as one that the caller sent."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from agent_mail_adapter.backends.protocol import Draft, Mail, Rejected, Unsupported
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import recipients
from agent_mail_adapter.models.outcome import Verdict, degraded, refused
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import HOST, Table
from agent_mail_adapter.state.writes import State, Write

_CLOCK_SLACK = 5.0
_LONGEST_OUTBOX = 1000


class _Sent(NamedTuple):
    write: int
    message: int
    stamp: str


_SENT = Table("sent_messages", _Sent)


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


def is_of(visit: Visit, write: Write, mail: Mail) -> bool:
    """Whether the message with the id that this write got is still the write's own."""
    if known := visit.state.of(HOST)[_SENT].get(write=write.id, message=mail.id):
        return known.stamp == recipients.stamp(mail)
    has_its_mark = mail.body is None or mail.key_mark == write.detail.get("key_mark")
    return has_its_mark and _heading(mail) == write.detail["content"]["heading"]


def is_journaled(visit: Visit, mail: Mail) -> bool:
    return any(is_of(visit, write, mail) for write in visit.writes.of_message(mail.id))


def _on_thread(visit: Visit, sender: str, thread: str) -> tuple[list[Mail], bool]:
    """The sender's messages that no send in the journal accounts for, and whether that is all."""
    messages, whole = visit.backend.thread(thread, bodies=False)
    if not whole:
        messages, whole = _with_outbox(visit, sender, thread, messages)
    own = (mail for mail in messages if mail.sender.lower() == sender.lower())
    return [mail for mail in own if not is_journaled(visit, mail)], whole


def _as_wanted(visit: Visit, mail: Mail, wanted: dict[str, str]) -> Mail | None:
    if _heading(mail) != wanted["heading"] or digest(mail.body or "") != wanted["text"]:
        return None
    [mail] = recipients.with_recipients(visit, [mail])
    return mail if fingerprint(mail) == wanted else None


def _cannot_rule_out(thread: str) -> Verdict:
    return degraded(
        "thread_incomplete",
        f"The server shows only part of thread {thread}, so an earlier copy of this message "
        "cannot be ruled out; nothing more was sent.",
    )


def key_reused(key: str) -> Verdict:
    return refused(
        "key_reused",
        f"The key {key} already stands for a message with other content; use a new key.",
    )


def find(
    visit: Visit, sender: str, write: Write, wanted: dict[str, str], *, after: int = 0
) -> Mail | None:
    """The message that a journaled write made in this project."""
    thread, mark = write.thread or "", write.detail.get("key_mark")
    since = 0 if mark else write.detail["since"] - _CLOCK_SLACK
    messages, whole = _on_thread(visit, sender, thread)
    for mail in messages:
        if mail.id > after and mail.created >= since and _heading(mail) == wanted["heading"]:
            full = visit.backend.message(mail.id, thread)
            if full and full.key_mark == mark and (found := _as_wanted(visit, full, wanted)):
                return found
    if not whole:
        raise _cannot_rule_out(thread)
    return None


def under_key(
    visit: Visit, sender: str, draft: Draft, key: str, wanted: dict[str, str]
) -> Mail | None:
    """The message in this project that was sent with a key which is new to the journal."""
    thread = draft.thread
    headings, whole = _on_thread(visit, sender, thread)
    messages: list[Mail] = []
    if headings:
        full = {mail.id: mail for mail in visit.backend.thread(thread, bodies=True)[0]}
        read = (full.get(mail.id) or visit.backend.message(mail.id, thread) for mail in headings)
        messages = list(filter(None, read))
    marked = [mail for mail in messages if mail.key_mark == draft.key_mark]
    unmarked = [mail for mail in messages if mail.key_mark is None]
    if unmarked and not visit.writes.sent_unmarked(
        visit.call.agent or sender, key, fingerprint(draft)
    ):
        unmarked = []
    for mail in (*marked, *unmarked):
        if found := _as_wanted(visit, mail, wanted):
            return found
    if marked:
        raise key_reused(key)
    if not whole:
        raise _cannot_rule_out(thread)
    return None


def _with_outbox(
    visit: Visit, sender: str, thread: str, messages: list[Mail]
) -> tuple[list[Mail], bool]:
    """What the sender wrote on a thread that the server cuts short."""
    try:
        outbox = visit.backend.outbox(sender, _LONGEST_OUTBOX)
    except (Rejected, Unsupported):
        return messages, False
    found = {mail.id: mail for mail in (*messages, *outbox) if mail.thread == thread}
    return sorted(found.values()), len(outbox) < _LONGEST_OUTBOX


def remember(visit: Visit, write: Write, messages: Iterable[Mail]) -> None:
    sent = (_Sent(write.id, mail.id, recipients.stamp(mail)) for mail in messages)
    visit.state.of(HOST)[_SENT].put_all(sent)


@contextmanager
def claiming(visit: Visit, key: str, found: Mail, detail: dict[str, Any]) -> Iterator[Write]:
    """Journal a key for a message that is there already. The write never shows as unknown."""
    detail = detail | {"since": 0, "key_mark": found.key_mark}
    with (
        transaction(visit.call.database(), durable=True),
        visit.writing("send", detail, key=key, thread=found.thread) as write,
    ):
        yield write


def gone(visit: Visit, write: Write) -> Verdict:
    visit.writes.settle(write, "done")
    return degraded(
        "message_gone",
        f"Message {write.message} was sent, but is gone now, as after a restore; to send it again, "
        "use a new key.",
    )


def record(visit: Visit, write: Write, mail: Mail, state: State = "done") -> None:
    with transaction(visit.call.database()):
        visit.writes.settle(write, state, mail.id)
        remember(visit, write, [mail])
        recipients.remember(visit, [mail])
