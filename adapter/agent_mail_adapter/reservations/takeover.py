"""`register`, without silently taking the name of an agent that is at work elsewhere.

A restart on a fresh machine cannot be told from a namesake with the same profile. That case is
allowed and reported, and those that show a second agent are refused.
"""

import os
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Profile
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import STAND_IN, Visit
from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.project import gone_agents, name_rules, registration, sessions, tool_calls
from agent_mail_adapter.project.registration import Registration
from agent_mail_adapter.project.worktrees import named_worktree
from agent_mail_adapter.reservations.idle_sweep import idle_seconds
from agent_mail_adapter.reservations.ledger import spoken
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.work.names import gives_way


class _Seat(NamedTuple):
    """Where on this host a name was last registered, and as what."""

    agent: str
    project: str
    worktree: str | None
    program: str
    model: str

    def is_apart_from(self, other: "_Seat") -> bool:
        if self.worktree and other.worktree:
            return self.worktree != other.worktree
        places = {other.project, other.worktree} - {None}
        return not places & {self.project, self.worktree}


_SEATS = Table("seats", _Seat)


class _Rival(NamedTuple):
    signs: str
    is_certain: bool


def _rival(visit: Visit, asked: Registration, agent: Profile, seat: _Seat) -> _Rival | None:
    if gone_agents.why_gone(visit, agent):
        return None
    if session := sessions.running_as(visit, agent.name):
        caller = tool_calls.session_of_shell(visit)
        if caller and (caller.process == session.process or gives_way(visit, session)):
            return None
        return _Rival(f"is the name of a running {session.client} session on this host", True)

    before = visit.state[_SEATS].get(agent=agent.name)
    is_from_here = (
        (before.program, before.model) == (agent.program, agent.model)
        if before
        else name_rules.was_registered_here(visit.state, agent.name)
    )
    if not is_from_here:
        where = "through another host or client"
    elif before and before.is_apart_from(seat) and os.path.isdir(before.worktree or before.project):
        where = f"in {before.worktree or before.project}"
    else:
        return None

    if held := look(visit, lambda ledger: ledger.of(agent.name)).of(agent.name):
        profile = (asked.program, asked.model, asked.task or agent.task)
        is_other = is_from_here or profile != (agent.program, agent.model, agent.task)
        return _Rival(f"was registered {where}, and holds {spoken(held)}", bool(is_other))
    idle = max(0, visit.backend.now() - agent.active)
    if idle < idle_seconds(visit):
        is_other = not is_from_here and asked.program != agent.program
        return _Rival(f"was registered {where}, and active {spoken_span(idle)} ago", is_other)
    return None


def register(visit: Visit, asked: Registration, *, take_over: bool) -> Verdict:
    worktree = asked.worktree and named_worktree(visit, asked.worktree)
    seat = _Seat(asked.agent or "", visit.repository.top, worktree, asked.program, asked.model)
    with visit.writes.turn():
        agent = visit.roster().agent(asked.agent or "")
        is_own_retry = visit.writes.attempts(registration.Register, asked.agent or "")
        rival = None
        if agent and agent.program not in (STAND_IN, gone_agents.PERSON) and not is_own_retry:
            rival = _rival(visit, asked, agent, seat)
        if agent and rival and rival.is_certain and not take_over:
            return refused(
                "name_at_work",
                f"{agent.name} {rival.signs}, so nothing was registered; choose another name, or "
                f"give {visit.call.named('take_over')} if that was you and has stopped.",
                agents=receipt_parts.agents([agent]),
            )
        if asked.agent and not agent:  # The reply may be lost, and the name is then still ours.
            visit.state[_SEATS].put(seat)
        verdict = registration.register(visit, asked)
        visit.state[_SEATS].put(seat._replace(agent=visit.call.agent or ""))
    if rival:
        verdict.code = "name_shared"
        verdict.summary += (
            f" It {rival.signs}. Unless that was you, register another name: two agents under one "
            "name never conflict, and would edit the same files."
        )
    return verdict
