"""The operations that work on real email at the hosted service."""

from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.hosted_email.reading import (
    InboxesRequest,
    ListRequest,
    ReadRequest,
    ThreadRequest,
    inboxes,
    list_messages,
    read,
    thread,
)
from agent_mail_adapter.hosted_email.writing import (
    AbandonRequest,
    LetterRequest,
    ReplyRequest,
    abandon,
    draft,
    reply,
    send,
)

OPERATIONS = (
    Operation(
        "email inboxes",
        InboxesRequest,
        inboxes,
        "List your inboxes at the hosted agentmail.to service.",
        "ama email inboxes",
        effect="read",
        tool="email",
    ),
    Operation(
        "email list",
        ListRequest,
        list_messages,
        "List an inbox's real email, newest first, with previews.",
        "ama email list --inbox shop@agentmail.to --label unread",
        effect="read",
        tool="email",
    ),
    Operation(
        "email read",
        ReadRequest,
        read,
        "Read one real email, without marking it read.",
        "ama email read --inbox shop@agentmail.to --message '<a1@example.com>'",
        effect="read",
        tool="email",
    ),
    Operation(
        "email thread",
        ThreadRequest,
        thread,
        "Read a thread of real email.",
        "ama email thread --inbox shop@agentmail.to --thread thd_1",
        effect="read",
        tool="email",
    ),
    Operation(
        "email draft",
        LetterRequest,
        draft,
        "Save a draft of a real email, once. Nothing is sent.",
        "ama email draft --inbox shop@agentmail.to --to orders@example.com "
        "--subject 'Order 42' --body 'It ships today.'",
        tool="email",
    ),
    Operation(
        "email send",
        LetterRequest,
        send,
        "Send a real email, once. It cannot be taken back.",
        "ama email send --inbox shop@agentmail.to --to orders@example.com --subject 'Order 42' "
        "--body 'It ships today.' --key order-42",
        tool="email",
    ),
    Operation(
        "email reply",
        ReplyRequest,
        reply,
        "Answer a real email on its thread, once, to the addresses that you name.",
        "ama email reply --inbox shop@agentmail.to --message '<a1@example.com>' "
        "--to orders@example.com --body Thanks",
        tool="email",
    ),
    Operation(
        "email abandon",
        AbandonRequest,
        abandon,
        "Give up on an email or draft whose fate is unknown, so that it may be made again.",
        "ama email abandon --inbox shop@agentmail.to --key order-42",
        tool="email",
    ),
)
