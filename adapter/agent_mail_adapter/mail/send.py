"""`send` and `reply`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Draft, NotSent
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import addressing
from agent_mail_adapter.mail.addressing import MAX_RECIPIENTS
from agent_mail_adapter.mail.delivery import send_once
from agent_mail_adapter.mail.finding import Send
from agent_mail_adapter.mail.lookup import message_in
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import (
    MAX_BODY_BYTES,
    Address,
    AgentRequest,
    Body,
    Flag,
    Id,
    Label,
    Option,
    Subject,
    Thread,
    lowered,
)
from agent_mail_adapter.state.journal import digest

MAX_SUBJECT = 200


def _distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({name.lower(): name for name in names}.values())


Importance = Annotated[Literal["low", "normal", "high", "urgent"], BeforeValidator(lowered)]
Names = Annotated[
    tuple[Address, ...], Field(max_length=MAX_RECIPIENTS), AfterValidator(_distinct_names)
]


class _Letter(Value):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="Such as the issue id.")
    to_all: Flag = Field(False, description="To all other agents.")
    to: Annotated[Names, Option(metavar="NAME")] = Field(
        (), validate_default=True, description="NAME, or NAME@/abs/project."
    )
    cc: Annotated[Names, Option(metavar="NAME")] = Field(
        (), description="They owe acknowledgements too."
    )
    body: Annotated[Body, Option(from_file="--body-file")] = Field(description="Markdown text.")
    ack_required: Flag = Field(False, description="Ask each to acknowledge.")
    importance: Importance = Field("normal", description="High counts as urgent.")
    key: Annotated[Label | None, Option(metavar="K")] = Field(
        None, description="A repeat with it sends nothing."
    )

    @field_validator("to")
    @classmethod
    def _named_or_all(cls, to: tuple[str, ...], others: ValidationInfo) -> tuple[str, ...]:
        if bool(to) == others.data.get("to_all"):
            raise ValueError("cannot be given in a send to all" if to else "is required")
        return to

    @model_validator(mode="after")
    def _each_recipient_once(self) -> Self:
        names = (*self.to, *self.cc)
        if len(_distinct_names(names)) < len(names):
            raise ValueError("a name may be in to or in cc, not in both")
        if len(names) > MAX_RECIPIENTS:
            raise ValueError(f"to and cc may have at most {MAX_RECIPIENTS} names together")
        return self

    @model_validator(mode="after")
    def _room_for_the_mark(self) -> Self:
        mark = self.key and contents.mark_of("", self.thread, self.key)
        if (excess := len(contents.as_stored(self.body, mark).encode()) - MAX_BODY_BYTES) > 0:
            raise ValueError(f"body is {excess} bytes over 1 MiB, counting its key mark")
        return self

    def draft(self, subject: str) -> Draft:
        terms = (self.importance, self.ack_required)
        return Draft(self.thread, self.to, self.cc, subject, self.body, *terms)


class SendTerms(_Letter):
    subject: Annotated[Subject, Option(metavar="S")] = Field(description="One line.")


class SendRequest(SendTerms, AgentRequest):
    pass


class ReplyRequest(_Letter, AgentRequest):
    message: Annotated[Id, Option(metavar="N")] = Field(description="The message to answer.")


def send(visit: Visit, request: SendRequest) -> Verdict:
    return send_letter(visit, request, request.subject)


def send_letter(visit: Visit, letter: _Letter, subject: str) -> Verdict:
    with _minding_earlier_tries(visit, letter), visit.writes.turn():
        draft = letter.draft(subject)
        if letter.to_all:
            draft = addressing.to_everyone(visit, draft, letter.key)
        return send_once(visit, draft, letter.key)


def reply(visit: Visit, request: ReplyRequest) -> Verdict:
    """Goes through `send`: the server's own reply tool reads image paths from its disk."""
    with _minding_earlier_tries(visit, request):
        visit.roster()  # This proves the mailbox.
        subject = message_in(visit, request.thread, request.message).subject
    subject = subject if subject.lower().startswith("re:") else f"Re: {subject}"
    return send_letter(visit, request, subject[:MAX_SUBJECT])


@contextmanager
def _minding_earlier_tries(visit: Visit, letter: _Letter) -> Iterator[None]:
    """`unavailable` says that nothing happened, which is not known of a send that went before."""
    try:
        yield
    except NotSent as failure:
        if failure.outcome is Outcome.UNAVAILABLE:
            for attempt in visit.writes.attempts(Send, visit.call.agent):
                same_text = attempt.intent.content["text"] == digest(letter.body)
                if attempt.write.thread == letter.thread and same_text:
                    visit.call.observed.append(failure.summary)
                    raise visit.writes.still_unknown(attempt) from None
        raise
