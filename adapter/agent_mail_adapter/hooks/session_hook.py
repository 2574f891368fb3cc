"""`ama hook event`: what each event of a session does in a repository that was set up.

Only an edit is ever blocked, and only an edit has a receipt.
"""

import json
import re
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
from agent_mail_adapter.project.coding_clients import DEFAULT_SECONDS, denial
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.reservations import claims
from agent_mail_adapter.storage import setups

NEWS_SECONDS = 3.0
_HUNG, _HUNG_SECONDS = "news failed", 30.0
_FAILURES = (Verdict, OSError, sqlite3.Error)


def answer(firing: Firing) -> str | None:
    """What the hook prints."""
    if firing.event.get("ama_check"):
        return _check(firing)
    if firing.moment == "before":
        from agent_mail_adapter.hooks.session_edits import denial_reason

        if reason := denial_reason(firing):
            return denial(firing.client, reason)
        firing.report(guards=False)
    answers = []
    for top in _places(firing):
        seconds = DEFAULT_SECONDS if firing.moment in ("end", "sub-agent stop") else NEWS_SECONDS
        with suppress(*_FAILURES), firing.site_at(top, seconds) as site:
            answers.append(_HANDLERS[firing.moment](firing, site))
        if any(answers):
            break
    return next(filter(None, answers), None)


def _places(firing: Firing) -> list[str]:
    """Where the agent stands, and at its end each other repository, as it may have moved."""
    here = setups.around(firing.chosen, firing.folder)
    others = [s.repository for s in firing.chosen if not here or s != here[0]]
    return [*([here[1]] if here else []), *(others if firing.moment == "end" else ())]


def _check(firing: Firing) -> str:
    """Set-up and `doctor` fire each hook with this event. It makes no agent."""
    try:
        with firing.site_at(_places(firing)[0], DEFAULT_SECONDS) as site:
            enter(site).roster()
    except _FAILURES as failure:
        return json.dumps({"ama_check": "failed", "cause": str(failure)})
    return json.dumps({"ama_check": "passed"})


def _told(site: Site, session: Session, ask: Callable[[Visit], str]) -> str:
    """A server that hangs is left alone for a while."""
    if not session.name or 0 <= time.time() - (site.memory.get(_HUNG) or 0) < _HUNG_SECONDS:
        return ""
    site.call.agent = session.name
    try:
        return printable(ask(enter(site)))
    except _FAILURES:
        if not site.call.deadline.remaining():
            site.memory.set(_HUNG, time.time())
        return ""


def _start(firing: Firing, site: Site) -> str | None:
    session = firing.session_in(site)
    if firing.event.get("source") not in ("resume", "compact") or not session.name:
        return None
    standing = _told(site, session, news.standing) or "`ama status` shows what you hold and owe."
    return firing.telling(f"In Agent Mail you are {session.name}. {standing}")


def _prompt(firing: Firing, site: Site) -> str | None:
    return firing.telling(_told(site, firing.session_in(site), news.recent))


def _before(firing: Firing, site: Site) -> str | None:
    session, tool = firing.session_in(site), str(firing.event.get("tool_name"))
    if re.fullmatch(firing.client.ama_tools, tool) and firing.client.sub_agents_share_a_shell:
        sessions.note_tool_use(site, session, str(firing.event.get("tool_use_id")))
    given = firing.event.get("tool_input")
    if not (session.parent and firing.client.sub_agents_share_a_shell and isinstance(given, dict)):
        return None
    if tool != firing.client.shell_tool or not isinstance(given.get("command"), str):
        return None
    changed = given | {"command": sessions.marked(given["command"], session)}
    output = {"hookEventName": firing.event["hook_event_name"], "updatedInput": changed}
    return json.dumps({"hookSpecificOutput": output})


def _after(firing: Firing, site: Site) -> str | None:
    session = firing.session_in(site)
    texts = [_told(site, session, news.recent)]
    response = firing.event.get("tool_response")
    changes = response.get("bashEditDiff") if isinstance(response, dict) else None
    if isinstance(changes, dict) and changes.get("changedFiles"):
        from agent_mail_adapter.hooks.session_edits import trampled

        texts.insert(0, trampled(site, session, changes["changedFiles"]))
    return firing.telling("\n".join(filter(None, texts)))


def _stop(firing: Firing, site: Site) -> str | None:
    if firing.event.get("stop_hook_active") or not (session := _known(firing, site)):
        return None
    reason = _told(site, session, news.reminder)
    decision = "deny" if firing.client.answers_plainly else "block"
    return json.dumps({"decision": decision, "reason": reason}) if reason else None


def _known(firing: Firing, site: Site) -> Session | None:
    own = firing.event.get("agent_id") or firing.event["session_id"]
    return sessions.load(site, f"{firing.client_name}:{own}")


def _end(firing: Firing, site: Site) -> None:
    if not (session := _known(firing, site)):
        return
    family = [*filter(None, (sessions.load(site, key) for key in session.children)), session]
    for member in family:
        sessions.end(site, member)
    if names := [member.name for member in family if member.name]:
        visit = enter(site)
        for name in names:
            claims.give_back(visit, name)


def _sub_agent_stop(firing: Firing, site: Site) -> str | None:
    if not firing.event.get("agent_id"):
        return None
    if not (reminder := _stop(firing, site)):
        _end(firing, site)
    return reminder


_HANDLERS: dict[str, Callable[[Firing, Site], str | None]] = {
    "start": _start,
    "prompt": _prompt,
    "before": _before,
    "after": _after,
    "stop": _stop,
    "sub-agent stop": _sub_agent_stop,
    "end": _end,
}
