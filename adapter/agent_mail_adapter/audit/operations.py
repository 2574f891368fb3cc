"""The operations that read the journal back."""

from agent_mail_adapter.audit.commands import (
    AuditListRequest,
    AuditVerifyRequest,
    audit_list,
    audit_verify,
)
from agent_mail_adapter.engine.operation import Operation

OPERATIONS = (
    Operation(
        "audit list",
        AuditListRequest,
        audit_list,
        "List journal entries, by agent, thread, path, time or outcome.",
        "ama audit list --path src/auth/login.py --since 2h",
        effect="read",
        agent="not_caller",
        reads_journal=True,
    ),
    Operation(
        "audit verify",
        AuditVerifyRequest,
        audit_verify,
        "Check the journal's hash chain and the schema of every receipt.",
        "ama audit verify",
        effect="read",
        reads_journal=True,
    ),
)
