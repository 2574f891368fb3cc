"""Whether registering a name would reach that agent, or make another.

No server says so, and none can delete an agent. So the setting is read from the server's process
where this host can see it, and is otherwise learned from the first agent too many.
"""

import time

from agent_mail_adapter.backends.protocol import Draft, NotSent, Profile, Rejected
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.state.repository import same_folder

SETTING = "AGENT_NAME_ENFORCEMENT_MODE"
ALWAYS_AUTO = f"{SETTING}=always_auto"
NOTES = "ama-activity"
"""The thread in which agents that cannot register again keep themselves active."""


def _mode(visit: Visit) -> str | None:
    """None where the server's process cannot be seen."""
    from agent_mail_adapter.backends.mcp.http import is_loopback
    from agent_mail_adapter.backends.ownership import python_servers

    url, root = visit.binding.url, visit.binding.storage_root
    if not (url and is_loopback(url)):
        return None
    servers = python_servers(lambda server: same_folder(server.storage_root, root))
    return next((server.name_mode for server in servers), None)


def is_set_to_pick(visit: Visit) -> bool:
    return _mode(visit) == "always_auto"


def would_double(visit: Visit, agent: Profile) -> bool:
    """Whether registering this agent again is known to make another."""
    keeps_names = visit.memory.get("keeps_names")
    if keeps_names is False or visit.memory.get("replaced_name", agent.name):
        return True
    if mode := _mode(visit):
        return mode == "always_auto"
    return keeps_names is None and visit.binding.mode == "mcp" and _has_notes(visit, agent)


def _has_notes(visit: Visit, agent: Profile) -> bool:
    """Its notes show what another host has found out."""
    if visit.memory.get("noted", agent.name):
        return True
    try:
        notes, _ = visit.backend.thread(NOTES, bodies=False)
    except (NotSent, Rejected):
        return False
    return any(note.sender == agent.name for note in notes)


def learn(visit: Visit, asked: str, made: str) -> bool:
    """Take note of how the server answered a name, and say whether it kept it."""
    if made.lower() == asked.lower():
        if not visit.memory.get("keeps_names"):
            visit.memory.set("keeps_names", True)
        return True
    visit.memory.set("replaced_name", made, asked)
    if visit.memory.get("registered", asked):  # It gave this name itself, so its form is not why.
        visit.memory.set("keeps_names", False)
    return False


def is_about_form(failure: Rejected) -> bool:
    """Whether the server turned a name down for not being one of its own kind."""
    return any(words in failure.summary for words in ("adjective+noun", "' looks like a"))


_NOTE = "This note keeps the server from ending my reservations as idle. It needs no answer."


def write_note(visit: Visit) -> None:
    """Mail to oneself: besides registering, sending is all that the server counts as activity."""
    name = visit.me().name
    note = Draft(NOTES, (name,), (), "Still at work", _NOTE, "low", False)
    try:
        with visit.writing("refresh", {}) as write:
            delivery = visit.backend.send(name, note, f"{visit.call.id}-{write.id}")
    except Rejected as failure:
        not_refreshed(visit, failure.summary)
        return
    if not delivery.copies:
        not_refreshed(visit, "A reservation blocks the note that would do it.")
        return
    visit.memory.set("noted", time.time(), name)
    visit.call.observed.append(
        f"{name} cannot register again on this server, so it kept itself active with a note to "
        f"itself on thread {NOTES}."
    )
    visit.reread_roster()


def not_refreshed(visit: Visit, why: str) -> None:
    visit.call.not_observed.append(f"A refresh of {visit.call.agent}'s activity. {why}")
