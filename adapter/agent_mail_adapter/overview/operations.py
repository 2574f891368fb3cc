"""The requests and declarations of `status`, `abandon`, `retire` and `pickup`."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_mail_adapter.engine.operation import Operation, WithRepository, WithServer
from agent_mail_adapter.models.request import (
    AgentRequest,
    FieldsDisagree,
    Flag,
    Id,
    Label,
    Option,
    Request,
    Thread,
)
from agent_mail_adapter.overview.handover import pickup, retire_agent
from agent_mail_adapter.overview.status import status
from agent_mail_adapter.overview.unknown_writes import abandon


class StatusRequest(Request):
    full: Flag = Field(
        False, description="Also list released reservations, and more lost ones and urgent mail."
    )


class AbandonRequest(Request):
    write: Annotated[Id | None, Option(metavar="N")] = Field(
        None, description="The write's id, from `unresolved`."
    )
    key: Annotated[Label | None, Option(metavar="K")] = Field(None, description="The send's key.")

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.write is None) == (self.key is None):
            raise FieldsDisagree("give either $write or $key")
        if self.key and not self.agent:
            raise FieldsDisagree("a key belongs to its sender, so give $agent too")
        return self


class RetireRequest(AgentRequest):
    pass


class PickupRequest(Request):
    thread: Annotated[Thread, Option(metavar="T", positional=True)] = Field(
        description="The thread id."
    )


STATUS = Operation(
    "status",
    StatusRequest,
    WithRepository[StatusRequest](lambda local, asked: status(local, is_full=asked.full)),
    "Show what an agent needs after a restart, or the whole project without --agent.",
    "ama status",
    effect="read",
    tool="default",
    is_watchable=True,
)

OPERATIONS = (
    STATUS,
    Operation(
        "abandon",
        AbandonRequest,
        WithRepository[AbandonRequest](lambda local, asked: abandon(local, asked.write, asked.key)),
        "Give up on a write of unknown fate, to allow a repeat.",
        "ama abandon --key bd-42-start",
        is_repeatable=True,
        tool="default",
    ),
    Operation(
        "retire",
        RetireRequest,
        WithServer[RetireRequest](lambda context, _: retire_agent(context, context.me().name)),
        "Leave the team, until you register again. It releases nothing.",
        "ama retire",
    ),
    Operation(
        "pickup",
        PickupRequest,
        WithServer[PickupRequest](lambda context, asked: pickup(context, asked.thread)),
        "Read a thread with its summary, participants, pending acknowledgements and reservations.",
        "ama pickup bd-42",
        effect="read",
    ),
)
