"""Which agents are gone: those that retired, and those whose session on this host has ended.

No tested server can retire an agent, so its task gets a mark, which every host and client sees.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from agent_mail_adapter.backends.protocol import RETIRED, Profile, Rejected, Reservation
from agent_mail_adapter.backends.shapes import ZONE_STEP
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.models.names import name_key
from agent_mail_adapter.project import name_rules, sessions
from agent_mail_adapter.state.tables import Table
from agent_mail_adapter.state.writes import Write

Gone = Literal["retired", "ended"]
PERSON = "person"
"""The program of a person's mailbox. Its task is the person's name."""


class _Record(NamedTuple):
    """What this host alone knows of an agent. It holds until the agent does something."""

    agent: str
    why: Gone | None
    activity: str
    session_seen: float | None


_ABSENCES = Table("absences", _Record)


def _activity(agent: Profile) -> str:
    """Give the time of its last activity, without the part that the server's zone alters."""
    return f"{agent.active % ZONE_STEP:.3f}"


def _note(context: ServerContext, agent: Profile, why: Gone | None) -> Gone | None:
    session = sessions.named(context, agent.name)
    seen = _Record(agent.name, why, _activity(agent), session.seen if session else None)
    context.state[_ABSENCES].put(seen)
    return why


def has_ended(local: LocalContext, agent: str) -> bool:
    """Tell whether the agent's client is gone. Only of one that a hook has seen is that known."""
    return bool(sessions.named(local, agent)) and not sessions.running_as(local, agent)


def why_gone(context: ServerContext, agent: Profile) -> Gone | None:
    """Tell whether an agent has retired or ended, and has done nothing since."""
    if agent.is_retired:
        return "retired"
    seen = context.state[_ABSENCES].get(agent=agent.name)
    known = seen.why if seen and seen.activity == _activity(agent) else None
    session = sessions.named(context, agent.name)
    if known == "retired" or session is None:
        return known
    if sessions.is_running(session):
        return None
    if seen and seen.session_seen == session.seen:
        return known
    # Whoever used the name after the session's end is at work. A kill leaves no time of its own.
    ended = context.by_server_clock(session.seen)
    is_used = session.process is None and context.backend.times_are_sound() and agent.active > ended
    return _note(context, agent, None if is_used else "ended")


def present(context: ServerContext) -> list[Profile]:
    return [agent for agent in context.roster().agents if not why_gone(context, agent)]


def in_view(context: ServerContext, reservations: Sequence[Reservation]) -> list[Profile]:
    """List the agents that are present, and those that are gone but still hold something."""
    holders = {name_key(reservation.agent) for reservation in reservations}
    agents = context.roster().agents
    return [
        each for each in agents if name_key(each.name) in holders or not why_gone(context, each)
    ]


def registered_again(context: ServerContext, agent: Profile) -> None:
    if context.state[_ABSENCES].get(agent=agent.name) or sessions.named(context, agent.name):
        if sessions.running_as(context, agent.name):
            context.state[_ABSENCES].delete(agent=agent.name)
        else:
            _note(context, agent, None)


@dataclass
class Retire(Intent[ServerContext]):
    operation = "retire"
    doubled_by = ()
    lapses = "when_overdue"

    of: str
    profile: tuple[str, str, str]

    def landed(self, context: ServerContext, write: Write) -> bool:
        agent = context.roster().agent(self.of)
        return agent is not None and agent.is_retired

    def replaces(self, earlier: "Retire") -> bool:
        return earlier.of == self.of


def retire(context: ServerContext, agent: Profile) -> None:
    """Mark the agent as retired. Needs the turn, and a profile that was read during it."""
    why_not = "Registering it again would make another agent."
    if not name_rules.would_double(context, agent):
        profile = (agent.program, agent.model, f"{RETIRED} {agent.task}".rstrip())
        try:
            with context.writing(Retire(agent.name, profile)):
                made = context.backend.register(agent.name, *profile, agent.attachments)
        except Rejected as failure:
            why_not = failure.summary
        else:
            if name_rules.learn(context, agent.name, made.name) and made.is_retired:
                context.note_kept(agent, made)  # This is no sign of life.
                return
            why_not = f"The server answered with {made.name}, and left {agent.name} as it was."
    _note(context, agent, "retired")
    context.call.not_observed.append(
        f"That other hosts see {agent.name} as retired: only this host has the record. {why_not}"
    )
