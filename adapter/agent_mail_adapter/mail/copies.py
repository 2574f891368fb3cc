"""Finds a send's message on the server: one copy in each recipient's project."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

from agent_mail_adapter.backends.protocol import Draft, Mail, Project
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Attempt, Intent
from agent_mail_adapter.mail import lookup, stand_ins
from agent_mail_adapter.models.names import name_key, same_name
from agent_mail_adapter.models.outcome import Verdict, degraded, refused
from agent_mail_adapter.project.other_projects import project_at
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import HOST, Table
from agent_mail_adapter.state.writes import Write

_CLOCK_SLACK = 5.0
_LONGEST_OUTBOX = 1000


class Fingerprint(TypedDict):
    """Digests that tell one message's content from another's, and can be journaled."""

    heading: str
    text: str
    envelope: str


Copies = dict[str, Mail]
"""By project key, in the order that the server stores them."""
Parts = list[tuple[str, Fingerprint]]
"""Each project's key, and the fingerprint of its copy."""


class _Sent(NamedTuple):
    write: int
    message: int
    stamp: str


class _Copy(NamedTuple):
    write: int
    place: int
    project: str
    message: int


class _ThreadAbroad(NamedTuple):
    thread: str
    project: str


_SENT = Table("sent_messages", _Sent)
_COPIES = Table("sent_copies", _Copy)
_THREADS_ABROAD = Table("threads_abroad", _ThreadAbroad)


@dataclass
class Send(Intent[ServerContext]):
    operation = "send"
    doubled_by = ("send", "reply")
    lapses = "never"  # A second message cannot be taken back.
    outlives_errors = True

    content: Fingerprint
    since: float
    key_mark: str | None
    parts: Parts | None = None
    """Only for a send that leaves this project."""

    def landed(self, context: ServerContext, write: Write) -> bool:
        found = copies_of(context, Attempt(write, self))
        is_whole = len(found) >= len(self.parts or [self.content])
        if is_whole:
            record(context, Attempt(write, self), found, is_reported=False)
        return is_whole


def remember_thread_abroad(
    context: ServerContext, thread: str, projects: Iterable[Project]
) -> None:
    """Store where `gate` and `status` must look, as this project may keep no copy."""
    context.state[_THREADS_ABROAD].put_all(_ThreadAbroad(thread, each.key) for each in projects)


def projects_written_to(context: ServerContext, thread: str | None = None) -> set[str]:
    """Return the keys of the other projects that this host wrote to, on one thread or on any."""
    rows = context.state[_THREADS_ABROAD]
    return {each.project for each in (rows.all(thread=thread) if thread else rows.all())}


def fingerprint(content: Draft | Mail) -> Fingerprint:
    envelope = [sorted(map(name_key, names)) for names in (content.to or (), content.cc)]
    return {
        "heading": _heading(content),
        "text": digest(content.body or ""),
        "envelope": digest(json.dumps(envelope)),
    }


def _heading(content: Draft | Mail) -> str:
    terms = [content.thread, content.subject, content.importance, content.ack_required]
    return digest(json.dumps(terms))


def _is_of(context: ServerContext, write: Write, mail: Mail) -> bool:
    """Say whether the write made this message, since a restore gives its id out again."""
    if known := context.state.of(HOST)[_SENT].get(write=write.id, message=mail.id):
        return known.stamp == lookup.stamp(mail)
    send = Send.stored_in(write)
    has_its_mark = mail.body is None or mail.key_mark == send.key_mark
    return has_its_mark and _heading(mail) == send.content["heading"]


def is_journaled(context: ServerContext, mail: Mail) -> bool:
    return any(_is_of(context, write, mail) for write in context.writes.of_message(mail.id))


def _unaccounted(context: ServerContext, sender: str, thread: str) -> tuple[list[Mail], bool]:
    """List the sender's messages that no journaled send made, and say whether that is all."""
    messages, whole = context.backend.thread(thread, bodies=False)
    if not whole and (outbox := lookup.outbox(context, sender, _LONGEST_OUTBOX)) is not None:
        by_id = {mail.id: mail for mail in (*messages, *outbox) if mail.thread == thread}
        messages, whole = sorted(by_id.values()), len(outbox) < _LONGEST_OUTBOX
    own = (mail for mail in messages if same_name(mail.sender, sender))
    return [mail for mail in own if not is_journaled(context, mail)], whole


def _if_equal(context: ServerContext, mail: Mail, wanted: Fingerprint) -> Mail | None:
    """Return the message with its recipients, if it has this content."""
    if _heading(mail) != wanted["heading"] or digest(mail.body or "") != wanted["text"]:
        return None
    [mail] = lookup.with_recipients(context, [mail])
    return mail if fingerprint(mail) == wanted else None


def _cannot_rule_out(thread: str) -> Verdict:
    return degraded(
        "thread_incomplete",
        f"The server shows only part of thread {thread}, so an earlier copy of this message "
        "cannot be ruled out, and nothing more was sent; send it on a new thread.",
    )


def key_reused(key: str | None) -> Verdict:
    summary = f"The key {key} was used for other content, so nothing was sent; use a new key."
    return refused("key_reused", summary)


def _copy_here(
    context: ServerContext, sender: str, attempt: Attempt[Send], wanted: Fingerprint, *, after: int
) -> Mail | None:
    """Find the message that a journaled write made in this project."""
    thread, mark = attempt.write.thread or "", attempt.intent.key_mark
    since = 0 if mark else attempt.intent.since - _CLOCK_SLACK
    messages, whole = _unaccounted(context, sender, thread)
    for mail in messages:
        if mail.id > after and mail.created >= since and _heading(mail) == wanted["heading"]:
            full = context.backend.message(mail.id, thread)
            if full and full.key_mark == mark and (found := _if_equal(context, full, wanted)):
                return found
    if not whole:
        raise _cannot_rule_out(thread)
    return None


def _under_key_here(
    context: ServerContext, sender: str, draft: Draft, key: str, wanted: Fingerprint
) -> Mail | None:
    thread = draft.thread
    headings, whole = _unaccounted(context, sender, thread)
    full = {m.id: m for m in context.backend.thread(thread, bodies=True)[0]} if headings else {}
    read = (full.get(mail.id) or context.backend.message(mail.id, thread) for mail in headings)
    messages = list(filter(None, read))
    marked = [mail for mail in messages if mail.key_mark == draft.key_mark]
    unmarked = [mail for mail in messages if mail.key_mark is None]
    # Only the journal can tell that a message without a mark was sent with this key.
    if unmarked and not context.writes.sent_unmarked(context.me().name, key, fingerprint(draft)):
        unmarked = []
    for mail in (*marked, *unmarked):
        if found := _if_equal(context, mail, wanted):
            return found
    if marked:
        raise key_reused(key)
    if not whole:
        raise _cannot_rule_out(thread)
    return None


def _places(
    context: ServerContext, sender: str, parts: Parts
) -> Iterator[tuple[str, ServerContext, str, Fingerprint]]:
    """Yield the key, context, sender's name and content of each project that may have a copy."""
    for key, content in parts:
        project = project_at(context, key)
        if key == context.binding.project_key or stand_ins.is_for(context, sender, project):
            yield (
                key,
                context.elsewhere(project),
                stand_ins.name_in(context, sender, project),
                content,
            )


def sent_with_key(context: ServerContext, draft: Draft, key: str, parts: Parts) -> Copies:
    """Find the copies that another host sent with this key, or that the journal has lost."""
    return {
        project: mail
        for project, there, name, content in _places(context, context.me().name, parts)
        if (mail := _under_key_here(there, name, draft, key, content))
    }


def _search(context: ServerContext, attempt: Attempt[Send]) -> Copies:
    write, send = attempt
    parts = send.parts or [(context.binding.project_key, send.content)]
    found: Copies = {}
    for key, there, name, content in _places(context, write.agent, parts):
        after = max((mail.id for mail in found.values()), default=0)
        if mail := _copy_here(there, name, attempt, content, after=after):
            found[key] = mail
    return found


def copies_of(context: ServerContext, attempt: Attempt[Send]) -> Copies:
    """Find the copies that a journaled send made, as they are now."""
    write, send = attempt
    stored = sorted(context.state[_COPIES].all(write=write.id))
    known = [(copy.project, copy.message) for copy in stored]
    if write.message is not None and not send.parts:
        known = [(context.binding.project_key, write.message)]
    if not known:
        return _search(context, attempt)
    found: Copies = {}
    for key, message_id in known:
        there = context.elsewhere(project_at(context, key))
        if (mail := there.backend.message(message_id, write.thread)) and _is_of(
            context, write, mail
        ):
            [found[key]] = lookup.with_recipients(there, [mail])
    is_renumbered = not found and send.key_mark
    return _search(context, attempt) if is_renumbered else found


def record(
    context: ServerContext, attempt: Attempt[Send], found: Copies, *, is_reported: bool
) -> None:
    """Remember where a whole delivery lies, and settle its write."""
    write, first = attempt.write, addressed(context, *next(iter(found.items())))
    with transaction(context.call.database()):
        if attempt.intent.parts:
            rows = (_Copy(write.id, n, key, m.id) for n, (key, m) in enumerate(found.items()))
            context.state[_COPIES].put_all(rows)
        sent = (_Sent(write.id, mail.id, lookup.stamp(mail)) for mail in found.values())
        context.state.of(HOST)[_SENT].put_all(sent)
        lookup.remember_recipients(context, [first])
        if is_reported:
            context.writes.finish(attempt, first.id)
        else:
            context.writes.settle(write, "landed", first.id)


def adopt(context: ServerContext, key: str, found: Copies, send: Send) -> None:
    """Journal a key for a message that is there already. The write never shows as unknown."""
    first = next(iter(found.values()))
    send = replace(send, since=0, key_mark=first.key_mark)
    with (
        transaction(context.call.database(), durable=True),
        context.writing(send, key=key, thread=first.thread) as attempt,
    ):
        record(context, attempt, found, is_reported=True)


def addressed(context: ServerContext, key: str, mail: Mail) -> Mail:
    """Name the recipients of a project's copy as this project would."""
    if key == context.binding.project_key:
        return mail
    to, cc = (tuple(f"{name}@{key}" for name in names) for names in (mail.to or (), mail.cc))
    return mail._replace(to=to, cc=cc)
