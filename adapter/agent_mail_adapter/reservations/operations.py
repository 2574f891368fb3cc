"""The operations that reserve, check and release paths."""

from agent_mail_adapter.engine.operation import OnSite, OnVisit, Operation
from agent_mail_adapter.reservations.by_id import (
    ForceReleaseRequest,
    ReleaseRequest,
    RenewRequest,
    ReservationsRequest,
    force_release,
    release,
    renew,
    reservations,
)
from agent_mail_adapter.reservations.check import CheckRequest, check
from agent_mail_adapter.reservations.reserve import ReserveRequest, reserve
from agent_mail_adapter.reservations.takeover import RegisterRequest, register
from agent_mail_adapter.reservations.waits import WaitFreeRequest, wait_free

REGISTER = Operation(
    "register",
    RegisterRequest,
    OnVisit(register),
    "Register an agent under exactly this name, or a generated one.",
    "ama register --agent BlueLake --program claude-code --model opus",
    effect="add",
    agent="needed",
    tool="default",
)
RESERVE = Operation(
    "reserve",
    ReserveRequest,
    OnVisit(reserve),
    "Reserve paths, unless another agent's reservation overlaps them.",
    "ama reserve 'src/auth/**' --ttl 1h --exclusive --reason bd-42",
    effect="add",
    is_repeatable=True,
    tool="default",
)
RELEASE = Operation(
    "release",
    ReleaseRequest,
    OnVisit(release),
    "Release your reservations, by id, path or reason.",
    "ama release --id 1",
    is_repeatable=True,
    tool="default",
)

OPERATIONS = (
    REGISTER,
    RESERVE,
    Operation(
        "check",
        CheckRequest,
        OnVisit(check),
        "Check that you hold these paths, or that nobody else does.",
        "ama check src/auth/login.py",
        effect="read",
        agent="needed",
        tool="default",
    ),
    Operation(
        "reservations",
        ReservationsRequest,
        OnVisit(reservations),
        "List the project's live reservations.",
        "ama reservations",
        effect="read",
        agent="incidental",
        tool="default",
    ),
    Operation(
        "renew",
        RenewRequest,
        OnVisit(renew),
        "Extend your reservations, by id.",
        "ama renew --id 1 --extend 30m",
        effect="add",
        tool="default",
    ),
    RELEASE,
    Operation(
        "force-release",
        ForceReleaseRequest,
        OnVisit(force_release),
        "Release the reservation of an agent that the server counts as idle.",
        "ama force-release --id 2 --holder GreenCastle --note 'Silent for an hour'",
        is_repeatable=True,
    ),
    Operation(
        "wait free",
        WaitFreeRequest,
        OnSite(wait_free),
        "Wait, for a bounded time, until no other agent holds these paths. It takes nothing.",
        "ama wait free 'src/auth/**' --for 5m",
        effect="read",
        tool="default",
    ),
)
