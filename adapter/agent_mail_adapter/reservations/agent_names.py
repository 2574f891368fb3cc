"""Decides whether a caller may take an agent's name, so that two agents never work under one.

A restart on a fresh machine cannot be told from a namesake with the same profile. That case is
allowed and reported, and those that show a second agent are refused.
"""

import os
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Profile
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import STAND_IN, ServerContext
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.project import gone_agents, name_rules, registration, sessions, tool_calls
from agent_mail_adapter.project.registration import Registration
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import named_worktree, writer_in
from agent_mail_adapter.reservations.idle_sweep import idle_seconds
from agent_mail_adapter.reservations.ledger import Ledger, spoken
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work import names


class _LastRegistration(NamedTuple):
    """Where on this host a name was last registered, and as what."""

    agent: str
    project: str
    worktree: str | None
    program: str
    model: str

    def is_apart_from(self, other: "_LastRegistration") -> bool:
        if self.worktree and other.worktree:
            return self.worktree != other.worktree
        places = {other.project, other.worktree} - {None}
        return not places & {self.project, self.worktree}


_LAST_REGISTRATIONS = Table("seats", _LastRegistration)


class _Rival(NamedTuple):
    """The signs that another agent is at work under a name."""

    signs: str
    is_certain: bool


def _rival(
    context: ServerContext, asked: Registration, agent: Profile, origin: _LastRegistration
) -> _Rival | None:
    """Look for signs that the registered agent is another one, and still at work."""
    if gone_agents.why_gone(context, agent):
        return None
    if session := sessions.running_as(context, agent.name):
        caller = tool_calls.session_of_shell(context)
        if caller and (caller.process == session.process or names.gives_way(context, session)):
            return None
        return _Rival(f"is the name of a running {session.client} session on this host", True)

    before = context.state[_LAST_REGISTRATIONS].get(agent=agent.name)
    is_from_here = (
        (before.program, before.model) == (agent.program, agent.model)
        if before
        else name_rules.was_registered_here(context.state, agent.name)
    )
    if not is_from_here:
        where = "through another host or client"
    elif (
        before and before.is_apart_from(origin) and os.path.isdir(before.worktree or before.project)
    ):
        where = f"in {before.worktree or before.project}"
    else:
        return None

    if held := look(context, lambda ledger: ledger.of(agent.name)).of(agent.name):
        profile = (asked.program, asked.model, asked.task or agent.task)
        is_other = is_from_here or profile != (agent.program, agent.model, agent.task)
        return _Rival(f"was registered {where}, and holds {spoken(held)}", bool(is_other))
    idle = max(0, context.backend.now() - agent.active)
    if idle < idle_seconds(context):
        is_other = not is_from_here and asked.program != agent.program
        return _Rival(f"was registered {where}, and active {spoken_span(idle)} ago", is_other)
    return None


def register(context: ServerContext, asked: Registration, *, take_over: bool) -> Verdict:
    """Register the caller, unless that would take the name of an agent at work elsewhere."""
    worktree = asked.worktree and named_worktree(context, asked.worktree)
    origin = _LastRegistration(
        asked.agent or "", context.repository.top, worktree, asked.program, asked.model
    )
    with context.writes.turn():
        agent = context.roster().agent(asked.agent or "")
        is_own_retry = context.writes.attempts(registration.Register, asked.agent or "")
        rival = None
        if agent and agent.program not in (STAND_IN, gone_agents.PERSON) and not is_own_retry:
            rival = _rival(context, asked, agent, origin)
        if agent and rival and rival.is_certain and not take_over:
            return refused(
                "name_at_work",
                f"{agent.name} {rival.signs}, so nothing was registered; choose another name, or "
                f"give {context.call.named('take_over')} if that was you and has stopped.",
                agents=receipt_parts.agents([agent]),
            )
        if asked.agent and not agent:  # The reply may be lost, and the name is then still ours.
            context.state[_LAST_REGISTRATIONS].put(origin)
        verdict = registration.register(context, asked)
        context.state[_LAST_REGISTRATIONS].put(origin._replace(agent=context.call.agent or ""))
    if rival:
        verdict.code = "name_shared"
        verdict.summary += (
            f" It {rival.signs}. Unless that was you, register another name: two agents under one "
            "name never conflict, and would edit the same files."
        )
    return verdict


def _ledger_for(context: ServerContext, name: str) -> Ledger:
    return look(context, lambda ledger: [row for row in ledger.rows if row.of(name)])


def may_take(context: ServerContext, session: Session, name: str | None) -> bool:
    """Tell whether no other agent is at work under a name. None is one that the server picks.

    Ask before the agent's own call, as the reservation that it makes would hide the answer.
    """
    if not name:
        return True
    if holder := sessions.running_as(context, name):
        if holder.key == session.key or not names.gives_way(context, holder):
            return False
        if holder.key == session.parent or names.is_unseen_and_idle(context, holder):
            return True
    if not (agent := context.roster().agent(name)) or gone_agents.why_gone(context, agent):
        return True
    parent = sessions.load(context, session.parent)
    made = (*session.reserved, *(parent.reserved if parent else ()))
    return all(row.id in made for row in _ledger_for(context, name).rows if row.of(name))


def take(context: ServerContext, session: Session, name: str) -> None:
    """Make a name that `may_take` allowed the session's own, if it has none that must stay.

    With a name that a person chose, that it took before or that holds a reservation, it may be
    acting for another agent, so only the reservations that it made count as its own.
    """
    agent, own = context.roster().agent(name), session.name
    if not agent or agent.program in (STAND_IN, gone_agents.PERSON):
        return
    must_stay = own and (
        own in (session.inherited, writer_in(context, context.repository.top))
        or _ledger_for(context, own).of(own)
    )
    made = [each.id for each in _ledger_for(context, name).of(name)]
    with transaction(context.call.database()):
        session = sessions.load(context, session.key) or session
        sessions.change(context, session.key, reserved=tuple({*session.reserved, *made}))
        if not any(same_name(name, each) for each in session.took):
            sessions.change(context, session.key, took=(*session.took, agent.name))
        if not (must_stay or session.took):
            names.rename(context, session, agent.name)
