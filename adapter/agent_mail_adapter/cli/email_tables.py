"""A receipt's `email` as a person reads it."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.panel import Panel

from agent_mail_adapter.cli.widgets import table, text
from agent_mail_adapter.hosted_email.results import Email, EmailResult
from agent_mail_adapter.models.receipt import Receipt


def _panel(email: Email) -> Panel:
    headers = {
        "Id": email.id,
        "Thread": email.thread,
        "To": email.to,
        "Cc": email.cc,
        "Reply-To": email.reply_to,
        "Labels": email.labels,
        "Attachments": tuple(part.filename or part.id for part in email.attachments),
    }
    other = email.html or email.preview
    return Panel(
        Group(
            *(text(f"{name}: ", "dim") + text(v, "dim") for name, v in headers.items() if v),
            text(email.subject, "bold"),
            text((email.body or (other.body if other else "")).rstrip()),
        ),
        title=text(email.sender),
        subtitle=text(email.at, "dim"),
        title_align="left",
        subtitle_align="left",
    )


def sections(receipt: Receipt) -> Iterator[RenderableType]:
    result = EmailResult.of(receipt)
    if result.inboxes:
        rows = ((inbox.id, inbox.address, inbox.display_name) for inbox in result.inboxes)
        yield table("Inboxes", ("id", "address", "name"), rows)
    yield from map(_panel, (result.message,) if result.message else result.messages)
    if result.next_page:
        yield text(f"Next page: {result.next_page}")
    if result.error:
        yield text(f"The service said: {result.error.body}")
