"""Reads, searches and waits for mail."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.backends.protocol import Mail
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext, stands_for
from agent_mail_adapter.mail import acks, lookup, read_marks
from agent_mail_adapter.models.outcome import Code, Outcome, Verdict, degraded, invalid, ok
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project.gone_agents import PERSON
from agent_mail_adapter.project.name_rules import NOTES
from agent_mail_adapter.reservations.waiting import wait

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_TERM = re.compile(r'"[^"]*"\*?|((?:subject|body):)?([^\s"()]+?)(\*?)(?=[\s"()]|$)', re.IGNORECASE)


class Wanted(NamedTuple):
    """Which messages of an inbox to show, and whether to mark them read."""

    thread: str | None
    urgent: bool
    unread: bool
    mark_read: bool
    after: int | None
    limit: int


class _Page(NamedTuple):
    messages: list[Mail]
    has_more: bool
    is_cut: bool
    """Whether the server hides older mail that would belong on this page."""
    is_surely_unread: bool


def messages_shown(context: ServerContext, messages: Iterable[Mail]) -> "list[typed.Message]":
    """Shape messages for a receipt, with their real senders where the roster has been read."""
    messages = [lookup.with_known_recipients(context, mail) for mail in messages]
    acknowledged = acks.by_the_caller(context, messages)
    shown = []
    for mail in messages:
        message = receipt_parts.message(mail)
        if context.known_roster and (sender := context.roster().agent(mail.sender)):
            message["sender"] = stands_for(context.roster(), mail.sender) or mail.sender
            if sender.program == PERSON:
                message["person"] = sender.task
        if mail.id in acknowledged:
            message["acknowledged"] = acknowledged[mail.id]
        shown.append(message)
    return shown


def thread(context: ServerContext, thread: str) -> Verdict:
    context.roster()  # This proves the mailbox, and names senders from other projects.
    messages, whole = context.backend.thread(thread, bodies=True)
    count, found = counted(len(messages), "message"), messages_shown(context, messages)
    if not whole:
        return degraded(
            "thread_incomplete",
            f"The server shows {count} of thread {thread}, and may hide more; `ama search` can "
            "find the others.",
            messages=found,
            not_observed=["The rest of the thread."],
        )
    advice = "" if found else "; `ama threads` lists the threads"
    return ok(f"Thread {thread} has {count}{advice}.", messages=found)


def inbox(context: ServerContext, wanted: Wanted) -> Verdict:
    return _shown_and_marked(context, wanted, _page(context, wanted))


def _page(context: ServerContext, wanted: Wanted) -> _Page:
    me, after, limit = context.me().name, wanted.after, wanted.limit
    if wanted.mark_read:
        context.backend.read_marks().require_marking()
    unread = None
    if wanted.unread:
        unread = read_marks.unread(context, me, to_show=0 if wanted.urgent else limit)
        if unread.is_all and not unread.ids:
            return _Page([], has_more=False, is_cut=False, is_surely_unread=unread.is_exact)
    first = limit + (1 if after is None else lookup.OVERLAP)
    pages = lookup.inbox_pages(context, me, bodies=True, urgent=wanted.urgent, first=first)
    for page in chain(unread.pages if unread else (), pages):
        matching = sorted(
            mail
            for mail in page.messages
            if mail.id > (after or 0)
            and (unread is None or mail.id in unread.ids)
            and wanted.thread in (None, mail.thread)
            and (wanted.thread or (mail.thread, mail.sender) != (NOTES, me))
        )
        complete = page.has_all_after(after or 0)
        if unread and unread.is_all:
            complete = complete or unread.ids <= {mail.id for mail in page.messages}
        if complete or (after is None and len(matching) > limit):
            break
    # With `after`, the oldest come first, so that paging by id skips nothing.
    chosen = matching[-limit:] if after is None else matching[:limit]
    return _Page(
        chosen,
        has_more=not complete or len(matching) > limit,
        is_cut=not complete and (after is not None or len(chosen) < limit),
        is_surely_unread=bool(unread and unread.is_exact),
    )


def _shown_and_marked(context: ServerContext, wanted: Wanted, page: _Page) -> Verdict:
    me, shown = context.me().name, messages_shown(context, page.messages)
    summary = f"{me} has {counted(len(shown), 'matching message')}"
    code: Code | None = None
    if page.is_cut:
        code = "inbox_incomplete"
        summary += (
            " among the newest, which is all that the server shows; read the thread or search for "
            "older ones"
        )
    elif page.has_more:
        code, more = "more_mail", "there may be older ones"
        if wanted.after is not None:
            more = f"go on with {context.call.named('after')} {page.messages[-1].id}"
        summary += f" shown; {more}"
    summary += "."
    if shown and wanted.unread and not page.is_surely_unread:
        code = code or "maybe_read"
        summary += " Some may have been read through another host or client."
        context.call.not_observed.append("Which of these are unread: the server does not show it.")
    failure = None
    if shown and wanted.mark_read:
        marked, failure = read_marks.mark(context, me, page.messages)
        summary += f" Marked {len(marked)} read."
        for message in shown:
            if message["id"] in marked:
                message["read"] = True
    elif page.is_surely_unread:
        for message in shown:
            message["read"] = False
    if failure:
        code, summary = "not_marked", f"{summary} {failure.summary}"
        context.call.not_observed.append("That the rest are marked read.")
    outcome = Outcome.DEGRADED if failure or page.is_cut else Outcome.OK
    return Verdict(outcome, code, summary, messages=shown, not_observed=_hidden(page))


def _hidden(page: _Page) -> list[str]:
    return ["Mail older than the server's inbox cap."] if page.is_cut else []


def wait_mail(local: LocalContext, seconds: float, wanted: Wanted) -> Verdict:
    already_read: list[Mail] | None = None

    def ask(context: ServerContext) -> Verdict:
        nonlocal already_read
        me = context.me().name
        newest = context.backend.inbox(me, lookup.OVERLAP, bodies=False)
        if newest != already_read:
            page = _page(context, wanted)
            if found := page.messages:
                verdict = _shown_and_marked(context, wanted, page)
                if verdict.code is None:
                    verdict.summary = (
                        f"{me} has {counted(len(found), 'matching message')}; to wait for later "
                        f"mail, give {context.call.named('after')} {found[-1].id}."
                    )
                return verdict
            if already_read is None:
                local.call.not_observed += _hidden(page)
            already_read = newest
        summary = f"No matching mail has arrived for {me}."
        return Verdict(Outcome.NO_MAIL, "no_mail", summary, messages=[])

    return wait(local, seconds, ask, lambda verdict: verdict.outcome is not Outcome.NO_MAIL)


def names_thread(reason: str, thread: str) -> bool:
    """Say whether a reason names the thread: `[bd-4] auth` names `bd-4`, `bd-4.1` does not."""
    whole = rf"(?<![\w-])(?<!\w\.){re.escape(thread)}(?![._-]*\w)"
    return re.search(whole, reason, re.IGNORECASE) is not None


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
    """Return the query as it is if FTS5 reads it, else with terms such as `bd-123` quoted."""
    query = query.strip()
    if query.startswith("*") or not re.search(r"\w", query):
        raise invalid("query", "must have a word to search for, and cannot start with *")
    if not _syntax_error(query):
        return query
    quoted = _TERM.sub(_quoted, query)
    if error := _syntax_error(quoted):
        raise invalid("query", f"is not FTS5 syntax ({error}); put a phrase in double quotes")
    return quoted


def search(context: ServerContext, query: str, limit: int) -> Verdict:
    query = fts_query(query)
    context.verify_mailbox()
    found = context.backend.search(query, limit + 1)
    more = len(found) > limit
    found = found[:limit]
    return ok(
        f"Found {counted(len(found), 'message')}{'; there are more' if more else ''}.",
        code="more_mail" if more else None,
        messages=messages_shown(context, found),
    )
