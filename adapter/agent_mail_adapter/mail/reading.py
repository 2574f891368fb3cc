"""Reading and searching mail."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field

from agent_mail_adapter.backends.protocol import Mail
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit, stands_for
from agent_mail_adapter.mail import acks, recipients
from agent_mail_adapter.models.outcome import Verdict, degraded, invalid, ok
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import AgentRequest, Flag, Option, Request, Thread, one_line
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project.absence import PERSON
from agent_mail_adapter.project.naming import NOTES

if TYPE_CHECKING:
    from agent_mail_adapter.mail.read_state import Unread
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
    unread: Flag = Field(False, description="Only unread mail.")
    mark_read: Flag = Field(False, description="Mark what is shown as read.")
    after: Annotated[int | None, Option(metavar="N")] = Field(
        None, ge=0, description="Only higher ids, oldest first."
    )
    limit: Limit = Field(100, description="At most this many.")


def messages_shown(visit: Visit, messages: Iterable[Mail]) -> "list[typed.Message]":
    """Mail from another project shows its real sender, where the roster has been read."""
    messages = [recipients.as_remembered(visit, mail) for mail in messages]
    acknowledged = acks.by_the_caller(visit, messages)
    shown = []
    for mail in messages:
        message = receipt_parts.message(mail)
        if visit.known_roster and (sender := visit.roster().agent(mail.sender)):
            message["sender"] = stands_for(visit.roster(), mail.sender) or mail.sender
            if sender.program == PERSON:
                message["person"] = sender.task
        if mail.id in acknowledged:
            message["acknowledged"] = acknowledged[mail.id]
        shown.append(message)
    return shown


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
    me = visit.me().name
    if not (request.unread or request.mark_read):
        return _matching(visit, request)[0]

    from agent_mail_adapter.mail import read_state

    if request.mark_read:
        read_state.require_marking(visit)
    unread = read_state.unread(visit, me) if request.unread else None
    verdict, chosen = _matching(visit, request, unread)
    shown: list[Any] = list(verdict.fields["messages"] or ())
    if unread and unread.is_exact:
        for message in shown:
            message["read"] = False
    elif unread and chosen:
        verdict.code = verdict.code or "maybe_read"
        verdict.summary += " Some may have been read through another host or client."
        visit.call.not_observed.append("Which of these are unread: the server does not show it.")
    if not (request.mark_read and chosen):
        return verdict
    marked, failure = read_state.mark(visit, me, chosen)
    for message in shown:
        message.pop("read", None)
        message |= {"read": True} if message["id"] in marked else {}
    verdict.summary += f" Marked {len(marked)} read."
    if failure:
        verdict = degraded("not_marked", f"{verdict.summary} {failure.summary}", **verdict.fields)
        visit.call.not_observed.append("That the rest are marked read.")
    return verdict


def _matching(
    visit: Visit, request: InboxRequest, unread: "Unread | None" = None
) -> tuple[Verdict, list[Mail]]:
    me, after, limit = visit.me().name, request.after, request.limit
    pages = recipients.inbox_pages(visit, me, bodies=True, urgent=request.urgent, first=limit + 1)
    is_bounded = unread is not None and unread.is_all
    is_empty = unread is not None and is_bounded and not unread.ids
    wanted: list[Mail] = []
    complete = is_empty
    for page, whole in () if is_empty else pages:
        wanted = sorted(
            mail
            for mail in page
            if mail.id > (after or 0)
            and (unread is None or mail.id in unread.ids)
            and request.thread in (None, mail.thread)
            and (request.thread or (mail.thread, mail.sender) != (NOTES, me))
        )
        complete = whole or (after is not None and page[-1].id <= after)
        if unread and is_bounded:
            complete = complete or unread.ids <= {mail.id for mail in page}
        if complete or (after is None and len(wanted) > limit):
            break
    # With `after`, the oldest come first, so that paging by id skips nothing.
    chosen = wanted[-limit:] if after is None else wanted[:limit]
    return _page_of(visit, request, chosen, complete, len(wanted)), chosen


def _page_of(
    visit: Visit, request: InboxRequest, chosen: list[Mail], complete: bool, matching: int
) -> Verdict:
    me, after, limit = visit.me().name, request.after, request.limit
    found = messages_shown(visit, chosen)
    summary = f"{me} has {counted(len(chosen), 'matching message')}"
    if complete and matching <= limit:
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
