"""This subject's rows of the table of operations."""

from agent_mail_adapter.engine.operation import Operation

ROWS = (
    Operation(
        "coordinate",
        "overview.coordinate:CoordinateRequest:coordinate",
        "write",
        "Run the whole flow from one JSON request, stopping at the first step that is not ok.",
        "ama coordinate --file request.json",
    ),
    Operation(
        "status",
        "overview.status:StatusRequest:status",
        "read",
        "Show what an agent needs after a restart, or the whole project without --agent.",
        "ama status",
    ),
    Operation(
        "doctor",
        "overview.doctor:DoctorRequest:doctor",
        "read",
        "Check the binding, endpoint, token, root, owner and ledgers, and say what to do.",
        "ama doctor",
    ),
    Operation(
        "abandon",
        "overview.abandon:AbandonRequest:abandon",
        "write",
        "Give up on a write whose fate is unknown, so that it may be made again.",
        "ama abandon --key bd-42-start",
    ),
    Operation(
        "retire",
        "overview.retire:RetireRequest:retire",
        "write",
        "Leave the team, until you register again. It releases nothing.",
        "ama retire",
    ),
    Operation(
        "pickup",
        "overview.pickup:PickupRequest:pickup",
        "read",
        "Read a thread with its summary, participants, pending acknowledgements and reservations.",
        "ama pickup bd-42",
    ),
)
