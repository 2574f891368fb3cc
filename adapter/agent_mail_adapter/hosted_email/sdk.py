"""Calls the service through its official SDK, which needs the `email` extra.

No method writes twice. Each returns what it proves, or raises `NotSent`, `Rejected` or `Unknown`.

httpx times each read, so a dripping reply would outlast the call. This connection has one deadline,
bounds a reply's size, and tells a request that never left from one that got no answer.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar
from urllib.parse import quote

import httpx
from agentmail import AgentMail, AgentMailEnvironment
from agentmail.core.api_error import ApiError
from pydantic import AliasChoices, BaseModel, Field

from agent_mail_adapter.backends.http import Connection
from agent_mail_adapter.backends.protocol import NotSent, Rejected, Unknown
from agent_mail_adapter.hosted_email.results import (
    Draft,
    Email,
    EmailResult,
    Inbox,
    Sent,
    ServiceError,
)
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict

# The connection sets the first two, and a compressed reply would escape its bound.
_LEFT_OUT = ("host", "content-length", "accept-encoding")
_Shape = TypeVar("_Shape", bound=BaseModel)

_MAX_ERROR_CHARACTERS = 2000
# A listing leaves out email with one of these labels, even when it is asked for that label.
_HIDING_LABELS = ("spam", "trash", "blocked", "unauthenticated")
_REFUSALS: dict[int, tuple[Code, str]] = {
    401: ("unauthorized", "it does not accept the API key, so check $AGENTMAIL_API_KEY"),
    403: ("forbidden", "the email was rejected, or the API key lacks this permission"),
    404: ("not_found", "it has no such inbox, message or thread, so check the id"),
    429: ("rate_limited", "there were too many requests, so call again later"),
}


class Transport(httpx.BaseTransport):
    def __init__(self, url: str, deadline: Deadline) -> None:
        self._connection = Connection(url, deadline)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        headers = [header for header in request.headers.items() if header[0] not in _LEFT_OUT]
        headers.append(("accept-encoding", "identity"))
        target = request.url.raw_path.decode()
        try:
            reply = self._connection.request(request.method, headers, request.read(), target)
        except NotSent as failure:
            if failure.outcome is not Outcome.UNAVAILABLE:
                raise
            where = f"{self._connection.url} ({failure.__context__})"
            summary = f"The email service was not reached at {where}; nothing was sent."
            raise NotSent(failure.code or "unreachable", summary) from None
        return httpx.Response(reply.status, content=b"".join(reply.chunks))

    def close(self) -> None:
        self._connection.close()


class Page(BaseModel, Generic[_Shape]):
    items: tuple[_Shape, ...] = Field(
        validation_alias=AliasChoices("inboxes", "messages", "drafts")
    )
    next_page_token: str | None = None


class _LabelledDraft(Draft):
    labels: tuple[str, ...] = ()


class _WholeDraft(_LabelledDraft):
    to: list[str] = Field(default_factory=list)
    cc: list[str] = Field(default_factory=list)
    bcc: list[str] = Field(default_factory=list)
    subject: str | None = None
    text: str | None = None
    html: str | None = None

    def is_of(self, letter: dict[str, Any]) -> bool:
        """Compare by our labels, or by content if someone has taken those off."""
        content = self.model_dump(exclude={"id", "labels"})
        return set(letter["labels"]) <= set(self.labels) or all(
            value == letter[name] for name, value in content.items()
        )


class Service:
    def __init__(self, url: str, key: str, deadline: Deadline) -> None:
        self._key = key
        self._http = httpx.Client(
            transport=Transport(url, deadline), follow_redirects=False, trust_env=False
        )
        environment = AgentMailEnvironment(http=url, websockets="")
        self._sdk = AgentMail(environment=environment, api_key=key, httpx_client=self._http).inboxes

    def close(self) -> None:
        self._http.close()

    def inboxes(self, **query: Any) -> Page[Inbox]:
        return self._ask(Page[Inbox], self._sdk.list, **query)

    def messages(
        self, inbox: str, labels: Sequence[str], *, hidden_too: bool = False, **query: Any
    ) -> Page[Email]:
        named = {label.lower() for label in labels}
        query |= {f"include_{label}": hidden_too or label in named for label in _HIDING_LABELS}
        return self._ask(Page[Email], self._sdk.messages.list, inbox, labels=labels, **query)

    def message(self, inbox: str, message: str) -> Email:
        return self._ask(Email, self._sdk.messages.get, inbox, message)

    def thread(self, inbox: str, thread: str, **query: Any) -> Page[Email]:
        return self._ask(Page[Email], self._sdk.threads.get, inbox, thread, **query)

    def send(self, inbox: str, token: str, **letter: Any) -> Sent:
        return self._ask(Sent, self._sdk.messages.send, inbox, idempotency_key=token, **letter)

    def reply(self, inbox: str, message: str, token: str, **letter: Any) -> Sent:
        method = self._sdk.messages.reply
        return self._ask(Sent, method, inbox, message, idempotency_key=token, **letter)

    def draft(self, inbox: str, token: str, **letter: Any) -> Draft:
        saved = self._ask(_WholeDraft, self._sdk.drafts.create, inbox, client_id=token, **letter)
        if saved.is_of(letter):
            return Draft(id=saved.id)
        if not saved.model_fields_set - {"id"}:
            raise _proves_nothing()
        # A repeated `client_id` gets the first draft back, whatever came with it this time.
        summary = f"The key stands for draft {saved.id}, with other content; use a new key."
        raise Rejected("key_reused", summary)

    def sent_with(self, inbox: str, label: str) -> Sent | None:
        found = _every(partial(self.messages, inbox, [label], hidden_too=True))
        return next((Sent(id=m.id, thread=m.thread) for m in found if label in m.labels), None)

    def draft_with(self, inbox: str, label: str) -> Draft | None:
        found = _every(
            partial(self._ask, Page[_LabelledDraft], self._sdk.drafts.list, inbox, labels=[label])
        )
        return next((Draft(id=draft.id) for draft in found if label in draft.labels), None)

    def _ask(
        self, shape: type[_Shape], method: Callable[..., Any], *ids: str, **given: Any
    ) -> _Shape:
        quoted = (quote(part, safe="") for part in ids)
        present = {name: value for name, value in given.items() if value}
        try:
            answer = method(*quoted, **present, request_options={"max_retries": 0})
            return shape.model_validate(self._plain(answer), extra="ignore")
        except Verdict:
            raise
        except ApiError as error:
            raise self._failure(error.status_code or 0, error.body) from None
        except Exception:  # The SDK checks no reply, so a strange one can fail in any way.
            raise _proves_nothing() from None

    def _plain(self, value: Any) -> Any:
        """Turn an answer into plain data, without the API key, which a text may quote."""
        if isinstance(value, BaseModel | dict):
            parts = dict(value).items()
            return {self._plain(name): self._plain(v) for name, v in parts if v is not None}
        if isinstance(value, Sequence) and not isinstance(value, str):
            return [self._plain(item) for item in value]
        if isinstance(value, str):
            return re.sub("[\ud800-\udfff]", "\ufffd", value).replace(self._key, "[API key]")
        return value

    def _failure(self, status: int, body: Any) -> Verdict:
        """Turn an error status into `Rejected`, or into `Unknown` if the write may stand."""
        answered = f"The email service answered {status}"
        failure: Verdict
        if status == 409:
            cause = "a request with this key is still in progress, or had other content"
            failure = Unknown("key_in_use", f"{answered}: {cause}.")
        elif 400 <= status < 500 and status != 408:
            code, cause = _REFUSALS.get(status, ("rejected", "it rejected the request"))
            failure = Rejected(code, f"{answered}: {cause}.")
        elif 300 <= status < 400:
            failure = Unknown("redirected", f"{answered}, and redirects are not followed.")
        elif status >= 400:
            failure = Unknown("server_error", f"{answered}, which proves nothing.")
        else:
            return _proves_nothing()
        if words := self._plain(body):
            text = words if isinstance(words, str) else json.dumps(words, ensure_ascii=False)
            error = ServiceError(status=status, body=text[:_MAX_ERROR_CHARACTERS])
            failure.fields["email"] = EmailResult(error=error).content()
        return failure


def _every(page_at: Callable[..., Page[_Shape]]) -> Iterator[_Shape]:
    page = page_at()
    yield from page.items
    while page.next_page_token:
        page = page_at(page_token=page.next_page_token)
        yield from page.items


def _proves_nothing() -> Unknown:
    return Unknown("bad_reply", "The email service's answer lacks what was asked for.")
