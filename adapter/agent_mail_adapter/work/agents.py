"""Which agents are at work, and who answers for the work of one that is not.

An agent here is a session's key, since a session has work before the server has given it a name.
"""

import time
from collections.abc import Callable
from functools import cache
from typing import Literal, NamedTuple

from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

LAPSE_SECONDS = 300.0
_RENEWAL_SECONDS = 5.0
"""An event this soon after the last one that was stored does not put off the lapse."""
NOBODY = ""
"""The author of a change that no agent was seen to make."""


class _Activity(NamedTuple):
    session: str
    root: str
    """The session that the person started: this one, or its parent."""
    process: str | None
    """The client's, also after the session's end."""
    is_shared: bool
    """That process serves several terminals, so its sessions do not follow one another."""
    until: float
    claims: bool
    is_suspended: bool = False
    worktree: str | None = None
    """Of its last event."""


_ACTIVITY = Table("activity", _Activity)


def note_event(
    local: LocalContext,
    session: Session,
    *,
    is_working: bool,
    claims: bool,
    shares_process: Callable[[str], bool],
) -> None:
    """Note a sign of a session. `claims` is what was chosen at set-up."""
    rows, top = local.state[_ACTIVITY], local.repository.top
    known = rows.get(session=session.key, process=session.process, claims=claims, worktree=top)
    if known and 0 <= time.time() + LAPSE_SECONDS - known.until < _RENEWAL_SECONDS:
        return
    with transaction(local.state.connection):
        known = rows.get(session=session.key)
        if not known or known.process != session.process:
            from agent_mail_adapter.state import process_table

            command = process_table.command_of(session.process or "")
            is_shared = command is None or shares_process(command)
            root = session.parent or session.key
            known = _Activity(session.key, root, session.process, is_shared, 0, claims)
            if not (is_shared or session.parent):
                # The turn of the session before it may have been cut short without an event.
                rows.put_all(each._replace(until=0) for each in rows.all(process=session.process))
        until = time.time() + LAPSE_SECONDS if is_working else known.until
        rows.put(known._replace(until=until, claims=claims, worktree=top))


def earlier_in_terminal(local: LocalContext, process: str) -> list[Session]:
    """List the sessions that a client's process has had, if it serves only one terminal."""
    roots = {each.root for each in local.state[_ACTIVITY].all(process=process, is_shared=False)}
    return [session for key in roots if (session := sessions.load(local, key))]


def end_turn(local: LocalContext, key: str) -> list[str]:
    """Count an agent and its sub-agents as idle, and return those that were not.

    A sub-agent that is stopped fires no event, and one that goes on is at work again at its next.
    """
    rows = local.state[_ACTIVITY]
    with transaction(local.state.connection):
        family = [each for each in rows.all(root=key) or rows.all(session=key) if each.until]
        rows.put_all(each._replace(until=0) for each in family)
    return [each.session for each in family]


def suspend_claims(local: LocalContext, key: str) -> None:
    """Suspend the claims of an agent whose wait would never end."""
    _set_suspended(local, key, is_suspended=True)


def resume_claims(local: LocalContext, key: str) -> None:
    _set_suspended(local, key, is_suspended=False)


def _set_suspended(local: LocalContext, key: str, *, is_suspended: bool) -> None:
    rows = local.state[_ACTIVITY]
    if rows.get(session=key, is_suspended=not is_suspended):
        with transaction(local.state.connection):
            rows.put_all(each._replace(is_suspended=is_suspended) for each in rows.all(session=key))


class Agents:
    """This host's agents at one moment. Each fact is looked up once."""

    def __init__(self, local: LocalContext) -> None:
        self._local, self._rows, self._now = local, local.state[_ACTIVITY], time.time()
        self._session = cache(lambda key: sessions.load(local, key))
        self._activity = cache(lambda key: self._rows.get(session=key))
        self.is_at_work = cache(self._is_at_work)
        self.owner = cache(self._owner)

    def named(self, name: str | None) -> str | None:
        """Find the agent that has this name, if a hook has seen it."""
        session = sessions.named(self._local, name) if name else None
        return session.key if session else None

    def name(self, key: str) -> str | None:
        session = self._session(key)
        return session.name if session else None

    def display_name(self, key: str) -> str:
        return self.name(key) or "an agent that has no name yet"

    def has_ended(self, key: str) -> bool:
        session = self._session(key)
        return session is None or not sessions.is_running(session)

    def running(self) -> list[str]:
        """List the agents whose clients run, without the sub-agents that have stopped."""
        keys = (e.session for e in self._rows.all() if e.root == e.session or e.until > self._now)
        return [key for key in keys if not self.has_ended(key) and self.owner(key) == key]

    def state(self, key: str) -> Literal["at_work", "idle", "ended"]:
        return "at_work" if self.is_at_work(key) else "ended" if self.has_ended(key) else "idle"

    def worktree(self, key: str) -> str | None:
        activity = self._activity(key)
        return activity.worktree if activity else None

    def _is_at_work(self, key: str) -> bool:
        activity = self._activity(key)
        is_recent = activity and 0 < activity.until - self._now <= 2 * LAPSE_SECONDS
        return bool(is_recent) and not self.has_ended(key)

    def claims_until(self, key: str) -> float:
        """Return when the agent's claims lapse without another event, or zero if it has none."""
        activity = self._activity(key)
        if activity and activity.claims and not activity.is_suspended and self.is_at_work(key):
            return activity.until
        return 0

    def claiming(self) -> list[str]:
        """List the agents that can have claims."""
        recent = (each.session for each in self._rows.all() if each.until > self._now)
        return [key for key in recent if self.claims_until(key)]

    def _peers(self, key: str) -> list[Session]:
        """List the sessions of the same terminal or of the same name."""
        session, activity = self._session(key), self._activity(key)
        is_alone = activity and not activity.is_shared
        same = self._rows.all(process=activity.process) if activity and is_alone else ()
        namesakes = (
            sessions.all_named(self._local, session.name) if session and session.name else ()
        )
        return [*filter(None, map(self._session, {each.root for each in same})), *namesakes]

    def _owner(self, key: str) -> str:
        """Find who answers for an agent's work now: itself, its parent or its successor."""
        session = self._session(key)
        if session is None or self.is_at_work(key):
            return key
        if session.parent:
            return self.owner(session.parent)
        later = [each for each in self._peers(key) if each.started > session.started]
        heir = max(later, key=lambda each: each.started, default=None)
        return self.owner(heir.key) if heir and not heir.parent else key

    def authors_owned_by(self, key: str) -> list[str]:
        """List the agents whose `owner` this one is, itself included."""
        roots = {key, *(each.key for each in self._peers(key))}
        family = (each.session for root in roots for each in self._rows.all(root=root))
        return [each for each in {*roots, *family} if self.owner(each) == key]

    def are_related(self, one: str | None, other: str) -> bool:
        """Tell whether two agents are one, or a parent and its sub-agent."""
        if one is None:
            return False
        one, other = self.owner(one), self.owner(other)
        parents = [(each := self._session(key)) and each.parent for key in (one, other)]
        return one == other or parents[0] == other or parents[1] == one
