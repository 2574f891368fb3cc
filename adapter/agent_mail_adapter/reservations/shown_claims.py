"""Shows claims to other hosts and plain clients, as shared reservations.

Each reservation of a file makes the server slower for everyone. So claims are shown only while
somebody could read them, only a few at a time, and never while a hook waits.
"""

import time
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import CLAIM_REASON, Profile
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import STAND_IN, Visit
from agent_mail_adapter.project import gone_agents, name_rules, sessions
from agent_mail_adapter.reservations import writes
from agent_mail_adapter.reservations.claim_rows import patterns_of
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_active
from agent_mail_adapter.reservations.ledger import MAX_STORED_PATTERN, Ledger
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.work import claims, records
from agent_mail_adapter.work.agents import Agents

TTL_SECONDS = 300
MOST_OF_AN_AGENT, MOST_IN_ALL = 10, 30
_LOOK_AGAIN_SECONDS = 90
_LEAST_TIME_LEFT = 2 * _LOOK_AGAIN_SECONDS


class _Shown(NamedTuple):
    """What an agent had to show, when the server was last brought up to date."""

    paths: list[str]
    at: float


_SHOWN = Cached("shown claims", _Shown)
_OTHERS_ACTIVE_UNTIL = Cached("others active until", float)


def _runs_elsewhere(visit: Visit, agent: Profile) -> bool:
    return not (
        agent.program in (STAND_IN, gone_agents.PERSON)
        or agent.is_retired
        or name_rules.was_registered_here(visit.state, agent.name)
        or sessions.all_named(visit, agent.name)
    )


def note_other_hosts(visit: Visit) -> None:
    """Note from the roster for how long an agent that this host does not run counts as active."""
    since = visit.backend.now() - idle_seconds(visit)
    recent = (agent for agent in visit.roster().agents if agent.active > since)
    left = max((each.active - since for each in recent if _runs_elsewhere(visit, each)), default=0)
    if left or visit.state.cached(_OTHERS_ACTIVE_UNTIL):
        visit.state.cache(_OTHERS_ACTIVE_UNTIL, time.time() + left if left else None)


def _to_show(site: Site, name: str) -> list[str]:
    if (site.state.cached(_OTHERS_ACTIVE_UNTIL) or 0) < time.time():
        return []
    agents = Agents(site)
    if not (key := agents.named(name)):
        return []
    found = claims.current(site, agents, records.files_of(site, agents.authors_owned_by(key)))
    paths = patterns_of(site, (claim.file for claim in found if claim.session == key))
    return sorted({path for path in paths if len(path) <= MAX_STORED_PATTERN})


def is_due(site: Site, session_key: str) -> bool:
    """Tell whether `bring_up_to_date` has anything to do for this agent. It asks no server."""
    session = sessions.load(site, session_key)
    if not (session and session.name and session.is_registered):
        return False
    paths, shown = _to_show(site, session.name), site.state.cached(_SHOWN, session.name)
    if shown is None:
        return bool(paths)
    return shown.paths != paths or not 0 <= time.time() - shown.at < _LOOK_AGAIN_SECONDS


def bring_up_to_date(visit: Visit) -> None:
    """Make the caller's shared reservations for claims match its claims. A failure is raised."""
    me = visit.me().name
    note_other_hosts(visit)
    with visit.writes.turn():
        if paths := _to_show(visit, me):
            keep_active(visit, holding=False)  # Or the next sweep would take them.
        # Until this has worked, the agent's next step tries again.
        visit.state.cache(_SHOWN, _Shown(paths, 0), me)
        ledger, unknown = writes.look_before_writing(
            visit, lambda now: [row for row in now.shown_claims if row.of(me)]
        )
        ledger = _release_the_stale(visit, ledger, paths)
        if any(isinstance(each.intent, writes.Reserve) for each in unknown):
            return  # It may yet land, and would then be there twice.
        _add_the_missing(visit, ledger, paths)
        visit.state.cache(_SHOWN, _Shown(paths, time.time()) if paths else None, me)


def _release_the_stale(visit: Visit, ledger: Ledger, paths: list[str]) -> Ledger:
    """Release those that are no longer claims, and those that are soon to expire."""
    soon = visit.backend.now() + _LEAST_TIME_LEFT
    own = (row for row in ledger.shown_claims if row.of(visit.call.agent))
    if stale := [row for row in own if row.path not in paths or row.expires < soon]:
        ledger, failure, _ = writes.remove(visit, ledger, stale)
        if failure:
            raise failure
    return ledger


def _add_the_missing(visit: Visit, ledger: Ledger, paths: list[str]) -> None:
    me = visit.call.agent
    shown = {row.path for row in ledger.shown_claims if row.of(me)}
    room = min(MOST_OF_AN_AGENT - len(shown), MOST_IN_ALL - len(ledger.shown_claims))
    # A reservation of the file shows as much already.
    missing = [
        path
        for path in paths
        if not (path in shown or ledger.holds(me, path) or ledger.rivals(path, me, exclusive=False))
    ]
    if new := missing[: max(room, 0)]:
        _, failure, _ = writes.add(visit, ledger, new, TTL_SECONDS, False, CLAIM_REASON)
        if failure:
            raise failure
