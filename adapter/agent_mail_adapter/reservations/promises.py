"""A lease lasts as long as its receipt said: no call through this host lets the idle sweep take it.

Listing, reserving and sending each make the server sweep the leases of idle agents. So before any
of them, each idle agent that this host promised a lease is registered again, unchanged.
"""

from agent_mail_adapter.backends.protocol import NotSent, Profile, Rejected
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.project import naming
from agent_mail_adapter.reservations import holdings
from agent_mail_adapter.reservations.activity import idle_seconds, register_again

_SHARE_OF_THE_LIMIT = 2 / 3


def _at_risk(visit: Visit) -> set[str]:
    since = visit.backend.now() - idle_seconds(visit) * _SHARE_OF_THE_LIMIT
    idle = (agent.name for agent in visit.roster().agents if agent.counted_active < since)
    return {name for name in idle if holdings.promised(visit, name)}


def keep_promises(visit: Visit) -> None:
    if not _at_risk(visit):
        return
    with visit.writes.turn():
        visit.reread_roster()  # A profile from before the wait could undo a newer one.
        at_risk = _at_risk(visit)
        for agent in visit.roster().agents:
            if agent.name in at_risk:
                _keep(visit, agent)
    visit.reread_roster()


def _keep(visit: Visit, agent: Profile) -> None:
    try:
        if naming.would_double(visit, agent):
            why = "Registering it again would make another agent."
        elif (made := register_again(visit, agent)).name == agent.name:
            visit.note_kept(agent, made)
            return
        else:
            why = f"The server answered by making {made.name}."
    except NotSent as failure:
        if failure.code != "forbidden":
            raise
        why = failure.summary
    except Rejected as failure:
        why = failure.summary
    visit.call.not_observed.append(
        f"That the idle sweep spares the reservations of {agent.name}. {why}"
    )
