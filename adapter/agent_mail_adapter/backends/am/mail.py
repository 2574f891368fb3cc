"""Mail through `am`. Only its inboxes show messages with their ids, so all is read from them."""

import json
import time
from contextlib import suppress
from typing import Any

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.am import output
from agent_mail_adapter.backends.am.commands import Job, Value
from agent_mail_adapter.backends.am.ledger import AmLedger
from agent_mail_adapter.backends.am.process import not_sent
from agent_mail_adapter.backends.protocol import (
    Delivery,
    Draft,
    Mail,
    NotSent,
    Numbered,
    Recipient,
    Rejected,
    Unknown,
    Unsupported,
)
from agent_mail_adapter.backends.shapes import (
    MISSHAPEN,
    as_blocked,
    reading_back,
    typed_refusals,
    understood,
)
from agent_mail_adapter.models.outcome import Outcome, degraded

INBOX_CAP = 1000
_THREAD_CAP = 100
_RECENT = 20
_CLOCK_SLACK = 1.0


def _stored_id(reply: Any) -> int | None:
    if reply.get("queued") or reply.get("status") == "queued":
        return None
    payloads = (entry["payload"] for entry in reply.get("deliveries", ()))
    parts = (reply, reply.get("message"), *payloads)
    return next((int(p["id"]) for p in parts if isinstance(p, dict) and p.get("id")), None)


class AmMail(AmLedger):
    @understood
    def inbox(self, agent: str, limit: int, *, bodies: bool, urgent: bool = False) -> list[Mail]:
        job = self.am.job("inbox")
        values: dict[str, Value] = {
            "project": self.binding.project_key,
            "agent": agent,
            "limit": limit,
            "urgent_only": urgent,
            **job.offered(include_bodies=bodies, all=True, no_mark_read=True),
        }
        text = self.am.read(job, values | job.as_json(), self.token(agent))
        page = [output.received(row, agent) for row in output.rows(text, "messages", "inbox")]
        if bodies and any(mail.body is None for mail in page):
            raise Unknown("bodies_not_shown", f"`am {job.words}` shows no bodies; update `am`.")
        return sorted(page, key=lambda mail: (mail.created, mail.id), reverse=True)

    def _everyone(self) -> list[str]:
        if self.is_unmade:
            self.projects()
        return [] if self.is_unmade else [a.name for a in self.agents(self.binding.project_key)]

    def _find(self, agent: str, message_id: int) -> tuple[Mail | None, bool]:
        """Find the message in this inbox, and say whether the inbox was seen to its end."""
        for limit in (_RECENT, INBOX_CAP):
            page = self.inbox(agent, limit, bodies=True)
            found = next((mail for mail in page if mail.id == message_id), None)
            if found or len(page) < limit:
                break
        return found, len(page) < limit

    @understood
    def message(self, message_id: int, thread: str | None = None) -> Mail | None:
        sure = True
        for agent in self._everyone():
            found, whole = self._find(agent, message_id)
            if found:
                return found._replace(to=None, cc=())
            sure &= whole
        if not sure:
            raise degraded(
                "inbox_incomplete",
                f"Message {message_id} is not among the newest {INBOX_CAP} of any inbox, and `am` "
                "shows no older ones; check the id, or ask for the message again.",
            )
        return None

    @understood
    def thread(self, thread: str, *, bodies: bool) -> tuple[list[Mail], bool]:
        everyone = self._everyone()
        # Counted first, so that a message which arrives meanwhile is not taken for a hidden one.
        count = self._count(thread) if everyone else None
        pages = [self.inbox(agent, INBOX_CAP, bodies=bodies) for agent in everyone]
        seen = {mail.id: mail._replace(to=None, cc=()) for page in pages for mail in page}
        messages = sorted(mail for mail in seen.values() if mail.thread == thread)
        # Reading thread 7 also gives message 7, whatever its thread.
        known = sum(mail.thread == thread or str(mail.id) == thread for mail in seen.values())
        counted = count is not None and count < _THREAD_CAP
        whole = counted or all(len(page) < INBOX_CAP for page in pages)
        return messages, whole and known >= (count or 0)

    def _count(self, thread: str) -> int | None:
        """Count the messages that `am` shows in the thread. Some may be in no inbox here."""
        job = self.am.find("thread")
        if job is None:
            return None
        values = {"project": self.binding.project_key, "thread_id": thread, **job.as_json()}
        try:
            return len(output.rows(self.am.read(job, values), "messages"))
        except Unknown as failure:
            if failure.code == "am_failed" and "not found" in failure.summary.lower():
                return 0
            raise

    def outbox(self, agent: str, limit: int) -> list[Mail]:
        raise Unsupported("`am` shows no outbox.")

    def numbered(self, message_id: int) -> Numbered | None:
        raise Unsupported("`am` shows no message by its id.")

    def recipients(self, message_id: int) -> list[Recipient] | None:
        return None

    def unacknowledged_reaches(self, agent: str, shown: int, newer: int) -> bool:
        return newer < INBOX_CAP

    @understood
    def unacknowledged(self, agent: str, limit: int) -> list[Mail]:
        """List whatever asks for an acknowledgement and is not shown as `acked`."""
        asking = [mail for mail in self.inbox(agent, limit, bodies=False) if mail.ack_required]
        acked = self._acknowledged(agent) if asking else set()
        return [mail for mail in asking if mail.id not in acked]

    def _acknowledged(self, agent: str) -> set[int]:
        job = self.am.job("acknowledgements")
        values: dict[str, Value] = {"project": self.binding.slug, "agent": agent}
        as_json = job.offered(**job.as_json())
        text = self.am.read(job, values | {"limit": INBOX_CAP} | as_json, self.token(agent))
        if not as_json:
            return output.acknowledged(text)
        return {int(row["id"]) for row in output.rows(text, "acks") if row["status"] == "acked"}

    @understood
    def acknowledge(self, agent: str, message_id: int) -> bool:
        """Acknowledge, and read that back: `am` may exit 0 for a stranger's message."""
        try:
            self.am.job("acknowledgements")
            mail, whole = self._find(agent, message_id)
        except Unknown as failure:
            raise not_sent(failure) from None
        if not mail and whole:
            return False
        values = {"project": self.binding.project_key, "agent": agent}
        job = self.am.job("acknowledge")
        self.am.write(job, {**values, "message_id": message_id}, self.token(agent))
        with suppress(NotSent, Rejected):
            if message_id in self._acknowledged(agent):
                return True
        raise Unknown("not_shown", f"`am` does not show message {message_id} as acknowledged.")

    @understood
    def search(self, query: str, limit: int) -> list[Mail]:
        if self.is_unmade:
            return []
        job = self.am.job("search")
        values = {"project": self.binding.project_key, "query": query}
        text = self.am.read(job, {**values, "limit": limit, **job.as_json()})
        return list(map(output.mail, output.rows(text, "results", "messages")))

    def _body(self, job: Job, body: str) -> dict[str, Value]:
        """Keep the body off the command line if possible, which is public and of limited size."""
        if "![" in body and "](" in body and not job.spelling("no_convert_images"):
            raise NotSent(
                "image_would_be_read",
                "This `am` cannot be told to leave a Markdown image alone, and may read the file "
                "that it names, so nothing was sent; take `![` out of the body.",
                Outcome.REFUSED,
            )
        if job.spelling("body_file"):
            return {"body_file": self.am.private_file(body)}
        return job.offered(body_stdin=True) or {"body": body}

    @understood
    @typed_refusals()
    def send(self, sender: str, draft: Draft, idempotency_key: str) -> Delivery:
        job = self.am.job("send")
        self.am.job("inbox")  # Without it, no send could be read back.
        body = contents.as_stored(draft.body, draft.key_mark)
        importance = {"importance": draft.importance}
        values: dict[str, Value] = {
            "project": self.binding.project_key,
            "from": sender,
            "to": ",".join(draft.to),
            "cc": ",".join(draft.cc) or None,
            "subject": draft.subject,
            "thread_id": draft.thread,
            "ack_required": draft.ack_required,
            **(job.offered(**importance) if draft.importance == "normal" else importance),
            **self._body(job, body),
            **job.offered(no_convert_images=True, idempotency_key=idempotency_key),
            **job.as_json(),
        }
        stdin = body if "body_stdin" in values else ""
        since = time.time() - _CLOCK_SLACK
        printed = self.am.write(job, values, self.token(sender), stdin)
        message_id = None
        with suppress(*MISSHAPEN):
            reply = json.loads(printed.text)
            message_id = _stored_id(reply)
            if not message_id and (rows := reply["error"]["conflicts"]):
                return Delivery({}, as_blocked(rows))
        # A reply that names a message may echo its text, which can hold any word.
        self.am.require_unqueued(printed._replace(text="") if message_id else printed)
        if not message_id:
            raise Unknown("bad_reply", "`am` names no stored message.")
        return Delivery({self.binding.project_key: self._arrived(message_id, draft, since)})

    def _arrived(self, message_id: int, draft: Draft, since: float) -> Mail:
        """Read the message as its recipients see it. What `am` prints may only echo the request."""
        with reading_back():
            found = (self._find(agent, message_id)[0] for agent in (*draft.to, *draft.cc))
            copies = [mail for mail in found if mail and mail.created >= since]
        if not copies:
            raise Unknown("not_shown", f"No recipient's inbox shows a new message {message_id}.")
        to = tuple(name for mail in copies for name in mail.to or ())
        return copies[0]._replace(to=to, cc=tuple(name for mail in copies for name in mail.cc))
