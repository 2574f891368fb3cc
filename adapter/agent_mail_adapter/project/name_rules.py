"""Knows whether registering a name would reach that agent, or make another.

No server says so, and none can delete an agent. So the setting is read from the server's process
where this host can see it, and is otherwise learned from the first agent too many.
"""

import time
from dataclasses import dataclass
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import Draft, NotSent, Profile, Rejected
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.engine.write_log import Intent
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.state.repository import same_folder
from agent_mail_adapter.state.tables import State, Table
from agent_mail_adapter.state.writes import Write

SETTING = "AGENT_NAME_ENFORCEMENT_MODE"
ALWAYS_AUTO = f"{SETTING}=always_auto"
NOTES = "ama-activity"
"""The thread in which agents that cannot register again keep themselves active."""


class _Registration(NamedTuple):
    agent: str


class _Replacement(NamedTuple):
    asked: str
    given: str


class _Rule(NamedTuple):
    keeps_names: bool


class _Note(NamedTuple):
    agent: str
    at: float


_REGISTRATIONS = Table("registrations", _Registration)
_REPLACEMENTS = Table("replaced_names", _Replacement)
_RULES = Table("name_rules", _Rule)
_NOTES = Table("activity_notes", _Note)


def note_registered(state: State, agent: str) -> None:
    state[_REGISTRATIONS].put(_Registration(agent))


def was_registered_here(state: State, agent: str) -> bool:
    return state[_REGISTRATIONS].get(agent=agent) is not None


def has_registered_any(state: State) -> bool:
    return state[_REGISTRATIONS].get() is not None


def replacement_of(state: State, asked: str) -> str | None:
    """Give the name that the server last gave in place of this one."""
    replacement = state[_REPLACEMENTS].get(asked=asked)
    return replacement.given if replacement else None


def last_note_of(state: State, agent: str) -> float:
    """Give when this host last wrote a note for the agent, or zero."""
    note = state[_NOTES].get(agent=agent)
    return note.at if note else 0


def _mode(context: ServerContext) -> str | None:
    """Read the setting from the server's process, where this host can see that."""
    from agent_mail_adapter.backends.access import is_loopback
    from agent_mail_adapter.backends.ownership import python_servers

    url, root = context.binding.url, context.binding.storage_root
    if not (url and is_loopback(url)):
        return None
    servers = python_servers(lambda server: same_folder(server.storage_root, root))
    return next((server.name_mode for server in servers), None)


def is_set_to_pick(context: ServerContext) -> bool:
    return _mode(context) == "always_auto"


def would_double(context: ServerContext, agent: Profile) -> bool:
    """Tell whether registering this agent again is known to make another."""
    rule = context.state[_RULES].get()
    if (rule and not rule.keeps_names) or replacement_of(context.state, agent.name):
        return True
    if mode := _mode(context):
        return mode == "always_auto"
    return rule is None and context.binding.mode == "mcp" and _has_notes(context, agent)


def _has_notes(context: ServerContext, agent: Profile) -> bool:
    """Tell whether an agent has written notes, as it does where it cannot register again."""
    if last_note_of(context.state, agent.name):
        return True
    try:
        notes, _ = context.backend.thread(NOTES, bodies=False)
    except (NotSent, Rejected):
        return False
    return any(note.sender == agent.name for note in notes)


def learn(context: ServerContext, asked: str, made: str) -> bool:
    """Take note of how the server answered a name, and say whether it kept it."""
    if same_name(made, asked):
        if context.state[_RULES].get() != _Rule(keeps_names=True):
            context.state[_RULES].put(_Rule(keeps_names=True))
        return True
    context.state[_REPLACEMENTS].put(_Replacement(asked, made))
    if was_registered_here(context.state, asked):  # It gave this name, so its form is not why.
        context.state[_RULES].put(_Rule(keeps_names=False))
    return False


@dataclass
class Refresh(Intent[ServerContext]):
    """A sign of an agent's activity: registering it again, or a note. A repeat does no harm."""

    operation = "refresh"
    doubled_by = ()
    lapses = "at_once"

    of: str | None = None
    """The agent, unless it is the caller."""

    def landed(self, context: ServerContext, write: Write) -> bool:
        agent = context.roster().agent(self.of or write.agent)
        started = context.by_server_clock(write.started)
        return agent is not None and agent.counted_active >= started


_NOTE = "This note keeps the server from ending my reservations as idle. It needs no answer."


def write_note(context: ServerContext) -> None:
    """Mail a note to oneself. Besides registering, only sending counts as activity."""
    name = context.me().name
    note = Draft(NOTES, (name,), (), "Still at work", _NOTE, "low", False)
    try:
        with context.writing(Refresh()) as attempt:
            delivery = context.backend.send(name, note, f"{context.call.id}-{attempt.write.id}")
    except Rejected as failure:
        not_refreshed(context, failure.summary)
        return
    if not delivery.copies:
        not_refreshed(context, "A reservation blocks the note that would do it.")
        return
    context.state[_NOTES].put(_Note(name, time.time()))
    context.call.observed.append(
        f"{name} cannot register again on this server, so it kept itself active with a note to "
        f"itself on thread {NOTES}."
    )
    context.reread_roster()


def not_refreshed(context: ServerContext, why: str) -> None:
    context.call.not_observed.append(f"A refresh of {context.call.agent}'s activity. {why}")
