"""Searching mail. A query that FTS5 cannot parse must not pass for one that found nothing."""

import re
import sqlite3
from contextlib import closing
from typing import Annotated

from pydantic import AfterValidator, Field

from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.reading import Limit, messages_shown
from agent_mail_adapter.models.outcome import Verdict, invalid, ok
from agent_mail_adapter.models.receipt import Plain
from agent_mail_adapter.models.request import Option, Request, one_line
from agent_mail_adapter.models.wording import counted

_TERM = re.compile(r'"[^"]*"\*?|((?:subject|body):)?([^\s"()]+?)(\*?)(?=[\s"()]|$)', re.IGNORECASE)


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
