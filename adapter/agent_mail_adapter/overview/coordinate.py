"""`ama coordinate`: runs several operations from one request, in order, under one deadline."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import BaseModel, Field, model_validator

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import local_context_of, repository_at
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.paths import normalised
from agent_mail_adapter.engine.run import run_step
from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.mail.operations import ACK, GATE, SEND, THREAD, GateTerms, SendTerms
from agent_mail_adapter.models.names import name_key, same_name
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.receipt import Receipt, Value
from agent_mail_adapter.models.request import (
    MAX_PATHS,
    FieldsDisagree,
    Ids,
    Label,
    Name,
    Request,
    Thread,
)
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.notices import tell
from agent_mail_adapter.reservations.operations import (
    REGISTER,
    RELEASE,
    RESERVE,
    ProfileTerms,
    ReleaseTerms,
    ReserveTerms,
)

_Request = TypeVar("_Request", bound=Request)

_CARRIED_UP = (
    "reservations",
    "conflicts",
    "more_conflicts",
    "released",
    "message",
    "pending",
    "owner",
    "unresolved",
    "behind",
    "behind_count",
    "absent",
    "reach",
)
"""The fields that the whole receipt takes from the last step that has them."""


class IdentityStep(ProfileTerms):
    agent: Name


class SendStep(SendTerms):
    key: Label = Field(description="Makes running the same request again safe.")


class ReadStep(Value):
    thread: Thread


class AckStep(Value):
    thread: Thread
    messages: Ids


class CoordinateRequest(Request):
    writers: Annotated[tuple[Name, ...], Field(max_length=1000)] = Field(
        description="Everyone who writes in the project, the caller included."
    )
    identity: IdentityStep | None = None
    reserve: ReserveTerms | None = None
    send: SendStep | None = None
    read: ReadStep | None = None
    ack: AckStep | None = None
    gate: GateTerms | None = None
    release: ReleaseTerms | None = None

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {
            name: {k: v for k, v in step.items() if v is not None}
            if isinstance(step, dict)
            else step
            for name, step in value.items()
        }

    @property
    def caller(self) -> str | None:
        return self.identity.agent if self.identity else self.agent

    @model_validator(mode="after")
    def _caller_is_a_writer(self) -> Self:
        writers = set(map(name_key, self.writers))
        if self.caller is None:
            raise FieldsDisagree("name the caller in identity.agent or $agent")
        if self.agent and not same_name(self.agent, self.caller):
            raise FieldsDisagree("$agent and identity.agent name different callers")
        if len(writers) < len(self.writers):
            raise ValueError("writers must be distinct names")
        if writers and name_key(self.caller) not in writers:
            raise ValueError(f"writers must include the caller, {self.caller}")
        if len(writers) > 1 and not any(isinstance(part, BaseModel) for _, part in self):
            raise ValueError("give at least one step")
        return self


def _steps(call: Call, whole: CoordinateRequest) -> Iterator[Receipt]:
    """Run the steps in their order, each when its receipt is asked for."""

    def run(operation: Operation[_Request], terms: Iterable[tuple[str, Any]]) -> Receipt:
        # The terms were validated as part of the whole request.
        fields: dict[str, Any] = {"project": whole.project, "agent": call.agent, **dict(terms)}
        request = cast(_Request, operation.request.model_construct(**fields))
        step = run_step(
            operation.followed_by(tell), request, home=call.home, deadline=call.deadline
        )
        call.wrote = call.wrote or (operation.writes and step.outcome is Outcome.OK)
        return step

    if whole.identity:
        yield run(REGISTER, whole.identity)
    if whole.reserve:
        yield run(RESERVE, whole.reserve)
    if whole.send:
        yield run(SEND, whole.send)
    if whole.read:
        yield run(THREAD, whole.read)
    if whole.ack:
        for message in whole.ack.messages:
            yield run(ACK, [("thread", whole.ack.thread), ("message", message)])
    if whole.gate:
        yield run(GATE, whole.gate)
    if whole.release:
        yield run(RELEASE, whole.release)


def coordinate(call: Call, request: CoordinateRequest) -> Verdict:
    """Run the steps until one is not `ok`, and say what the caller still holds."""
    call.agent = request.caller
    if request.reserve:  # A bad pattern is refused before any step writes.
        repository = repository_at(request.project)
        normalised(repository, request.reserve.paths, call.deadline, MAX_PATHS, "reserve.paths")
    if len(request.writers) < 2:
        summary = "A single writer needs no coordination, so nothing was done."
        return Verdict(Outcome.SKIPPED, "single_writer", summary)
    local = local_context_of(call, repository_at(request.project))

    steps: list[Receipt] = []
    for step in _steps(call, request):
        steps.append(step)
        if step.outcome is not Outcome.OK:
            break

    last = steps[-1]
    carried = {name: getattr(s, name) for s in steps for name in _CARRIED_UP if getattr(s, name)}
    if last.waiting:
        carried["waiting"] = last.waiting
    # A loss is told once, by whichever step comes first.
    if lost := [reservation for step in steps for reservation in step.lost]:
        carried["lost"] = lost
    if "left" in last.model_fields_set:
        carried["left"] = last.left
    else:
        try:
            context = enter(local)
            ledger = look(context, lambda ledger: ledger.of(call.agent))
            carried["left"] = receipt_parts.reservations(context, ledger.of(call.agent))
        except Verdict as failure:
            call.not_observed.append(f"What the caller has left. {failure.summary}")
    if last.outcome is Outcome.OK:
        done = listed(dict.fromkeys(step.operation for step in steps), 7)
        summary = f"Every step was ok: {done}."
        call.not_observed += (note for step in steps for note in step.not_observed)
        is_unsure = any(step.code == "behind_unknown" for step in steps)
        if lost:
            summary += " You no longer hold the reservations in lost; stop editing under them."
        if "behind" in carried:
            summary += " Your worktree lacks the work in behind."
        return Verdict(
            Outcome.OK, "behind_unknown" if is_unsure else None, summary, steps=steps, **carried
        )
    call.not_observed += last.not_observed
    summary = f"Stopped at {last.operation}: {last.summary}"
    return Verdict(last.outcome, last.code, summary, steps=steps, **carried)


COORDINATE = Operation(
    "coordinate",
    CoordinateRequest,
    coordinate,
    "Run the whole flow from one JSON request, stopping at the first step that is not ok.",
    "ama coordinate --file request.json",
    is_given_as_file=True,
)
