"""This package's rows of the operation table."""

from agent_mail_adapter.engine.operation import Operation

_INBOX = "--inbox shop@agentmail.to"
_LETTER = "--to orders@example.com --subject 'Order 42' --body 'It ships today.'"

ROWS: tuple[Operation, ...] = (
    Operation(
        "email inboxes",
        "hosted_email.reading:InboxesRequest:inboxes",
        "read",
        "List your inboxes at the hosted agentmail.to service.",
        "ama email inboxes",
    ),
    Operation(
        "email list",
        "hosted_email.reading:ListRequest:list_messages",
        "read",
        "List an inbox's real email, newest first, with previews.",
        f"ama email list {_INBOX} --label unread",
    ),
    Operation(
        "email read",
        "hosted_email.reading:ReadRequest:read",
        "read",
        "Read one real email, without marking it read.",
        f"ama email read {_INBOX} --message '<a1@example.com>'",
    ),
    Operation(
        "email thread",
        "hosted_email.reading:ThreadRequest:thread",
        "read",
        "Read a thread of real email.",
        f"ama email thread {_INBOX} --thread thd_1",
    ),
    Operation(
        "email draft",
        "hosted_email.writing:LetterRequest:draft",
        "write",
        "Save a draft of a real email, once. Nothing is sent.",
        f"ama email draft {_INBOX} {_LETTER}",
    ),
    Operation(
        "email send",
        "hosted_email.writing:LetterRequest:send",
        "write",
        "Send a real email, once. It cannot be taken back.",
        f"ama email send {_INBOX} {_LETTER} --key order-42",
    ),
    Operation(
        "email reply",
        "hosted_email.writing:ReplyRequest:reply",
        "write",
        "Answer a real email on its thread, once, to the addresses that you name.",
        f"ama email reply {_INBOX} --message '<a1@example.com>' --to orders@example.com "
        "--body Thanks",
    ),
    Operation(
        "email abandon",
        "hosted_email.writing:AbandonRequest:abandon",
        "write",
        "Give up on an email or draft whose fate is unknown, so that it may be made again.",
        f"ama email abandon {_INBOX} --key order-42",
    ),
)
