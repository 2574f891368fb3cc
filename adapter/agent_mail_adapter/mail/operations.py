"""The operations that send, read and acknowledge mail."""

from agent_mail_adapter.engine.operation import OnSite, OnVisit, Operation
from agent_mail_adapter.mail.acks import AckRequest, ack
from agent_mail_adapter.mail.contacts import (
    ContactRequest,
    ListRequest,
    PolicyRequest,
    RespondRequest,
    list_,
    policy,
    request,
    respond,
)
from agent_mail_adapter.mail.gate import GateRequest, gate
from agent_mail_adapter.mail.post import PostRequest, post
from agent_mail_adapter.mail.reading import (
    InboxRequest,
    SearchRequest,
    ThreadRequest,
    inbox,
    search,
    thread,
)
from agent_mail_adapter.mail.send import ReplyRequest, SendRequest, reply, send
from agent_mail_adapter.mail.threads import ThreadsRequest, threads
from agent_mail_adapter.mail.waits import WaitAckRequest, WaitMailRequest, wait_ack, wait_mail

SEND = Operation(
    "send",
    SendRequest,
    OnVisit(send),
    "Send one message on a thread, once.",
    "ama send --thread bd-42 --to GreenCastle --subject '[bd-42] Starting' "
    "--body 'Taking auth.' --ack-required --key bd-42-start",
    effect="add",
    tool="default",
)
THREAD = Operation(
    "thread",
    ThreadRequest,
    OnVisit(thread),
    "Read a thread.",
    "ama thread bd-42",
    effect="read",
    agent="incidental",
    tool="default",
)
ACK = Operation(
    "ack",
    AckRequest,
    OnVisit(ack),
    "Acknowledge a message that was sent to you.",
    "ama ack --agent GreenCastle --thread bd-42 --message 1",
    effect="add",
    is_repeatable=True,
    tool="default",
)
GATE = Operation(
    "gate",
    GateRequest,
    OnVisit(gate),
    "Prove that a thread's messages were acknowledged by their recipients.",
    "ama gate --thread bd-42",
    effect="read",
    agent="incidental",
    tool="default",
)

OPERATIONS = (
    SEND,
    Operation(
        "reply",
        ReplyRequest,
        OnVisit(reply),
        "Answer a message on its thread, once. That is no acknowledgement.",
        "ama reply --thread bd-42 --message 1 --to GreenCastle --body 'Done with auth.'",
        effect="add",
        tool="default",
    ),
    Operation(
        "post",
        PostRequest,
        OnVisit(post),
        "Write to the team as a person, under no agent's name.",
        "ama post --by operator --thread release --to-all --subject Freeze --body 'No merges.'",
        agent="not_caller",
        tool="never",  # It is for people.
    ),
    Operation(
        "threads",
        ThreadsRequest,
        OnVisit(threads),
        "List the project's threads, the most recently active first.",
        "ama threads",
        effect="read",
    ),
    THREAD,
    Operation(
        "inbox",
        InboxRequest,
        OnVisit(inbox),
        "Read your mail.",
        "ama inbox --thread bd-42",
        effect="add",
        tool="default",
    ),
    Operation(
        "search",
        SearchRequest,
        OnVisit(search),
        "Search subjects and bodies, with plain terms or FTS5 syntax.",
        "ama search bd-42",
        effect="read",
    ),
    ACK,
    GATE,
    Operation(
        "wait ack",
        WaitAckRequest,
        OnSite(wait_ack),
        "Wait, for a bounded time, until a thread's messages are acknowledged.",
        "ama wait ack --thread bd-42 --for 5m",
        effect="read",
    ),
    Operation(
        "wait mail",
        WaitMailRequest,
        OnSite(wait_mail),
        "Wait, for a bounded time, until you have matching mail.",
        "ama wait mail --thread bd-42 --after 1 --for 5m",
        effect="add",
    ),
    Operation(
        "contact request",
        ContactRequest,
        OnVisit(request),
        "Ask an agent, in this project or another, for leave to write to it.",
        "ama contact request --to RedStone@/srv/billing --reason 'API change' --ttl 7d",
    ),
    Operation(
        "contact respond",
        RespondRequest,
        OnVisit(respond),
        "Accept or deny an agent's contact request.",
        "ama contact respond --from RedStone@/srv/billing --accept --ttl 30d",
    ),
    Operation(
        "contact list",
        ListRequest,
        OnVisit(list_),
        "List whom you asked for contact, and their answers.",
        "ama contact list",
        effect="read",
    ),
    Operation(
        "contact policy",
        PolicyRequest,
        OnVisit(policy),
        "Choose who may write to you: open, auto, contacts_only or block_all.",
        "ama contact policy contacts_only",
    ),
)
