"""Letting an agent keep the name under which it registers or reserves by itself.

Whether the name is free is decided before the call, as its own reservation would hide that.
"""

from agent_mail_adapter.engine.visit import STAND_IN, Visit
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.project import absence, sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.project.worktrees import writer_in
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.work import names


def _ledger_for(visit: Visit, name: str) -> Ledger:
    return look(visit, lambda ledger: [row for row in ledger.rows if row.of(name)])


def may_take(visit: Visit, name: str | None) -> bool:
    """Tell whether no agent is at work under a name. None stands for one that the server picks."""
    if not name:
        return True
    if holder := sessions.running_as(visit, name):
        return names.gives_way(visit, holder)
    if not (agent := visit.roster().agent(name)) or absence.why_gone(visit, agent):
        return True
    return not any(row.of(name) for row in _ledger_for(visit, name).rows)


def take(visit: Visit, session: Session, name: str) -> None:
    """Make a name that `may_take` allowed the session's own, if it has none that must stay.

    With a name that a person chose, that it took before or that holds a reservation, it is acting
    for another agent.
    """
    agent, own = visit.roster().agent(name), session.name
    if not agent or agent.program in (STAND_IN, absence.PERSON):
        return
    must_stay = own and (
        own in (session.inherited, writer_in(visit, visit.repository.top))
        or _ledger_for(visit, own).of(own)
    )
    with transaction(visit.call.database()):
        session = sessions.load(visit, session.key) or session
        if not any(same_name(name, each) for each in session.took):
            sessions.change(visit, session.key, took=(*session.took, agent.name))
        if not (must_stay or session.took):
            names.rename(visit, session, agent.name)
