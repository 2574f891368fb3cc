"""The one table of operations. It feeds the command line, the MCP tools, schemas and reference.

A row names its module in place of importing it, so that a one-shot call loads one subject only.
"""

from agent_mail_adapter.hosted_email import table as hosted_email
from agent_mail_adapter.operations.across import table as across
from agent_mail_adapter.operations.row import Operation

__all__ = ["OPERATIONS", "Operation"]

_ROWS = (
    Operation(
        "bind",
        "operations.bind:BindRequest:bind",
        "write",
        "Freeze the storage root, endpoint and project key for a repository.",
        "ama bind --project /srv/shop --storage-root /srv/mail --url http://127.0.0.1:8765/mcp/",
    ),
    Operation(
        "register",
        "operations.identity:RegisterRequest:register",
        "write",
        "Register an agent under exactly this name, or a generated one.",
        "ama register --agent BlueLake --program claude-code --model opus",
    ),
    Operation(
        "agent-token",
        "operations.agent_tokens:AgentTokenRequest:agent_token",
        "write",
        "Hand over the token of an agent that another client registered.",
        "ama agent-token --agent GreenCastle --token-env GREEN_TOKEN",
    ),
    Operation(
        "reserve",
        "operations.reserve:ReserveRequest:reserve",
        "write",
        "Reserve paths, unless another agent's reservation overlaps them.",
        "ama reserve 'src/auth/**' --ttl 1h --exclusive --reason bd-42",
    ),
    Operation(
        "check",
        "operations.check:CheckRequest:check",
        "read",
        "Check that you hold these paths, or that nobody else does.",
        "ama check src/auth/login.py",
    ),
    Operation(
        "reservations",
        "operations.leases:ReservationsRequest:reservations",
        "read",
        "List the project's live reservations.",
        "ama reservations",
    ),
    Operation(
        "renew",
        "operations.leases:RenewRequest:renew",
        "write",
        "Extend your reservations, by id.",
        "ama renew --id 1 --extend 30m",
    ),
    Operation(
        "release",
        "operations.leases:ReleaseRequest:release",
        "write",
        "Release your reservations, by id.",
        "ama release --id 1",
    ),
    Operation(
        "force-release",
        "operations.leases:ForceReleaseRequest:force_release",
        "write",
        "Release the reservation of an agent that the server counts as idle.",
        "ama force-release --id 2 --holder GreenCastle --note 'Silent for an hour'",
    ),
    Operation(
        "send",
        "operations.send:SendRequest:send",
        "write",
        "Send one message on a thread, once.",
        "ama send --thread bd-42 --to GreenCastle --subject '[bd-42] Starting' "
        "--body 'Taking auth.' --ack-required --key bd-42-start",
    ),
    Operation(
        "reply",
        "operations.send:ReplyRequest:reply",
        "write",
        "Answer a message on its thread, once. A reply is not an acknowledgement.",
        "ama reply --thread bd-42 --message 1 --to GreenCastle --body 'Done with auth.'",
    ),
    Operation(
        "thread",
        "operations.reading:ThreadRequest:thread",
        "read",
        "Read a thread.",
        "ama thread bd-42",
    ),
    Operation(
        "inbox",
        "operations.reading:InboxRequest:inbox",
        "read",
        "Read your mail, without marking it read.",
        "ama inbox --thread bd-42",
    ),
    Operation(
        "search",
        "operations.search:SearchRequest:search",
        "read",
        "Search subjects and bodies, with plain terms or FTS5 syntax.",
        "ama search bd-42",
    ),
    Operation(
        "ack",
        "operations.acks:AckRequest:ack",
        "write",
        "Acknowledge a message that was sent to you.",
        "ama ack --agent GreenCastle --thread bd-42 --message 1",
    ),
    Operation(
        "gate",
        "operations.acks:GateRequest:gate",
        "read",
        "Prove that a thread's messages were acknowledged by their recipients.",
        "ama gate --thread bd-42",
    ),
    Operation(
        "wait ack",
        "operations.wait:WaitAckRequest:wait_ack",
        "read",
        "Wait, for a bounded time, until a thread's messages are acknowledged.",
        "ama wait ack --thread bd-42 --for 5m",
    ),
    Operation(
        "wait mail",
        "operations.wait:WaitMailRequest:wait_mail",
        "read",
        "Wait, for a bounded time, until you have matching mail.",
        "ama wait mail --thread bd-42 --after 1 --for 5m",
    ),
    Operation(
        "wait free",
        "operations.wait_free:WaitFreeRequest:wait_free",
        "read",
        "Wait, for a bounded time, until no other agent holds these paths. It takes nothing.",
        "ama wait free 'src/auth/**' --for 5m",
    ),
    Operation(
        "coordinate",
        "operations.coordinate:CoordinateRequest:coordinate",
        "write",
        "Run the whole flow from one JSON request, stopping at the first step that is not ok.",
        "ama coordinate --file request.json",
    ),
    Operation(
        "status",
        "operations.status:StatusRequest:status",
        "read",
        "Show what an agent needs after a restart, or the whole project without --agent.",
        "ama status",
    ),
    Operation(
        "doctor",
        "operations.doctor:DoctorRequest:doctor",
        "read",
        "Check the binding, endpoint, token, root, owner and ledgers, and say what to do.",
        "ama doctor",
    ),
    Operation(
        "audit list",
        "operations.audit:AuditListRequest:audit_list",
        "read",
        "List journal entries, by agent, thread, path, time or outcome.",
        "ama audit list --path src/auth/login.py --since 2h",
    ),
    Operation(
        "audit verify",
        "operations.audit:AuditVerifyRequest:audit_verify",
        "read",
        "Check the journal's hash chain and the schema of every receipt.",
        "ama audit verify",
    ),
    Operation(
        "abandon",
        "operations.recovery:AbandonRequest:abandon",
        "write",
        "Give up on a write whose fate is unknown, so that it may be made again.",
        "ama abandon --key bd-42-start",
    ),
)

OPERATIONS = {row.name: row for row in (*_ROWS, *across.ROWS, *hosted_email.ROWS)}
