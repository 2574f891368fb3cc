"""Reading hosted email. Nothing here changes a label, so unread mail stays unread."""

from typing import Annotated, Any

from pydantic import Field

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.hosted_email.results import EmailResult, InboxRequest, Line, ServiceId
from agent_mail_adapter.hosted_email.service import open_service
from agent_mail_adapter.models.outcome import Verdict, degraded, ok
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import Option, Request
from agent_mail_adapter.models.wording import counted


class _Paged(Value):
    limit: Annotated[int, Option(metavar="N")] = Field(
        20, ge=1, le=100, description="At most this many; 20 by default."
    )
    page: Annotated[Line | None, Option(metavar="TOKEN")] = Field(
        None, description="The `next_page` of an earlier call."
    )

    def query(self) -> dict[str, Any]:
        return {"limit": self.limit, "page_token": self.page}


class InboxesRequest(_Paged, Request):
    pass


class ListRequest(_Paged, InboxRequest):
    labels: Annotated[tuple[Line, ...], Option("--label", "L")] = Field(
        (), max_length=20, description="Only email with these labels, such as unread or sent."
    )


class ReadRequest(InboxRequest):
    message: Annotated[ServiceId, Option(metavar="ID")] = Field(
        description="The email's id, with its angle brackets."
    )


class ThreadRequest(_Paged, InboxRequest):
    thread: Annotated[ServiceId, Option(metavar="ID")] = Field(description="An email's `thread`.")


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
        raise degraded("bad_reply", "The email service answered with another email.")
    result = EmailResult(inbox=request.inbox, message=message)
    return ok(f"Read email {request.message}.", email=result.content())


def thread(call: Call, request: ThreadRequest) -> Verdict:
    page = open_service(call).thread(request.inbox, request.thread, **request.query())
    if any(message.thread != request.thread for message in page.items):
        raise degraded("bad_reply", "The email service answered with another thread.")
    result = EmailResult(inbox=request.inbox, messages=page.items, next_page=page.next_page_token)
    return _page(call, f"{counted(len(page.items), 'email')} on thread {request.thread}", result)


def _page(call: Call, found: str, result: EmailResult) -> Verdict:
    if result.next_page:
        summary = f"Showing {found}; give next_page as {call.named('page')} for more."
        return ok(summary, code="more_pages", email=result.content())
    return ok(f"Found {found}.", email=result.content())
