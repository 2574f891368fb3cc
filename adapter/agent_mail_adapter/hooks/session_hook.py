"""`ama hook event`: what each event of a session does in a repository that was set up.

Only an edit is ever blocked, and only an edit has a receipt.
"""

import json
import re
import shlex
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.firing import Firing
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.clients.records import DEFAULT_SECONDS, denial
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.reservations.operations import give_back_claims
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.database import transaction

NEWS_SECONDS = 3.0
_HUNG, _HUNG_SECONDS = Cached("news failed", float), 30.0
_FAILURES = (Verdict, OSError, sqlite3.Error)

_Handler = Callable[[Firing, Site], str | None]


def answer(firing: Firing) -> str | None:
    """What the hook prints."""
    if firing.event.get("ama_check"):
        return _check(firing)
    if firing.moment == "before":
        from agent_mail_adapter.hooks.session_edits import denial_reason

        if reason := denial_reason(firing):
            # No hook follows a denied tool, and the holder may be waiting for this agent.
            first = firing.visited.places(firing.chosen, firing.folder)[:1]
            mail = _in_each(firing, first, _mail).values() if firing.has_conflict else ()
            return denial(firing.client, "\n".join([reason, *mail]))
        firing.report(guards=False)
    places = firing.visited.places(firing.chosen, firing.folder)
    if firing.moment == "before":
        return next(iter(_in_each(firing, places, _before).values()), None)
    if firing.moment == "sub-agent stop" and not firing.event.get("agent_id"):
        return None
    here = setups.around(firing.chosen, firing.folder)
    handler = _HANDLERS.get(firing.moment)
    text = "\n".join(
        text if here and top == here[1] else f"For `--project {shlex.quote(top)}`: {text}"
        for top, text in (_in_each(firing, places, handler) if handler else {}).items()
    )
    if not text:
        if firing.moment == "end":
            firing.visited.forget()
        if firing.moment in ("end", "sub-agent stop"):
            _in_each(firing, places, _end, DEFAULT_SECONDS)
        return None
    if handler is _stop:
        decision = "deny" if firing.client.answers_plainly else "block"
        return json.dumps({"decision": decision, "reason": text})
    return _output(firing, additionalContext=text)


def _output(firing: Firing, **fields: object) -> str:
    output = {"hookEventName": firing.event["hook_event_name"], **fields}
    return json.dumps({"hookSpecificOutput": output})


def _in_each(
    firing: Firing, places: list[str], handler: _Handler, seconds: float = NEWS_SECONDS
) -> dict[str, str]:
    answers = {}
    for top in places:
        with suppress(*_FAILURES), firing.site_at(top, seconds) as site:
            if text := handler(firing, site):
                answers[top] = text
    return answers


def _check(firing: Firing) -> str:
    """Set-up and `doctor` fire each hook with this event. It makes no agent."""
    try:
        with firing.site_at(
            firing.visited.places(firing.chosen, firing.folder)[0], DEFAULT_SECONDS
        ) as site:
            enter(site).roster()
    except _FAILURES as failure:
        return json.dumps({"ama_check": "failed", "cause": str(failure)})
    return json.dumps({"ama_check": "passed"})


def _told(site: Site, session: Session, ask: Callable[[Visit], str]) -> str:
    """A server that hangs is left alone for a while."""
    if not session.name or 0 <= time.time() - (site.state.cached(_HUNG) or 0) < _HUNG_SECONDS:
        return ""
    site.call.agent = session.name
    try:
        return printable(ask(enter(site)))
    except _FAILURES:
        if not site.call.deadline.remaining():
            site.state.cache(_HUNG, time.time())
        return ""


def _start(firing: Firing, site: Site) -> str | None:
    session = firing.session_in(site)
    if firing.event.get("source") not in ("resume", "compact", "clear") or not session.name:
        return None
    standing = _told(site, session, news.standing) or "`ama status` shows what you hold and owe."
    return f"In Agent Mail you are {session.name}. {standing}"


def _mail(firing: Firing, site: Site) -> str | None:
    return _told(site, firing.session_in(site), news.from_the_server)


def _prompt(firing: Firing, site: Site) -> str | None:
    return _told(site, firing.session_in(site), news.recent)


def _before(firing: Firing, site: Site) -> str | None:
    session, tool = firing.session_in(site), str(firing.event.get("tool_name"))
    if re.fullmatch(firing.client.ama_tools, tool) and firing.client.sub_agents_share_a_shell:
        sessions.note_tool_use(site, session, str(firing.event.get("tool_use_id")))
    given = firing.event.get("tool_input")
    if not (session.parent and firing.client.sub_agents_share_a_shell and isinstance(given, dict)):
        return None
    if tool != firing.client.shell_tool or not isinstance(given.get("command"), str):
        return None
    marked = sessions.marked(given["command"], session)
    return _output(firing, updatedInput=given | {"command": marked})


def _after(firing: Firing, site: Site) -> str | None:
    session, texts = firing.session_in(site), []
    response = firing.event.get("tool_response")
    changes = response.get("bashEditDiff") if isinstance(response, dict) else None
    if isinstance(changes, dict) and changes.get("changedFiles"):
        from agent_mail_adapter.hooks.session_edits import trampled

        texts.append(trampled(site, session, changes["changedFiles"]))
    # Last, as nothing may fail once mail counts as told.
    texts.append(_told(site, session, news.recent))
    return "\n".join(filter(None, texts))


def _stop(firing: Firing, site: Site) -> str | None:
    if firing.event.get("stop_hook_active") or not (session := sessions.load(site, firing.key)):
        return None
    return _told(site, session, news.reminder)


def _end(firing: Firing, site: Site) -> None:
    with transaction(site.call.database()):
        if not (session := sessions.load(site, firing.key)):
            return
        family = [*filter(None, (sessions.load(site, key) for key in session.children)), session]
        # This hook outlives its client, and the session may have been resumed meanwhile.
        if not firing.fired < session.seen <= time.time():
            for member in family:
                sessions.end(site, member)
        else:
            firing.visited.add(site.repository)
    if names := [member.name for member in family if member.name]:
        visit = enter(site)
        for name in names:
            successor = sessions.running_as(site, name)
            give_back_claims(visit, name, successor.run if successor else None)


_HANDLERS: dict[str, _Handler] = {
    "start": _start,
    "prompt": _prompt,
    "after": _after,
    "stop": _stop,
    "sub-agent stop": _stop,
}
