"""The requests of the email operations."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StringConstraints, field_serializer, model_validator

from agent_mail_adapter.models.receipt import Plain, Value
from agent_mail_adapter.models.request import (
    Body,
    FieldsDisagree,
    Label,
    Option,
    Request,
    Subject,
    one_line,
)
from agent_mail_adapter.overview import operations as overview

MAX_RECIPIENTS = 100

_MAILBOX = r'[^\s@<>,;:"()]+@[^\s@<>,;:"()]+'
_ADDRESS = re.compile(rf'{_MAILBOX}|(?:"[^"\\]*" *|[^@<>,;:"]*)<{_MAILBOX}>')


def _address(text: str) -> str:
    if not _ADDRESS.fullmatch(text):
        raise ValueError(f"must be one address, as user@host or Name <user@host>, not {text!r}")
    return text


def _path_segment(text: str) -> str:
    if text in (".", ".."):  # No quoting keeps these from naming another path.
        raise ValueError("must be an id from the service")
    return text


Line = Annotated[
    Plain,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=2048),
    AfterValidator(one_line),
]
ServiceId = Annotated[Line, AfterValidator(_path_segment)]
Addresses = Annotated[
    tuple[Annotated[Line, AfterValidator(_address)], ...], Field(max_length=MAX_RECIPIENTS)
]


class InboxRequest(Request):
    inbox: Annotated[ServiceId, Option(metavar="ID")] = Field(
        description="The inbox's id, from `ama email inboxes`."
    )


class _Paged(Value):
    limit: Annotated[int, Option(metavar="N")] = Field(
        20, ge=1, le=100, description="At most this many; 20 by default."
    )
    page: Annotated[Line | None, Option(metavar="TOKEN")] = Field(
        None, description="The `next_page` of an earlier call."
    )

    def query(self) -> dict[str, Any]:
        return {"limit": self.limit, "page_token": self.page}


class InboxesRequest(_Paged, Request):
    pass


class ListRequest(_Paged, InboxRequest):
    labels: Annotated[tuple[Line, ...], Option("--label", "L")] = Field(
        (), max_length=20, description="Only email with these labels, such as unread or sent."
    )


class ReadRequest(InboxRequest):
    message: Annotated[ServiceId, Option(metavar="ID")] = Field(
        description="The email's id, with its angle brackets."
    )


class ThreadRequest(_Paged, InboxRequest):
    thread: Annotated[ServiceId, Option(metavar="ID")] = Field(description="An email's `thread`.")


class Letter(InboxRequest):
    to: Annotated[Addresses, Option(metavar="ADDRESS")] = Field(
        min_length=1, description="Recipients, as user@host or Name <user@host>."
    )
    cc: Annotated[Addresses, Option(metavar="ADDRESS")] = Field(
        (), description="Copied recipients."
    )
    bcc: Annotated[Addresses, Option(metavar="ADDRESS")] = Field(
        (), description="Hidden recipients."
    )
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
        """Return what makes two calls the same letter."""
        return self.model_dump(exclude={*InboxRequest.model_fields, "key"}, exclude_none=True)

    def for_service(self, labels: list[str]) -> dict[str, Any]:
        recipients = {"to": list(self.to), "cc": list(self.cc), "bcc": list(self.bcc)}
        return {**recipients, "text": self.body, "html": self.html, "labels": labels}


class LetterRequest(Letter):
    subject: Annotated[Subject, Option(metavar="S")] = Field(description="One line.")

    def for_service(self, labels: list[str]) -> dict[str, Any]:
        return {**super().for_service(labels), "subject": self.subject}


class ReplyRequest(Letter):
    message: Annotated[ServiceId, Option(metavar="ID")] = Field(description="The email to answer.")


class AbandonRequest(InboxRequest, overview.AbandonRequest):
    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        """Take a key without an agent, since it belongs to the inbox here."""
        if (self.write is None) == (self.key is None):
            raise FieldsDisagree("give either $write or $key")
        return self
