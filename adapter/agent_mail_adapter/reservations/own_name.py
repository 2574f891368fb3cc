"""Letting an agent keep the name under which it registers or reserves by itself.

Whether the name is free is decided before the call, as its own reservation would hide that.
"""

from agent_mail_adapter.engine.visit import STAND_IN, Visit
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.project import gone_agents, sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import writer_in
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import names


def _ledger_for(visit: Visit, name: str) -> Ledger:
    return look(visit, lambda ledger: [row for row in ledger.rows if row.of(name)])


def may_take(visit: Visit, session: Session, name: str | None) -> bool:
    """Tell whether no other agent is at work under a name. None is one that the server picks."""
    if not name:
        return True
    if holder := sessions.running_as(visit, name):
        if holder.key == session.key or not names.gives_way(visit, holder):
            return False
        if holder.key == session.parent or names.is_unseen_and_idle(visit, holder):
            return True
    if not (agent := visit.roster().agent(name)) or gone_agents.why_gone(visit, agent):
        return True
    parent = sessions.load(visit, session.parent)
    made = (*session.reserved, *(parent.reserved if parent else ()))
    return all(row.id in made for row in _ledger_for(visit, name).rows if row.of(name))


def take(visit: Visit, session: Session, name: str) -> None:
    """Make a name that `may_take` allowed the session's own, if it has none that must stay.

    With a name that a person chose, that it took before or that holds a reservation, it may be
    acting for another agent, so only the reservations that it made count as its own.
    """
    agent, own = visit.roster().agent(name), session.name
    if not agent or agent.program in (STAND_IN, gone_agents.PERSON):
        return
    must_stay = own and (
        own in (session.inherited, writer_in(visit, visit.repository.top))
        or _ledger_for(visit, own).of(own)
    )
    made = [each.id for each in _ledger_for(visit, name).of(name)]
    with transaction(visit.call.database()):
        session = sessions.load(visit, session.key) or session
        sessions.change(visit, session.key, reserved=tuple({*session.reserved, *made}))
        if not any(same_name(name, each) for each in session.took):
            sessions.change(visit, session.key, took=(*session.took, agent.name))
        if not (must_stay or session.took):
            names.rename(visit, session, agent.name)
