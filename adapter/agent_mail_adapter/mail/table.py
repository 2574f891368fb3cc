"""This subject's rows of the table of operations."""

from agent_mail_adapter.engine.operation import Operation

ROWS = (
    Operation(
        "send",
        "mail.send:SendRequest:send",
        "write",
        "Send one message on a thread, once.",
        "ama send --thread bd-42 --to GreenCastle --subject '[bd-42] Starting' "
        "--body 'Taking auth.' --ack-required --key bd-42-start",
    ),
    Operation(
        "reply",
        "mail.send:ReplyRequest:reply",
        "write",
        "Answer a message on its thread, once. That is no acknowledgement.",
        "ama reply --thread bd-42 --message 1 --to GreenCastle --body 'Done with auth.'",
    ),
    Operation(
        "post",
        "mail.post:PostRequest:post",
        "write",
        "Write to the team as a person, under no agent's name.",
        "ama post --by operator --thread release --to-all --subject Freeze --body 'No merges.'",
    ),
    Operation(
        "threads",
        "mail.threads:ThreadsRequest:threads",
        "read",
        "List the project's threads, the most recently active first.",
        "ama threads",
    ),
    Operation(
        "thread",
        "mail.reading:ThreadRequest:thread",
        "read",
        "Read a thread.",
        "ama thread bd-42",
    ),
    Operation(
        "inbox",
        "mail.reading:InboxRequest:inbox",
        "write",
        "Read your mail.",
        "ama inbox --thread bd-42",
    ),
    Operation(
        "search",
        "mail.reading:SearchRequest:search",
        "read",
        "Search subjects and bodies, with plain terms or FTS5 syntax.",
        "ama search bd-42",
    ),
    Operation(
        "ack",
        "mail.acks:AckRequest:ack",
        "write",
        "Acknowledge a message that was sent to you.",
        "ama ack --agent GreenCastle --thread bd-42 --message 1",
    ),
    Operation(
        "gate",
        "mail.gate:GateRequest:gate",
        "read",
        "Prove that a thread's messages were acknowledged by their recipients.",
        "ama gate --thread bd-42",
    ),
    Operation(
        "wait ack",
        "mail.waits:WaitAckRequest:wait_ack",
        "read",
        "Wait, for a bounded time, until a thread's messages are acknowledged.",
        "ama wait ack --thread bd-42 --for 5m",
    ),
    Operation(
        "wait mail",
        "mail.waits:WaitMailRequest:wait_mail",
        "write",
        "Wait, for a bounded time, until you have matching mail.",
        "ama wait mail --thread bd-42 --after 1 --for 5m",
    ),
    Operation(
        "contact request",
        "mail.contacts:ContactRequest:request",
        "write",
        "Ask an agent, in this project or another, for leave to write to it.",
        "ama contact request --to RedStone@/srv/billing --reason 'API change' --ttl 7d",
    ),
    Operation(
        "contact respond",
        "mail.contacts:RespondRequest:respond",
        "write",
        "Accept or deny an agent's contact request.",
        "ama contact respond --from RedStone@/srv/billing --accept --ttl 30d",
    ),
    Operation(
        "contact list",
        "mail.contacts:ListRequest:list_",
        "read",
        "List whom you asked for contact, and their answers.",
        "ama contact list",
    ),
    Operation(
        "contact policy",
        "mail.contacts:PolicyRequest:policy",
        "write",
        "Choose who may write to you: open, auto, contacts_only or block_all.",
        "ama contact policy contacts_only",
    ),
)
