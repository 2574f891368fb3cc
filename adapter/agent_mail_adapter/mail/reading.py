"""Reading and searching mail."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from agent_mail_adapter.backends.protocol import Mail
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit, stands_for
from agent_mail_adapter.mail import recipients
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok, refused
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import AgentRequest, Flag, Option, Request, Thread, one_line
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project.naming import NOTES

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

Limit = Annotated[int, Field(ge=1, le=1000), Option(metavar="N")]
_TERM = re.compile(r'"[^"]*"\*?|((?:subject|body):)?([^\s"()]+?)(\*?)(?=[\s"()]|$)', re.IGNORECASE)


class ThreadRequest(Request):
    thread: Annotated[Thread, Option(metavar="T", positional=True)] = Field(
        description="The thread id."
    )


class InboxRequest(AgentRequest):
    thread: Annotated[Thread | None, Option(metavar="T")] = Field(
        None, description="Only this thread."
    )
    urgent: Flag = Field(False, description="Only high and urgent mail.")
    after: Annotated[int | None, Option(metavar="N")] = Field(
        None, ge=0, description="Only messages with a higher id, oldest first."
    )
    limit: Limit = Field(100, description="At most this many.")


def messages_shown(visit: Visit, messages: Iterable[Mail]) -> "list[typed.Message]":
    """Mail from another project shows its real sender, where the roster has been read."""
    messages = [recipients.as_remembered(visit, mail) for mail in messages]
    senders = {mail.sender for mail in messages} if visit.known_roster else set()
    real = {name: stands_for(visit.roster(), name) for name in senders}
    return [
        receipt_parts.message(m._replace(sender=real.get(m.sender) or m.sender)) for m in messages
    ]


def message_in(visit: Visit, thread: str, message_id: int) -> Mail:
    mail = visit.backend.message(message_id, thread)
    if mail is None and thread == str(message_id):
        # A contact request from another project cannot be read by its id, but starts a thread.
        mail = next(
            (m for m in visit.backend.thread(thread, bodies=True)[0] if m.id == message_id), None
        )
    if mail is None:
        raise refused("unknown_message", f"This project has no message {message_id}.")
    if mail.thread != thread:
        raise refused(
            "wrong_thread", f"Message {message_id} is on thread {mail.thread}, not on {thread}."
        )
    return mail


def thread(visit: Visit, request: ThreadRequest) -> Verdict:
    visit.roster()  # This proves the mailbox, and names senders from other projects.
    messages, whole = visit.backend.thread(request.thread, bodies=True)
    count, found = counted(len(messages), "message"), messages_shown(visit, messages)
    if not whole:
        return degraded(
            "thread_incomplete",
            f"The server shows {count} of thread {request.thread}, and may hide more.",
            messages=found,
            not_observed=["The rest of the thread."],
        )
    return ok(f"Thread {request.thread} has {count}.", messages=found)


def inbox(visit: Visit, request: InboxRequest) -> Verdict:
    me, after, limit = visit.me().name, request.after, request.limit
    pages = recipients.inbox_pages(visit, me, bodies=True, urgent=request.urgent, first=limit + 1)
    wanted: list[Mail] = []
    complete = False
    for page, whole in pages:
        wanted = sorted(
            mail
            for mail in page
            if mail.id > (after or 0)
            and request.thread in (None, mail.thread)
            and (request.thread or (mail.thread, mail.sender) != (NOTES, me))
        )
        complete = whole or (after is not None and page[-1].id <= after)
        if complete or (after is None and len(wanted) > limit):
            break
    # With `after`, the oldest come first, so that paging by id skips nothing.
    chosen = wanted[-limit:] if after is None else wanted[:limit]
    found = messages_shown(visit, chosen)
    summary = f"{me} has {counted(len(chosen), 'matching message')}"
    if complete and len(wanted) <= limit:
        return ok(f"{summary}.", messages=found)
    if complete or (after is None and len(chosen) == limit):
        more = "there may be older ones"
        if after is not None:
            more = f"go on with {visit.call.named('after')} {chosen[-1].id}"
        return ok(f"{summary} shown; {more}.", code="more_mail", messages=found)
    return degraded(
        "inbox_incomplete",
        f"{summary} among the newest, which is all that the server shows; read the thread or "
        "search for older ones.",
        messages=found,
        not_observed=["Mail older than the server's inbox cap."],
    )


def names_thread(reason: str, thread: str) -> bool:
    """`bd-4` is named by `[bd-4] auth` and `Fix bd-4.`, but not by `bd-42` or `bd-4.1`."""
    whole = rf"(?<![\w-])(?<!\w\.){re.escape(thread)}(?![._-]*\w)"
    return re.search(whole, reason, re.IGNORECASE) is not None


class SearchRequest(Request):
    query: Annotated[Plain, AfterValidator(one_line), Option(metavar="QUERY", positional=True)] = (
        Field(min_length=1, max_length=1024, description="Plain terms, or FTS5 syntax.")
    )
    limit: Limit = Field(50, description="At most this many, best match first.")


def _syntax_error(query: str) -> str | None:
    with closing(sqlite3.connect(":memory:")) as parser:
        parser.execute("CREATE VIRTUAL TABLE mail USING fts5(subject, body)")
        try:
            parser.execute("SELECT 1 FROM mail WHERE mail MATCH ?", (query,)).fetchall()
        except sqlite3.OperationalError as error:
            return str(error)
    return None


def _quoted(term: re.Match[str]) -> str:
    column, word, star = term.groups()
    return term[0] if word is None or word.isalnum() else f'{column or ""}"{word}"{star}'


def fts_query(query: str) -> str:
    """The query as it stands if FTS5 reads it, else with terms such as `bd-123` quoted."""
    query = query.strip()
    if query.startswith("*") or not re.search(r"\w", query):
        raise invalid("query", "must have a word to search for, and cannot start with *")
    if not _syntax_error(query):
        return query
    quoted = _TERM.sub(_quoted, query)
    if error := _syntax_error(quoted):
        raise invalid("query", f"is not FTS5 syntax ({error})")
    return quoted


def search(visit: Visit, request: SearchRequest) -> Verdict:
    query = fts_query(request.query)
    visit.verify_mailbox()
    found = visit.backend.search(query, request.limit + 1)
    more = len(found) > request.limit
    found = found[: request.limit]
    return ok(
        f"Found {counted(len(found), 'message')}{'; there are more' if more else ''}.",
        code="more_mail" if more else None,
        messages=messages_shown(visit, found),
    )
