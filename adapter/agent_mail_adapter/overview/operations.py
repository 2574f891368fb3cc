"""The operations that span several subjects, apart from `coordinate`."""

from agent_mail_adapter.engine.operation import OnSite, OnVisit, Operation
from agent_mail_adapter.overview.abandon import AbandonRequest, abandon
from agent_mail_adapter.overview.doctor import DoctorRequest, doctor
from agent_mail_adapter.overview.pickup import PickupRequest, pickup
from agent_mail_adapter.overview.retire import RetireRequest, retire
from agent_mail_adapter.overview.status import StatusRequest, status

STATUS = Operation(
    "status",
    StatusRequest,
    OnSite(status),
    "Show what an agent needs after a restart, or the whole project without --agent.",
    "ama status",
    effect="read",
    tool="default",
    is_watchable=True,
)

OPERATIONS = (
    STATUS,
    Operation(
        "doctor",
        DoctorRequest,
        doctor,
        "Check the binding, endpoint, token, root, owner and ledgers, and say what to do.",
        "ama doctor",
        effect="read",
    ),
    Operation(
        "abandon",
        AbandonRequest,
        OnSite(abandon),
        "Give up on a write whose fate is unknown, so that it may be made again.",
        "ama abandon --key bd-42-start",
        is_repeatable=True,
        tool="default",
    ),
    Operation(
        "retire",
        RetireRequest,
        OnVisit(retire),
        "Leave the team, until you register again. It releases nothing.",
        "ama retire",
    ),
    Operation(
        "pickup",
        PickupRequest,
        OnVisit(pickup),
        "Read a thread with its summary, participants, pending acknowledgements and reservations.",
        "ama pickup bd-42",
        effect="read",
    ),
)
