"""A lease lasts as long as its receipt said: no call through this host lets the idle sweep take it.

Listing, reserving and sending each make the server sweep the leases of idle agents. So before any
of them, each idle agent that this host promised a lease is registered again, unchanged.
"""

from agent_mail_adapter.backends.protocol import NotSent, Profile, Rejected
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.project import naming
from agent_mail_adapter.reservations import holdings
from agent_mail_adapter.reservations.activity import idle_seconds, register_again

_SHARE_OF_THE_LIMIT = 2 / 3


def _at_risk(call: Call) -> set[str]:
    since = call.backend.now() - idle_seconds(call) * _SHARE_OF_THE_LIMIT
    idle = (agent.name for agent in call.roster().agents if agent.counted_active < since)
    return {name for name in idle if holdings.promised(call, name)}


def keep_promises(call: Call) -> None:
    if not _at_risk(call):
        return
    with call.turn():
        call.reread_roster()  # A profile from before the wait could undo a newer one.
        at_risk = _at_risk(call)
        for agent in call.roster().agents:
            if agent.name in at_risk:
                _keep(call, agent)
    call.reread_roster()


def _keep(call: Call, agent: Profile) -> None:
    try:
        if naming.would_double(call, agent):
            why = "Registering it again would make another agent."
        elif (made := register_again(call, agent)).name == agent.name:
            call.note_kept(agent, made)
            return
        else:
            why = f"The server answered by making {made.name}."
    except NotSent as failure:
        if failure.code != "forbidden":
            raise
        why = failure.summary
    except Rejected as failure:
        why = failure.summary
    call.not_observed.append(f"That the idle sweep spares the reservations of {agent.name}. {why}")
