"""Makes an email or a draft once. One whose reply was lost is looked for, never repeated.

Each carries a label that only its own inbox sees, by which it can be found again. One with a
key carries a second, for the key alone, by which any host can tell that the key is taken.
"""

import json
import os
import shlex
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from agent_mail_adapter.backends.protocol import Rejected, Unknown
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.run import redacted
from agent_mail_adapter.engine.write_log import WriteLog
from agent_mail_adapter.hosted_email.requests import InboxRequest, Letter, ReplyRequest
from agent_mail_adapter.hosted_email.results import Draft, EmailResult, Sent
from agent_mail_adapter.hosted_email.service import base_url, open_service
from agent_mail_adapter.mail.copies import key_reused
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.journal import digest
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.state.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.hosted_email.sdk import Service

Made = Sent | Draft
_DRAFT = "email draft"


class _Result(NamedTuple):
    write: int
    result: dict[str, Any]
    """The `email` of its receipt, which a repeat gets again."""


_RESULTS = Table("emails", _Result)


def _token(*parts: object) -> str:
    return "ama-" + digest(json.dumps(parts, sort_keys=True)).removeprefix("sha256:")[:32]


class Outbox:
    """One inbox's writes. The inbox is their sender, so a key means the same to every agent."""

    def __init__(self, call: Call, request: InboxRequest) -> None:
        self._call, self._request, self._inbox = call, request, request.inbox
        self._mailbox = f"email:{base_url()}"
        place = f"{self._mailbox} {request.inbox.lower()}"
        self._writes = WriteLog(call, self._mailbox, place)
        self._results = call.state(self._mailbox)[_RESULTS]
        # Held until the receipt, so that no other call takes a write in flight for a lost one.
        call.cleanup.enter_context(self._writes.turn())

    @cached_property
    def _service(self) -> "Service":
        return open_service(self._call)

    def write_once(self, request: Letter) -> Verdict:
        """Send or save the letter, unless an earlier try did, from this host or another."""
        operation, letter, key = self._call.operation, request.content(), request.key
        content = _token(operation, letter)
        earlier = self._writes.earlier_try(self._inbox, key, content)
        if earlier and (earlier.key or not key):  # A new key is a new email, by its labels.
            if earlier.detail["content"] != content:
                raise key_reused(key)
            return self._repeated(earlier)
        token = self._token_of(key or os.urandom(16).hex())
        label = _token(token, content)
        make = self._maker(request)
        found = self._made_elsewhere(key, label) if key else None
        model = type(self._request)
        detail = redacted(model, {**letter, "content": content, "label": label})
        journaled = redacted(model, detail)  # The journal's format has the digests' digests.
        context = {"call": self._call.id, "project": self._request.project}
        write = self._writes.begin(
            operation, self._inbox, detail, key=key, journaled=journaled, **context
        )
        if found:
            return self._already(self._landed(write, found))
        try:
            with self._writes.sending(write):
                made = make(token, **request.for_service([label, token] if key else [label]))
        except Rejected:
            self._call.wrote = False  # This service keeps nothing of a request that it refuses.
            raise
        except Unknown as failure:
            if not (found := self._look_for(write)):
                return self._unknown(write, failure)
            if failure.code == "key_in_use":
                return self._already(self._landed(write, found))
            self._call.observed.append(f"{failure.summary} It was then found in the inbox.")
            made = found
        result = self._landed(write, made)
        if isinstance(made, Draft):
            return ok(f"Saved draft {made.id} in {self._inbox}; nothing was sent.", email=result)
        return ok(
            f"The service accepted email {made.id} from {self._inbox}.",
            email=result,
            not_observed=["Delivery to the recipients."],
        )

    def _maker(self, letter: Letter) -> Callable[..., Made]:
        if isinstance(letter, ReplyRequest):
            return partial(self._service.reply, self._inbox, letter.message)
        is_draft = self._call.operation == _DRAFT
        return partial(self._service.draft if is_draft else self._service.send, self._inbox)

    def abandon(self, write_id: int | None, key: str | None) -> Verdict:
        unknown = self._writes.in_state("unknown", agent=self._inbox)
        write = next((w for w in unknown if w.id == write_id or (key and w.key == key)), None)
        if not write:
            self._call.unresolved |= {other.id: other for other in unknown}
            summary = f"{self._inbox} has no such write of unknown fate; check the id or the key."
            return refused("nothing_to_abandon", summary)
        if found := self._look_for(write):
            return self._already(self._landed(write, found), "nothing was given up")
        self._writes.settle(write, "abandoned")
        return ok(
            f"Gave up on {write.operation} {write.id}; it may be made again, and may then stand "
            "twice.",
            not_observed=[f"Whether {write.operation} {write.id} happened."],
        )

    def _token_of(self, key: str) -> str:
        return _token(self._inbox.lower(), key)

    def _repeated(self, write: Write) -> Verdict:
        if write.state != "unknown":
            self._writes.report(write, doubles=True)
            [made] = self._results.all(write=write.id)
            return self._already(made.result)
        if found := self._look_for(write):
            return self._already(self._landed(write, found))
        cause = f"An earlier {write.operation} got no usable answer, so it was not repeated."
        return self._unknown(write, degraded("write_unknown", cause))

    def _made_elsewhere(self, key: str, label: str) -> Made | None:
        """Look for a key that this journal never saw, which another host may have used."""
        try:
            return self._find(self._call.operation, key, label)
        except Rejected as refusal:
            if refusal.code != "forbidden":
                raise
        # An API key that may only send still has the service's own idempotency.
        self._call.not_observed.append("Whether another host used this key over 24 hours ago.")
        return None

    def _look_for(self, write: Write) -> Made | None:
        try:
            return self._find(write.operation, write.key, write.detail["label"])
        except Verdict as failure:
            if failure.code == "key_reused":
                self._call.wrote = False
                self._writes.settle(write, "failed")
                raise
            self._call.not_observed.append(f"The inbox: {failure.summary}")
            return None

    def _find(self, operation: str, key: str | None, label: str) -> Made | None:
        """Find what was made with this content. Refuse a key that was used for other content."""
        find = self._service.draft_with if operation == _DRAFT else self._service.sent_with
        # The key first: what lands between the two looks must not pass for other content.
        is_taken = key and find(self._inbox, self._token_of(key))
        found = find(self._inbox, label)
        if is_taken and not found:
            raise key_reused(key)
        return found

    def _landed(self, write: Write, made: Made) -> dict[str, Any]:
        name = "draft" if write.operation == _DRAFT else "sent"
        result = EmailResult.model_validate({"inbox": self._inbox, name: made}).content()
        with transaction(self._call.database()):
            self._results.put(_Result(write.id, result))
            if write.key or write.operation == self._call.operation:
                self._writes.report(write, doubles=True)
            else:
                self._writes.settle(write, "landed")
        return result

    def _already(self, result: dict[str, Any], so: str = "nothing was sent again") -> Verdict:
        if "draft" in result:
            summary = f"Draft {result['draft']['id']} was saved before, so {so}."
            return ok(summary, code="already_saved", email=result)
        summary = f"Email {result['sent']['id']} was accepted before, so {so}."
        return ok(summary, code="already_sent", email=result)

    def _unknown(self, write: Write, failure: Verdict) -> Verdict:
        self._call.unresolved[write.id] = write
        failure.fields["not_observed"] = [f"Whether {write.operation} {write.id} happened."]
        failure.summary += (
            " It may have been made: the same call again only looks for it, and "
            f"`ama email abandon --inbox {shlex.quote(self._inbox)} --write {write.id}` gives up."
        )
        return failure
