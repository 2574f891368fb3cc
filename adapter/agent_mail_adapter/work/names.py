"""Which name a session starts with, and which one it takes by registering or reserving under it.

A name never leaves an agent that is at work or whose client is seen to run, unless that agent only
prepared it for another.
"""

import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.events import Event
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.work import records
from agent_mail_adapter.work.agents import Agents, earlier_in_terminal

if TYPE_CHECKING:
    from agent_mail_adapter.state.process_table import InTerminal


def at_start(local: LocalContext, event: Event, session: Session, process: str) -> Iterator[str]:
    """Yield the names that a starting session may have, the best first.

    Each is first taken from a session that should give it up. `session` is as it was stored.
    """
    from agent_mail_adapter.state import process_table

    client, given = CLIENTS[session.client], sessions.name_in(os.environ)
    is_new_choice = not session.name or given != session.inherited
    earlier = [] if session.parent else earlier_in_terminal(local, process)
    if not session.parent and client.shares_process(process_table.command_of(process) or ""):
        given, terminals = _given_in_terminal(session.client, event.folder, given)
        # A name that only one terminal has shows which sessions were that terminal's.
        named = sessions.all_named(local, given) if given and terminals == 1 else []
        earlier = [each for each in named if each.process == process and each.name not in each.took]
    before = sessions.latest(each for each in earlier if each.name and each.key != session.key)
    in_terminal = {each.key for each in earlier}
    wanted = given if is_new_choice and not session.parent else None
    for name in filter(None, (wanted, session.name, before and before.name)):
        holder = sessions.running_as(local, name)
        if holder and holder.key != session.key and holder.key in in_terminal:
            # The last hook of a session that was cleared may still be on its way.
            if event.start == "clear" or not Agents(local).is_at_work(holder.key):
                sessions.change(local, holder.key, process=None)
        else:
            _free(local, session.key, name, is_given=name == wanted)
        yield name


def terminals_of(client: CodingClient) -> "list[InTerminal]":
    """List this user's terminals that run a client, apart from its shared server."""
    from agent_mail_adapter.state import process_table

    return [
        each
        for each in process_table.in_terminals(client.name)
        if not client.shares_process(" ".join(each.words))
        if each.environment.get("HOME") == os.environ.get("HOME")
    ]


def _given_in_terminal(program: str, folder: str, own: str | None) -> tuple[str | None, int]:
    """Find the `AGENT_NAME` of the terminal behind a shared server, which has the first one's.

    It is known only if all terminals that can be working in this folder have the same. Return it,
    and how many terminals in any folder have it.
    """
    terminals = terminals_of(CLIENTS[program])
    if not terminals:  # A program started the server for itself.
        return own, 0
    names = {sessions.name_in(each.environment) for each in terminals if each.may_work_in(folder)}
    name = names.pop() if len(names) == 1 else None
    return name, sum(sessions.name_in(each.environment) == name for each in terminals)


def gives_way(local: LocalContext, holder: Session, *, is_given: bool = False) -> bool:
    """Tell whether a running session's name may go to the agent that this process belongs to.

    `is_given` says that the agent was started with the name, and does not just ask for it.
    """
    from agent_mail_adapter.state import process_table

    if is_unseen_and_idle(local, holder):
        return True
    if not (holder.name and holder.took and same_name(holder.name, holder.took[0])):
        return False
    if not is_given and records.work(local, session=holder.key):
        return False
    # It has acted under several names, or has started this agent's client.
    above = [each.identity for each in process_table.lineage()]
    clients = [each for each in above if sessions.latest_in(local, each)]
    return len(holder.took) > 1 or holder.process in clients[1:]


def is_unseen_and_idle(local: LocalContext, session: Session) -> bool:
    from agent_mail_adapter.state import process_table

    is_seen = process_table.can_see(session.process or "")
    return not (is_seen or Agents(local).is_at_work(session.key))


def _free(local: LocalContext, key: str, name: str, *, is_given: bool = False) -> None:
    """Take a name from the other session that runs under it, if that one gives way."""
    holder = sessions.running_as(local, name)
    if not holder or holder.key == key or not gives_way(local, holder, is_given=is_given):
        return
    if is_unseen_and_idle(local, holder):
        sessions.end(local, holder)
    else:
        former = sessions.load(local, _former_key(holder))
        sessions.change(local, holder.key, name=former and former.name, is_registered=False)


def _former_key(session: Session) -> str:
    return f"{session.key} before"


def rename(local: LocalContext, session: Session, name: str) -> None:
    """Give a session a registered name, unless another has it. Call this in a transaction."""
    _free(local, session.key, name)
    if not sessions.is_free_for(local, name, session):
        return
    if session.name:  # An ended session keeps the old name, so that it counts as gone from here.
        former = Session(_former_key(session), None, None, session.model, time.time())
        sessions.store(local, former._replace(name=session.name))
    sessions.change(local, session.key, name=name, is_registered=True)
