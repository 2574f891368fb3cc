"""The requests and operations that send, read and acknowledge mail."""

import unicodedata
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agent_mail_adapter.backends import contents
from agent_mail_adapter.backends.protocol import Draft
from agent_mail_adapter.engine.operation import Operation, WithRepository, WithServer
from agent_mail_adapter.mail import acks, contacts, delivery, gate, reading, threads
from agent_mail_adapter.mail.addressing import MAX_RECIPIENTS
from agent_mail_adapter.models.clock import DAY
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.models.receipt import Plain, Value
from agent_mail_adapter.models.request import (
    MAX_BODY_BYTES,
    Address,
    AgentRequest,
    Body,
    FieldsDisagree,
    Flag,
    Id,
    Label,
    Limit,
    Option,
    Reason,
    Request,
    Subject,
    Thread,
    WaitRequest,
    lowered,
    one_line,
    seconds,
)


def _distinct_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({name_key(name): name for name in names}.values())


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
            cause = "cannot be given in" if to else "is required, except in"
            raise ValueError(f"{cause} a send to all (--to-all)")
        return to

    @model_validator(mode="after")
    def _each_recipient_once(self) -> Self:
        names = (*self.to, *self.cc)
        if len(_distinct_names(names)) < len(names):
            raise FieldsDisagree("a name may be in $to or in $cc, not in both")
        if len(names) > MAX_RECIPIENTS:
            raise FieldsDisagree(f"$to and $cc may have at most {MAX_RECIPIENTS} names together")
        return self

    @model_validator(mode="after")
    def _room_for_the_mark(self) -> Self:
        mark = self.key and contents.mark_of("", self.thread, self.key)
        if (excess := len(contents.as_stored(self.body, mark).encode()) - MAX_BODY_BYTES) > 0:
            raise FieldsDisagree(f"$body is {excess} bytes over 1 MiB, counting its key mark")
        return self

    def draft(self, subject: str = "") -> Draft:
        terms = (self.importance, self.ack_required)
        return Draft(self.thread, self.to, self.cc, subject, self.body, *terms)


class SendTerms(_Letter):
    subject: Annotated[Subject, Option(metavar="S")] = Field(description="One line.")


class SendRequest(SendTerms, AgentRequest):
    pass


class ReplyRequest(_Letter, AgentRequest):
    message: Annotated[Id, Option(metavar="N")] = Field(description="The message to answer.")


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


class PostRequest(SendTerms, Request):
    agent: None = Field(None, description="Not taken: a person posts under no agent's name.")
    by: Annotated[Label, AfterValidator(_tidy), Option(metavar="PERSON")] = Field(
        description="Your own name."
    )

    @model_validator(mode="after")
    def _room_for_the_name(self) -> Self:
        if (excess := len(delivery.signed(self.by, self.subject)) - delivery.MAX_SUBJECT) > 0:
            raise FieldsDisagree(
                f"$subject is {excess} characters too long, with your name before it"
            )
        return self


class ThreadRequest(Request):
    thread: Annotated[Thread, Option(metavar="T", positional=True)] = Field(
        description="The thread id."
    )


class InboxRequest(AgentRequest):
    thread: Annotated[Thread | None, Option(metavar="T")] = Field(
        None, description="Only this thread."
    )
    urgent: Flag = Field(False, description="Only high and urgent mail.")
    unread: Flag = Field(False, description="Only unread mail.")
    mark_read: Flag = Field(False, description="Mark what is shown as read.")
    after: Annotated[int | None, Option(metavar="N")] = Field(
        None, ge=0, description="Only higher ids, oldest first."
    )
    limit: Limit = Field(100, description="At most this many.")

    def wanted(self) -> reading.Wanted:
        return reading.Wanted(**self.model_dump(include=set(reading.Wanted._fields)))


class SearchRequest(Request):
    query: Annotated[Plain, AfterValidator(one_line), Option(metavar="QUERY", positional=True)] = (
        Field(min_length=1, max_length=1024, description="Plain terms, or FTS5 syntax.")
    )
    limit: Limit = Field(50, description="At most this many, best match first.")


class ThreadsRequest(Request):
    limit: Limit = Field(50, description="At most this many, the most recently active first.")


class AckRequest(AgentRequest):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="The message's thread.")
    message: Annotated[Id, Option(metavar="N")] = Field(description="The message's id.")


class Expectation(Value):
    message: Id
    recipient: Address


def _pair(value: Any) -> Any:
    if not isinstance(value, str | tuple):
        return value
    parts = value.split(":", 1) if isinstance(value, str) else value
    if len(parts) != 2:
        raise ValueError("must be a message id and a name, as in 3:GreenCastle")
    return {"message": parts[0], "recipient": parts[1]}


class GateTerms(Value):
    thread: Annotated[Thread, Option(metavar="T")] = Field(description="The thread id.")
    expect: Annotated[
        tuple[Annotated[Expectation, BeforeValidator(_pair, Expectation | str)], ...],
        Option(metavar="N:NAME"),
    ] = Field(
        (),
        max_length=1000,
        description="Only these message and recipient pairs; NAME may be NAME@/abs/project.",
    )


class GateRequest(GateTerms, Request):
    def pairs(self) -> list[gate.Expected]:
        return [gate.Expected(pair.message, pair.recipient) for pair in self.expect]


class WaitAckRequest(WaitRequest, GateRequest):
    pass


class WaitMailRequest(InboxRequest, WaitRequest):
    pass


def _policy_word(value: Any) -> Any:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


LinkSeconds = Annotated[
    int, Field(ge=60, le=365 * DAY), BeforeValidator(lambda value: round(seconds(value)))
]
Policy = Annotated[
    Literal["open", "auto", "contacts_only", "block_all"], BeforeValidator(_policy_word)
]


class ContactRequest(AgentRequest):
    to: Annotated[Address, Option(metavar="NAME[@PROJECT]")] = Field(
        description="Whom you want to write to."
    )
    reason: Reason = Field(description="Why. The other agent reads it.")
    ttl_seconds: Annotated[LinkSeconds, Option("--ttl", "D")] = Field(
        description="How long the request stands, such as 7d."
    )


class RespondRequest(AgentRequest):
    requester: Annotated[Address, Option("--from", "NAME[@PROJECT]")] = Field(
        description="Who asked."
    )
    accept: Annotated[Flag, Option(opposite="--deny")] = Field(description="Let it write to you.")
    ttl_seconds: Annotated[LinkSeconds | None, Option("--ttl", "D")] = Field(
        None, description="How long an approval lasts, such as 30d. Required to accept."
    )

    @model_validator(mode="after")
    def _only_approvals_expire(self) -> Self:
        if self.accept != (self.ttl_seconds is not None):
            raise ValueError("accepting needs a ttl, such as 30d, and denying takes none")
        return self


class ListRequest(AgentRequest):
    pass


class PolicyRequest(AgentRequest):
    policy: Annotated[Policy, Option(positional=True)] = Field(description="Who may write to you.")


SEND = Operation(
    "send",
    SendRequest,
    WithServer[SendRequest](
        lambda context, asked: delivery.send(context, asked.draft(asked.subject), asked.key)
    ),
    "Send one message on a thread, once.",
    "ama send --thread bd-42 --to GreenCastle --subject '[bd-42] Starting' "
    "--body 'Taking auth.' --ack-required --key bd-42-start",
    effect="add",
    tool="default",
)
THREAD = Operation(
    "thread",
    ThreadRequest,
    WithServer[ThreadRequest](lambda context, asked: reading.thread(context, asked.thread)),
    "Read a thread.",
    "ama thread bd-42",
    effect="read",
    agent="incidental",
    tool="default",
)
ACK = Operation(
    "ack",
    AckRequest,
    WithServer[AckRequest](lambda context, asked: acks.ack(context, asked.thread, asked.message)),
    "Acknowledge a message sent to you.",
    "ama ack --agent GreenCastle --thread bd-42 --message 1",
    effect="add",
    is_repeatable=True,
    tool="default",
)
GATE = Operation(
    "gate",
    GateRequest,
    WithServer[GateRequest](lambda context, asked: gate.gate(context, asked.thread, asked.pairs())),
    "Prove that a thread's messages were acknowledged.",
    "ama gate --thread bd-42",
    effect="read",
    agent="incidental",
    tool="default",
)

OPERATIONS = (
    SEND,
    Operation(
        "reply",
        ReplyRequest,
        WithServer[ReplyRequest](
            lambda context, asked: delivery.reply(context, asked.message, asked.draft(), asked.key)
        ),
        "Answer a message on its thread, once. That is no acknowledgement.",
        "ama reply --thread bd-42 --message 1 --to GreenCastle --body 'Done with auth.'",
        effect="add",
        tool="default",
    ),
    Operation(
        "post",
        PostRequest,
        WithServer[PostRequest](
            lambda context, asked: delivery.post(
                context, asked.by, asked.draft(asked.subject), asked.key
            )
        ),
        "Write to the team as a person, under no agent's name.",
        "ama post --by operator --thread release --to-all --subject Freeze --body 'No merges.'",
        agent="not_caller",
        tool="never",  # It is for people.
    ),
    Operation(
        "threads",
        ThreadsRequest,
        WithServer[ThreadsRequest](lambda context, asked: threads.threads(context, asked.limit)),
        "List the project's threads, the most recently active first.",
        "ama threads",
        effect="read",
    ),
    THREAD,
    Operation(
        "inbox",
        InboxRequest,
        WithServer[InboxRequest](lambda context, asked: reading.inbox(context, asked.wanted())),
        "Read your mail.",
        "ama inbox --thread bd-42",
        effect="add",
        tool="default",
    ),
    Operation(
        "search",
        SearchRequest,
        WithServer[SearchRequest](
            lambda context, asked: reading.search(context, asked.query, asked.limit)
        ),
        "Search subjects and bodies, with plain terms or FTS5 syntax.",
        "ama search bd-42",
        effect="read",
    ),
    ACK,
    GATE,
    Operation(
        "wait ack",
        WaitAckRequest,
        WithRepository[WaitAckRequest](
            lambda local, asked: gate.wait_ack(
                local, asked.for_seconds, asked.thread, asked.pairs()
            )
        ),
        "Wait, for a bounded time, until a thread's messages are acknowledged.",
        "ama wait ack --thread bd-42 --for 5m",
        effect="read",
    ),
    Operation(
        "wait mail",
        WaitMailRequest,
        WithRepository[WaitMailRequest](
            lambda local, asked: reading.wait_mail(local, asked.for_seconds, asked.wanted())
        ),
        "Wait, for a bounded time, until you have matching mail.",
        "ama wait mail --thread bd-42 --after 1 --for 5m",
        effect="add",
    ),
    Operation(
        "contact request",
        ContactRequest,
        WithServer[ContactRequest](
            lambda context, asked: contacts.request(
                context, asked.to, asked.reason, asked.ttl_seconds
            )
        ),
        "Ask an agent, in this project or another, for leave to write to it.",
        "ama contact request --to RedStone@/srv/billing --reason 'API change' --ttl 7d",
    ),
    Operation(
        "contact respond",
        RespondRequest,
        WithServer[RespondRequest](
            lambda context, asked: contacts.respond(
                context, asked.requester, asked.accept, asked.ttl_seconds
            )
        ),
        "Accept or deny an agent's contact request.",
        "ama contact respond --from RedStone@/srv/billing --accept --ttl 30d",
    ),
    Operation(
        "contact list",
        ListRequest,
        WithServer[ListRequest](lambda context, _: contacts.list_links(context)),
        "List whom you asked for contact, and their answers.",
        "ama contact list",
        effect="read",
    ),
    Operation(
        "contact policy",
        PolicyRequest,
        WithServer[PolicyRequest](
            lambda context, asked: contacts.set_policy(context, asked.policy)
        ),
        "Choose who may write to you: open, auto, contacts_only or block_all.",
        "ama contact policy contacts_only",
    ),
)
