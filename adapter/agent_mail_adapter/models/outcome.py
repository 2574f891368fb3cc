"""How a call can end."""

from enum import StrEnum
from typing import TYPE_CHECKING, Unpack

if TYPE_CHECKING:
    from agent_mail_adapter.models.typed import Code as Code
    from agent_mail_adapter.models.typed import Fields as Fields
else:  # Only mypy needs them, and building them would slow every call.
    Code, Fields = str, dict

RECEIPT_SCHEMA = "ama.receipt.v1"


class Outcome(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    CONFLICT = "conflict"
    NOT_HELD = "not_held"
    ACK_PENDING = "ack_pending"
    OWNERSHIP_CONFLICT = "ownership_conflict"
    UNAVAILABLE = "unavailable"
    DEGRADED = "degraded"
    REFUSED = "refused"
    NO_MAIL = "no_mail"
    INVALID = "invalid"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self]


_EXIT_STATUS = {
    Outcome.OK: 0,
    Outcome.SKIPPED: 0,
    Outcome.CONFLICT: 10,
    Outcome.NOT_HELD: 11,
    Outcome.ACK_PENDING: 12,
    Outcome.OWNERSHIP_CONFLICT: 13,
    Outcome.UNAVAILABLE: 14,
    Outcome.DEGRADED: 15,
    Outcome.REFUSED: 16,
    Outcome.NO_MAIL: 17,
    Outcome.INVALID: 64,
}


class Verdict(Exception):
    """A receipt's content. A handler returns one, and any code below it may raise one."""

    def __init__(
        self, outcome: Outcome, code: Code | None, summary: str, /, **fields: Unpack[Fields]
    ) -> None:
        super().__init__(summary)
        self.outcome = outcome
        self.code = code
        self.summary = summary
        self.fields = fields


def ok(summary: str, /, *, code: Code | None = None, **fields: Unpack[Fields]) -> Verdict:
    return Verdict(Outcome.OK, code, summary, **fields)


def invalid(field: str, cause: str, /) -> Verdict:
    return Verdict(
        Outcome.INVALID,
        "bad_request",
        f"{field}: {cause}",
        errors=[{"field": field, "cause": cause}],
    )


def refused(code: Code, summary: str, /, **fields: Unpack[Fields]) -> Verdict:
    return Verdict(Outcome.REFUSED, code, summary, **fields)


def degraded(code: Code, summary: str, /, **fields: Unpack[Fields]) -> Verdict:
    return Verdict(Outcome.DEGRADED, code, summary, **fields)
