"""This subject's rows of the table of operations."""

from agent_mail_adapter.engine.operation import Operation

ROWS = (
    Operation(
        "audit list",
        "audit.commands:AuditListRequest:audit_list",
        "read",
        "List journal entries, by agent, thread, path, time or outcome.",
        "ama audit list --path src/auth/login.py --since 2h",
    ),
    Operation(
        "audit verify",
        "audit.commands:AuditVerifyRequest:audit_verify",
        "read",
        "Check the journal's hash chain and the schema of every receipt.",
        "ama audit verify",
    ),
)
