"""The operations that reserve, check and release paths: their requests, and their receipts."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from agent_mail_adapter.backends.protocol import RETIRED
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.cancelling import is_cancelled
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.operation import Operation, WithRepository, WithServer
from agent_mail_adapter.engine.run import run_step
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.outcome import Verdict, invalid, ok
from agent_mail_adapter.models.receipt import Plain, Value
from agent_mail_adapter.models.request import (
    MAX_PATHS,
    AbsolutePath,
    AgentRequest,
    FieldsDisagree,
    Flag,
    Id,
    Ids,
    Label,
    Name,
    Option,
    Pattern,
    Patterns,
    Reason,
    Request,
    Seconds,
    TtlSeconds,
    WaitRequest,
    one_line,
)
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.project.registration import Registration
from agent_mail_adapter.reservations import agent_names, claim_rows, handover, notices
from agent_mail_adapter.reservations.check import Requirement, check_paths, staged_files
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.release import force_release, give_back, release
from agent_mail_adapter.reservations.renew import renew
from agent_mail_adapter.reservations.reserve import Terms, reserve, verdict_of
from agent_mail_adapter.reservations.waiting import reserve_in_turn, wait_free


def _not_the_mark(task: str) -> str:
    if task.startswith(RETIRED):
        raise ValueError(f"must not start with {RETIRED}, which `ama retire` puts there")
    return task


def _not_a_person(program: str) -> str:
    if program == gone_agents.PERSON:
        raise ValueError("is kept for people, who write with `ama post`")
    return program


Task = Annotated[
    Plain, Field(max_length=2048), AfterValidator(one_line), AfterValidator(_not_the_mark)
]
Program = Annotated[Label, AfterValidator(_not_a_person)]


def _from_here(path: object) -> object:
    return os.path.join(os.getcwd(), path) if path and isinstance(path, str | os.PathLike) else path


Folder = Annotated[AbsolutePath, BeforeValidator(_from_here)]


class ProfileTerms(Value):
    program: Annotated[Program, Option(metavar="P")] = Field(description="Such as claude-code.")
    model: Annotated[Label, Option(metavar="M")] = Field(description="Such as opus.")
    task: Task | None = Field(None, description="What it works on. Left out, the old one stays.")
    worktree: Annotated[Folder | None, Option(metavar="DIR")] = Field(
        None, description="Where it writes, for hooks without AGENT_NAME."
    )


class RegisterRequest(ProfileTerms, Request):
    generate_name: Flag = Field(False, description="Let the server pick one.")
    take_over: Flag = Field(False, description="Even if it is at work elsewhere.")

    @model_validator(mode="after")
    def _named_or_generated(self) -> Self:
        if (self.agent is not None) == self.generate_name:
            raise FieldsDisagree("give either $agent or $generate_name")
        return self


class ReserveTerms(Value):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    ttl_seconds: Annotated[TtlSeconds, Option("--ttl", "D")] = Field(
        description="How long to hold them: 60 s to 24 h."
    )
    exclusive: Annotated[Flag, Option(opposite="--shared")] = Field(
        description="Exclusive for writing; shared keeps only writers out."
    )
    reason: Reason = Field(description="Why, such as the issue id.")
    withdraw_if_beaten: Flag = Field(
        False, description="Release the reservations that this call made if it loses a race."
    )
    stop_if_behind: Flag = Field(
        False, description="Reserve nothing if your worktree lacks an earlier holder's work."
    )


class ReserveRequest(ReserveTerms, AgentRequest):
    wait_seconds: Annotated[Seconds | None, Option("--wait", "D")] = Field(
        None, description="Wait in turn for at most this long. Without it, nothing waits."
    )


class CheckRequest(Request):
    paths: Annotated[tuple[Pattern, ...], Option(metavar="PATH", positional=True)] = Field(
        (), max_length=MAX_PATHS, description="Git pathspecs, relative to the project."
    )
    require: Requirement | None = Field(
        None,
        description="held (the default): wholly inside your reservations. "
        "unclaimed (the default when staged): no other agent holds it exclusively.",
    )
    staged: Flag = Field(False, description="Check the files staged in git, in place of paths.")
    stop_if_behind: Flag = Field(
        False, description="Refuse if your worktree lacks an earlier holder's work."
    )

    @model_validator(mode="after")
    def _paths_or_staged(self) -> Self:
        if bool(self.paths) == self.staged:
            raise FieldsDisagree("give either $paths or $staged")
        return self


class ReservationsRequest(Request):
    pass


class Selection(Value):
    ids: Annotated[Ids, Option("--id", "N")] = Field(description="Ids of your reservations.")


class ReleaseTerms(Value):
    paths: Annotated[tuple[Pattern, ...], Option("--path", "PATTERN")] = Field(
        (), max_length=MAX_PATHS, description="All of yours within these."
    )
    reasons: Annotated[tuple[Reason, ...], Option("--reason", "TEXT")] = Field(
        (), max_length=MAX_PATHS, description="All of yours with these."
    )
    ids: Annotated[tuple[Id, ...], Option("--id", "N")] = Field(
        (), max_length=MAX_PATHS, validate_default=True, description="Ids of your reservations."
    )

    @field_validator("ids")
    @classmethod
    def _names_something(cls, ids: tuple[int, ...], others: ValidationInfo) -> tuple[int, ...]:
        if not ids and others.data.get("paths") == others.data.get("reasons") == ():
            raise ValueError("is required, unless you name the reservations by path or by reason")
        return ids


class ReleaseRequest(ReleaseTerms, AgentRequest):
    pass


class RenewRequest(Selection, AgentRequest):
    extend_seconds: Annotated[TtlSeconds, Option("--extend", "D")] = Field(
        description="Time to add to the present expiry: at least 60 s."
    )


class ForceReleaseRequest(AgentRequest):
    id: Annotated[Id, Option(metavar="N")] = Field(description="The reservation's id.")
    holder: Annotated[Name, Option(metavar="NAME")] = Field(description="Who you expect holds it.")
    note: Reason = Field(description="Why, for the holder and the journal.")


class WaitFreeRequest(WaitRequest):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    shared: Flag = Field(False, description="Wait only for exclusive reservations to end.")


def _register(context: ServerContext, request: RegisterRequest) -> Verdict:
    asked = Registration(
        request.agent, request.program, request.model, request.task, request.worktree
    )
    return agent_names.register(context, asked, take_over=request.take_over)


def _reserve(
    context: ServerContext,
    request: ReserveRequest,
    job: str | None = None,
    is_given_up: Callable[[], bool] = is_cancelled,
) -> Verdict:
    terms = Terms(
        context.paths.asked,
        request.ttl_seconds,
        request.exclusive,
        request.reason,
        request.withdraw_if_beaten,
        request.stop_if_behind,
        job,
    )
    if not request.wait_seconds:
        return verdict_of(context, terms, reserve(context, terms))

    def undo(ids: Sequence[int]) -> None:
        run_step(RELEASE, release_of(request, ids), home=context.call.home, deadline=None)

    return reserve_in_turn(context, terms, request.wait_seconds, is_given_up, undo)


def _check(context: ServerContext, request: CheckRequest) -> Verdict:
    require = request.require or ("unclaimed" if request.staged else "held")
    if require == "held" and request.agent is None:
        raise invalid("agent", "is required to check what it holds")
    paths = context.paths.of_files(staged_files(context)) if request.staged else context.paths.asked
    checked = check_paths(context, paths, require)
    verdict = checked.verdict(context)
    if request.stop_if_behind and checked.passes:
        handover.stop_if_behind(context, paths)
    elif not checked.clashes:
        return handover.add_to_verdict(context, handover.find(context, paths), verdict)
    return verdict


def _list(context: ServerContext, request: ReservationsRequest) -> Verdict:
    ledger = look(context, lambda ledger: ledger.rows)
    live, claims = ledger.reservations, claim_rows.everywhere(context, ledger)
    more = f" and {counted(len(claims), 'claim')}" if claims else ""
    return ok(
        f"The project has {counted(len(live), 'live reservation')}{more}.",
        reservations=receipt_parts.reservations(context, [*live, *claims]),
    )


def _renew(context: ServerContext, request: RenewRequest, *, is_for_job: bool = False) -> Verdict:
    return renew(context, request.ids, request.extend_seconds, is_for_job=is_for_job)


def _release(context: ServerContext, request: ReleaseRequest) -> Verdict:
    return release(context, request.ids, context.paths.asked, request.reasons)


def _force_release(context: ServerContext, request: ForceReleaseRequest) -> Verdict:
    return force_release(context, request.id, request.holder, request.note)


def _wait_free(local: LocalContext, request: WaitFreeRequest) -> Verdict:
    return wait_free(local, local.paths.asked, not request.shared, request.for_seconds)


REGISTER = Operation(
    "register",
    RegisterRequest,
    WithServer(_register),
    "Register under this name, or a generated one.",
    "ama register --agent BlueLake --program claude-code --model opus",
    effect="add",
    agent="needed",
    tool="default",
)
RESERVE = Operation(
    "reserve",
    ReserveRequest,
    WithServer(_reserve),
    "Reserve paths, unless another agent holds them.",
    "ama reserve 'src/auth/**' --ttl 1h --exclusive --reason bd-42",
    effect="add",
    is_repeatable=True,
    tool="default",
)
RELEASE = Operation(
    "release",
    ReleaseRequest,
    WithServer(_release),
    "Release your reservations, by id, path or reason.",
    "ama release --id 1",
    is_repeatable=True,
    tool="default",
)
RENEW = Operation(
    "renew",
    RenewRequest,
    WithServer(_renew),
    "Extend your reservations, by id.",
    "ama renew --id 1 --extend 30m",
    effect="add",
    tool="default",
)

OPERATIONS = (
    REGISTER,
    RESERVE,
    Operation(
        "check",
        CheckRequest,
        WithServer(_check),
        "Check that you hold these paths, or that nobody else does.",
        "ama check src/auth/login.py",
        effect="read",
        agent="needed",
        tool="default",
    ),
    Operation(
        "reservations",
        ReservationsRequest,
        WithServer(_list),
        "List reservations and claims.",
        "ama reservations",
        effect="read",
        agent="incidental",
        tool="default",
    ),
    RENEW,
    RELEASE,
    Operation(
        "force-release",
        ForceReleaseRequest,
        WithServer(_force_release),
        "Release the reservation of an agent that the server counts as idle.",
        "ama force-release --id 2 --holder GreenCastle --note 'Silent for an hour'",
        is_repeatable=True,
    ),
    Operation(
        "wait free",
        WaitFreeRequest,
        WithRepository(_wait_free),
        "Wait until no other agent holds these paths. It takes nothing.",
        "ama wait free 'src/auth/**' --for 5m",
        effect="read",
        tool="default",
    ),
)


# The steps of a job with temporary reservations. Each has a receipt of its own.
RENEW_FOR_JOB = RENEW._replace(handler=WithServer(partial(_renew, is_for_job=True)))


def reserving_for(
    job: str, is_given_up: Callable[[], bool] = is_cancelled
) -> Operation[ReserveRequest]:
    handler = partial(_reserve, job=job, is_given_up=is_given_up)
    return RESERVE._replace(handler=WithServer(handler, notices.tell_of_waiters))


def giving_back_for(job: str) -> Operation[ReleaseRequest]:
    def handler(context: ServerContext, request: ReleaseRequest) -> Verdict:
        return give_back(context, job, request.ids)

    return RELEASE._replace(handler=WithServer(handler))


def release_of(request: AgentRequest, ids: Iterable[int]) -> ReleaseRequest:
    """Make the request by which the same caller releases these ids."""
    caller = request.model_dump(include=set(AgentRequest.model_fields))
    return ReleaseRequest.model_construct(**caller, ids=tuple(dict.fromkeys(ids)))
