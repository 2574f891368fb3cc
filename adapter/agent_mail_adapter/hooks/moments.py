"""What the hook does at each moment of a session. Only an edit is blocked, or has a receipt."""

import shlex
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from agent_mail_adapter.coding_clients.events import Edit
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, Firing
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.database import transaction

NEWS_SECONDS = 3.0
_HUNG, _HUNG_SECONDS = Cached("news failed", float), 30.0
_FAILURES = (Verdict, OSError, sqlite3.Error)

_Handler = Callable[[Site, Firing], str | None]
"""It acts in one repository, and returns what there is to say."""


def before_tool(firing: Firing, edits: Sequence[Edit], committed: Sequence[Edit]) -> None:
    """Deny a tool that would change or commit another agent's files, or else prepare its call."""
    from agent_mail_adapter.hooks.judge import denial_of

    denial = denial_of(firing, edits)
    if not denial and committed and (denial := denial_of(firing, committed)):
        advice = "The git guard stops this commit; commit only your own files."
        denial = denial._replace(reason=f"{advice} {denial.reason}")
    if not denial:
        firing.report(guards=False)
        answers = _in_each(firing, firing.worktrees(), _name_the_caller)
        firing.report(output=next(iter(answers.values()), None))
        return
    firing.report(denial=denial.reason)
    if denial.is_conflict:  # No hook follows a denied tool, and the holder may be waiting.
        mail = _in_each(firing, firing.worktrees()[:1], _mail)
        firing.report(denial="\n".join([denial.reason, *mail.values()]))


def handle(firing: Firing) -> None:
    """Handle any moment but the one before a tool."""
    client, event = firing.client, firing.event

    def tell(handler: _Handler) -> None:
        if text := _said(firing, handler):
            firing.report(output=client.context(event, text))

    match event.moment:
        case "start":
            tell(_session_started)
        case "prompt":
            tell(_prompted)
        case "after":
            tell(_after_tool)
        case "stop" | "sub-agent stop" if event.moment == "stop" or event.sub_agent:
            if reminder := _said(firing, _turn_ended):
                firing.report(output=client.keep_working(reminder))
            elif event.moment == "sub-agent stop":
                _in_each(firing, firing.worktrees(), _session_ended, DEFAULT_SECONDS)
        case "end":
            worktrees = firing.worktrees()
            firing.visited.forget()
            _in_each(firing, worktrees, _session_ended, DEFAULT_SECONDS)


def _session_started(site: Site, firing: Firing) -> str | None:
    """Tell an agent that has lost its context who it is."""
    session = firing.session_in(site)
    if firing.event.start not in ("resume", "compact", "clear") or not session.name:
        return None
    standing = _told(site, session, news.standing) or "`ama status` shows what you hold and owe."
    return f"In Agent Mail you are {session.name}. {standing}"


def _prompted(site: Site, firing: Firing) -> str:
    return _told(site, firing.session_in(site), news.recent)


def _after_tool(site: Site, firing: Firing) -> str:
    session, texts = firing.session_in(site), []
    if firing.event.changed:
        from agent_mail_adapter.hooks.judge import trampled

        texts.append(trampled(site, session, firing.event.changed))
    # Last, as nothing may fail once mail counts as told.
    texts.append(_told(site, session, news.recent))
    return "\n".join(filter(None, texts))


def _turn_ended(site: Site, firing: Firing) -> str | None:
    """Remind an agent, once, of what it would leave behind."""
    session = sessions.load(site, sessions.key_of(firing.client, firing.event))
    return _told(site, session, news.reminder) if session and not firing.event.was_kept else None


def _session_ended(site: Site, firing: Firing) -> None:
    """End a session and its sub-agents."""
    with transaction(site.call.database()):
        if not (session := sessions.load(site, sessions.key_of(firing.client, firing.event))):
            return
        family = [*filter(None, (sessions.load(site, key) for key in session.children)), session]
        # This hook outlives its client, and the session may have been resumed meanwhile.
        if not firing.fired < session.seen <= time.time():
            for member in family:
                sessions.end(site, member)
        else:
            firing.visited.add(site.repository)


def _name_the_caller(site: Site, firing: Firing) -> str | None:
    """See that `ama` will know whose tool runs it. Return the answer that this takes, if any."""
    client, event, session = firing.client, firing.event, firing.session_in(site)
    if event.tool == "ama" and client.calls_name_tool_use:
        sessions.note_tool_use(site, session, event.tool_use)
    if not (session.parent and event.command):
        return None
    return client.marked_command(event, sessions.marked(event.command, session))


def _mail(site: Site, firing: Firing) -> str:
    return _told(site, firing.session_in(site), news.from_the_server)


def server_failure(firing: Firing) -> str | None:
    """Say why the current repository's server cannot be asked, if so. It makes no agent."""
    try:
        with _site_at(firing, firing.worktrees()[0], DEFAULT_SECONDS) as site:
            enter(site).roster()
    except _FAILURES as failure:
        return str(failure) or repr(failure)
    return None


@contextmanager
def _site_at(firing: Firing, top: str, seconds: float) -> Iterator[Site]:
    call = Call("hook", firing.home)
    call.deadline = Deadline(seconds)
    with call.cleanup:
        yield site_of(call, repository_at(top))


def _in_each(
    firing: Firing, worktrees: list[str], handler: _Handler, seconds: float = NEWS_SECONDS
) -> dict[str, str]:
    """Run a handler in each worktree, and return what it says there. One that fails is silent."""
    answers = {}
    for top in worktrees:
        with suppress(*_FAILURES), _site_at(firing, top, seconds) as site:
            if text := handler(site, firing):
                answers[top] = text
    return answers


def _said(firing: Firing, handler: _Handler) -> str:
    """Join what a handler says in each of the session's repositories."""
    here = setups.around(firing.chosen, firing.event.folder)
    return "\n".join(
        text if here and top == here[1] else f"For `--project {shlex.quote(top)}`: {text}"
        for top, text in _in_each(firing, firing.worktrees(), handler).items()
    )


def _told(site: Site, session: Session, ask: Callable[[Visit], str]) -> str:
    """Ask for an agent's news. A server that hangs is left alone for a while."""
    if not session.name or 0 <= time.time() - (site.state.cached(_HUNG) or 0) < _HUNG_SECONDS:
        return ""
    site.call.agent = session.name
    try:
        return printable(ask(enter(site)))
    except _FAILURES:
        if not site.call.deadline.remaining():
            site.state.cache(_HUNG, time.time())
        return ""
