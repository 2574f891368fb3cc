"""The operations on real email at the hosted service. Reading leaves unread mail unread."""

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.hosted_email.outbox import Outbox
from agent_mail_adapter.hosted_email.requests import (
    AbandonRequest,
    InboxesRequest,
    Letter,
    LetterRequest,
    ListRequest,
    ReadRequest,
    ReplyRequest,
    ThreadRequest,
)
from agent_mail_adapter.hosted_email.results import EmailResult
from agent_mail_adapter.hosted_email.service import open_service
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.wording import counted


def inboxes(call: Call, request: InboxesRequest) -> Verdict:
    page = open_service(call).inboxes(**request.query())
    found = f"{len(page.items)} {'inbox' if len(page.items) == 1 else 'inboxes'}"
    return _page(call, found, EmailResult(inboxes=page.items, next_page=page.next_page_token))


def list_messages(call: Call, request: ListRequest) -> Verdict:
    page = open_service(call).messages(request.inbox, labels=request.labels, **request.query())
    result = EmailResult(inbox=request.inbox, messages=page.items, next_page=page.next_page_token)
    return _page(call, f"{counted(len(page.items), 'email')} in {request.inbox}", result)


def read(call: Call, request: ReadRequest) -> Verdict:
    message = open_service(call).message(request.inbox, request.message)
    if message.id.strip("<>") != request.message.strip("<>"):
        raise degraded("bad_reply", "The email service answered with another email; try again.")
    result = EmailResult(inbox=request.inbox, message=message)
    return ok(f"Read email {request.message}.", email=result.content())


def thread(call: Call, request: ThreadRequest) -> Verdict:
    page = open_service(call).thread(request.inbox, request.thread, **request.query())
    if any(message.thread != request.thread for message in page.items):
        raise degraded("bad_reply", "The email service answered with another thread; try again.")
    result = EmailResult(inbox=request.inbox, messages=page.items, next_page=page.next_page_token)
    return _page(call, f"{counted(len(page.items), 'email')} on thread {request.thread}", result)


def _page(call: Call, found: str, result: EmailResult) -> Verdict:
    if result.next_page:
        summary = f"Showing {found}; give next_page as {call.named('page')} for more."
        return ok(summary, code="more_pages", email=result.content())
    return ok(f"Found {found}.", email=result.content())


def write(call: Call, letter: Letter) -> Verdict:
    return Outbox(call, letter).write_once(letter)


def abandon(call: Call, request: AbandonRequest) -> Verdict:
    return Outbox(call, request).abandon(request.write, request.key)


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
        write,
        "Save a draft of a real email, once. Nothing is sent.",
        "ama email draft --inbox shop@agentmail.to --to orders@example.com "
        "--subject 'Order 42' --body 'It ships today.'",
        tool="email",
    ),
    Operation(
        "email send",
        LetterRequest,
        write,
        "Send a real email, once. It cannot be taken back.",
        "ama email send --inbox shop@agentmail.to --to orders@example.com --subject 'Order 42' "
        "--body 'It ships today.' --key order-42",
        tool="email",
    ),
    Operation(
        "email reply",
        ReplyRequest,
        write,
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
