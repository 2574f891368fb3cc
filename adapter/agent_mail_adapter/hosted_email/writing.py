"""Sending, answering and drafting hosted email."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_serializer, model_validator

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.hosted_email.outbox import Made, Outbox
from agent_mail_adapter.hosted_email.results import (
    MAX_RECIPIENTS,
    Addresses,
    InboxRequest,
    ServiceId,
)
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.request import Body, FieldsDisagree, Label, Option, Subject
from agent_mail_adapter.overview import operations as overview

if TYPE_CHECKING:
    from agent_mail_adapter.hosted_email.sdk import Service

_ADDRESS = Option(metavar="ADDRESS")


class _Letter(InboxRequest):
    to: Annotated[Addresses, _ADDRESS] = Field(
        min_length=1, description="Recipients, as user@host or Name <user@host>."
    )
    cc: Annotated[Addresses, _ADDRESS] = Field((), description="Copied recipients.")
    bcc: Annotated[Addresses, _ADDRESS] = Field((), description="Hidden recipients.")
    body: Annotated[Body, Option(from_file="--body-file")] = Field(description="Plain text.")
    html: Annotated[Body | None, Option(from_file="--html-file")] = Field(
        None, description="The same as HTML."
    )
    key: Annotated[Label | None, Option(metavar="K")] = Field(
        None, description="Makes a repeat return the first id, and send nothing."
    )

    @model_validator(mode="after")
    def _few_enough(self) -> Self:
        if len(self.to) + len(self.cc) + len(self.bcc) > MAX_RECIPIENTS:
            raise FieldsDisagree(
                f"$to, $cc and $bcc may have at most {MAX_RECIPIENTS} addresses together"
            )
        return self

    @field_serializer("html")
    def _as_a_receipt_holds_it(self, html: str | None) -> dict[str, str] | None:
        return None if html is None else {"body": html}

    def content(self) -> dict[str, Any]:
        """What makes two calls the same letter."""
        return self.model_dump(exclude={*InboxRequest.model_fields, "key"}, exclude_none=True)

    def for_service(self, labels: list[str]) -> dict[str, Any]:
        recipients = {"to": list(self.to), "cc": list(self.cc), "bcc": list(self.bcc)}
        return {**recipients, "text": self.body, "html": self.html, "labels": labels}


class LetterRequest(_Letter):
    subject: Annotated[Subject, Option(metavar="S")] = Field(description="One line.")

    def for_service(self, labels: list[str]) -> dict[str, Any]:
        return {**super().for_service(labels), "subject": self.subject}


class ReplyRequest(_Letter):
    message: Annotated[ServiceId, Option(metavar="ID")] = Field(description="The email to answer.")


class AbandonRequest(InboxRequest, overview.AbandonRequest):
    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        """A key belongs to the inbox here, so it needs no agent."""
        if (self.write is None) == (self.key is None):
            raise FieldsDisagree("give either $write or $key")
        return self


def send(call: Call, request: LetterRequest) -> Verdict:
    return _once(call, request, lambda service: partial(service.send, request.inbox))


def reply(call: Call, request: ReplyRequest) -> Verdict:
    ids = (request.inbox, request.message)
    return _once(call, request, lambda service: partial(service.reply, *ids))


def draft(call: Call, request: LetterRequest) -> Verdict:
    return _once(call, request, lambda service: partial(service.draft, request.inbox))


def _once(
    call: Call, letter: _Letter, method_of: "Callable[[Service], Callable[..., Made]]"
) -> Verdict:
    def make(service: "Service", token: str, labels: list[str]) -> Made:
        return method_of(service)(token, **letter.for_service(labels))

    return Outbox(call, letter).once(letter.content(), letter.key, make)


def abandon(call: Call, request: AbandonRequest) -> Verdict:
    return Outbox(call, request).abandon(request.write, request.key)
