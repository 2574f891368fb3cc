"""The field types that email requests share."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StringConstraints

from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import Option, Request, one_line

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
