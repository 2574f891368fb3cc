"""Shows claims to other hosts and plain clients, as shared reservations.

Each reservation of a file makes the server slower for everyone. So claims are shown only while
somebody could read them, only a few at a time, and never while a hook waits.
"""

import time
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import CLAIM_REASON, Profile
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import STAND_IN, ServerContext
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


def _runs_elsewhere(context: ServerContext, agent: Profile) -> bool:
    return not (
        agent.program in (STAND_IN, gone_agents.PERSON)
        or agent.is_retired
        or name_rules.was_registered_here(context.state, agent.name)
        or sessions.all_named(context, agent.name)
    )


def note_other_hosts(context: ServerContext) -> None:
    """Note from the roster for how long an agent that this host does not run counts as active."""
    since = context.backend.now() - idle_seconds(context)
    recent = (agent for agent in context.roster().agents if agent.active > since)
    left = max(
        (each.active - since for each in recent if _runs_elsewhere(context, each)), default=0
    )
    if left or context.state.cached(_OTHERS_ACTIVE_UNTIL):
        context.state.cache(_OTHERS_ACTIVE_UNTIL, time.time() + left if left else None)


def _to_show(local: LocalContext, name: str) -> list[str]:
    if (local.state.cached(_OTHERS_ACTIVE_UNTIL) or 0) < time.time():
        return []
    agents = Agents(local)
    if not (key := agents.named(name)):
        return []
    found = claims.current(local, agents, records.files_of(local, agents.authors_owned_by(key)))
    paths = patterns_of(local, (claim.file for claim in found if claim.session == key))
    return sorted({path for path in paths if len(path) <= MAX_STORED_PATTERN})


def is_due(local: LocalContext, session_key: str) -> bool:
    """Tell whether `bring_up_to_date` has anything to do for this agent. It asks no server."""
    session = sessions.load(local, session_key)
    if not (session and session.name and session.is_registered):
        return False
    paths, shown = _to_show(local, session.name), local.state.cached(_SHOWN, session.name)
    if shown is None:
        return bool(paths)
    return shown.paths != paths or not 0 <= time.time() - shown.at < _LOOK_AGAIN_SECONDS


def bring_up_to_date(context: ServerContext) -> None:
    """Make the caller's shared reservations for claims match its claims. A failure is raised."""
    me = context.me().name
    note_other_hosts(context)
    with context.writes.turn():
        if paths := _to_show(context, me):
            keep_active(context, holding=False)  # Or the next sweep would take them.
        # Until this has worked, the agent's next step tries again.
        context.state.cache(_SHOWN, _Shown(paths, 0), me)
        ledger, unknown = writes.look_before_writing(
            context, lambda now: [row for row in now.shown_claims if row.of(me)]
        )
        ledger = _release_the_stale(context, ledger, paths)
        if any(isinstance(each.intent, writes.Reserve) for each in unknown):
            return  # It may yet land, and would then be there twice.
        _add_the_missing(context, ledger, paths)
        context.state.cache(_SHOWN, _Shown(paths, time.time()) if paths else None, me)


def _release_the_stale(context: ServerContext, ledger: Ledger, paths: list[str]) -> Ledger:
    """Release those that are no longer claims, and those that are soon to expire."""
    soon = context.backend.now() + _LEAST_TIME_LEFT
    own = (row for row in ledger.shown_claims if row.of(context.call.agent))
    if stale := [row for row in own if row.path not in paths or row.expires < soon]:
        ledger, failure, _ = writes.remove(context, ledger, stale)
        if failure:
            raise failure
    return ledger


def _add_the_missing(context: ServerContext, ledger: Ledger, paths: list[str]) -> None:
    me = context.call.agent
    shown = {row.path for row in ledger.shown_claims if row.of(me)}
    room = min(MOST_OF_AN_AGENT - len(shown), MOST_IN_ALL - len(ledger.shown_claims))
    # A reservation of the file shows as much already.
    missing = [
        path
        for path in paths
        if not (path in shown or ledger.holds(me, path) or ledger.rivals(path, me, exclusive=False))
    ]
    if new := missing[: max(room, 0)]:
        _, failure, _ = writes.add(context, ledger, new, TTL_SECONDS, False, CLAIM_REASON)
        if failure:
            raise failure
