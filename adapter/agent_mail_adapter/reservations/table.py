"""This subject's rows of the table of operations."""

from agent_mail_adapter.engine.operation import Operation

ROWS = (
    Operation(
        "reserve",
        "reservations.reserve:ReserveRequest:reserve",
        "write",
        "Reserve paths, unless another agent's reservation overlaps them.",
        "ama reserve 'src/auth/**' --ttl 1h --exclusive --reason bd-42",
    ),
    Operation(
        "check",
        "reservations.check:CheckRequest:check",
        "read",
        "Check that you hold these paths, or that nobody else does.",
        "ama check src/auth/login.py",
    ),
    Operation(
        "reservations",
        "reservations.by_id:ReservationsRequest:reservations",
        "read",
        "List the project's live reservations.",
        "ama reservations",
    ),
    Operation(
        "renew",
        "reservations.by_id:RenewRequest:renew",
        "write",
        "Extend your reservations, by id.",
        "ama renew --id 1 --extend 30m",
    ),
    Operation(
        "release",
        "reservations.by_id:ReleaseRequest:release",
        "write",
        "Release your reservations, by id, path or reason.",
        "ama release --id 1",
    ),
    Operation(
        "force-release",
        "reservations.by_id:ForceReleaseRequest:force_release",
        "write",
        "Release the reservation of an agent that the server counts as idle.",
        "ama force-release --id 2 --holder GreenCastle --note 'Silent for an hour'",
    ),
    Operation(
        "wait free",
        "reservations.waits:WaitFreeRequest:wait_free",
        "read",
        "Wait, for a bounded time, until no other agent holds these paths. It takes nothing.",
        "ama wait free 'src/auth/**' --for 5m",
    ),
)
