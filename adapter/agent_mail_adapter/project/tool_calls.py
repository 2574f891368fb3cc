"""Which session is behind a command in a shell, or behind a call of a tool of `ama serve`."""

import os
import re
import time
import zlib
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

if TYPE_CHECKING:
    from agent_mail_adapter.state.process_table import Ancestor

_TICK_SECONDS = 0.02
"""A process's start is known no better."""


class _ToolUse(NamedTuple):
    id: str
    session: str
    began: float
    ended: float | None = None
    words: tuple[int, ...] = ()
    """The fingerprint of a shell command."""
    shell: str | None = None
    """The process that was found to run that command."""


_TOOL_USES = Table("tool_uses", _ToolUse)


def _fingerprint(command: str) -> set[int]:
    """Give short checksums of a command's words and pairs of words.

    They outlast quoting and most rewrites, and do not give away a key in the command.
    """
    words = re.findall(r"\w+", command)
    terms = (*words, *map(" ".join, pairwise(words)))
    return {zlib.crc32(term.encode()) & 0xFFFFF for term in terms}


def note(local: LocalContext, session: Session, tool_use: str, command: str = "") -> None:
    """Note that a session is about to use a tool."""
    words = tuple(_fingerprint(command))
    local.state[_TOOL_USES].put(_ToolUse(tool_use, session.key, time.time(), words=words))


def note_end(local: LocalContext, key: str, **which: str) -> bool:
    """Note that a session's tools have ended, or the one with an `id`. Tell if any was noted."""
    rows = local.state[_TOOL_USES]
    running = rows.all(session=key, ended=None, **which)
    rows.put_all(use._replace(ended=time.time()) for use in running)
    return bool(running)


def session_of_shell(local: LocalContext) -> Session | None:
    """Find the session whose shell started this process."""
    around = [client for client in CLIENTS.values() if client.shell_variable in os.environ]
    keys = (f"{client.name}:{os.environ[client.shell_variable]}" for client in around)
    found = [session for key in keys if (session := sessions.load(local, key))]
    # After `/clear` a shell can still have the id of a session that has ended.
    current = [each for each in found if each.process]
    # A client that another one started has the variables of both.
    are_all_named = all(client.shell_variable_is_session for client in around)
    if len(current) == 1 and not current[0].children and are_all_named:
        return current[0]
    if not (above := _nearest(local)):
        return next(iter(current or found), None)
    nearest, shell = above
    session = next((each for each in current if each.client == nearest.client), nearest)
    if session.children and CLIENTS[session.client].sub_agents_look_alike:
        return sessions.load(local, _runner_of(local, session, shell)) or session
    return session


def _runner_of(local: LocalContext, parent: Session, shell: "Ancestor") -> str | None:
    """Find which of a parent and its sub-agents asked for a shell.

    It is one whose command was due when the shell started. Among several, the words decide.
    """
    rows, words = local.state[_TOOL_USES], _fingerprint(shell.command)

    def likeness(use: _ToolUse) -> tuple[float, int]:
        shared = len(words.intersection(use.words))
        return shared / len(use.words), shared

    with transaction(local.state.connection):
        uses = [use for key in (parent.key, *parent.children) for use in rows.all(session=key)]
        if known := next((use for use in uses if use.shell == shell.identity), None):
            return known.session
        due = [
            use
            for use in uses
            if use.words and not use.shell
            if use.began - _TICK_SECONDS <= shell.started <= (use.ended or shell.started)
        ]
        if not (best := max(due, key=likeness, default=None)):
            return None
        if any(use.session != best.session and likeness(use) == likeness(best) for use in due):
            raise refused(
                "caller_unclear",
                "Another agent of this session runs the same command now, so it is not known who "
                "is calling; run it again with a comment of your own at its end.",
            )
        rows.put(best._replace(shell=shell.identity))
    return best.session


def session_of_tool_call(
    local: LocalContext, meta: Mapping[str, object], arguments: Mapping[str, object]
) -> Session | None:
    """Find the session that called a tool of this `ama serve`, which sub-agents may share."""
    for client in CLIENTS.values():
        if not (id_ := client.caller(meta, arguments)):
            continue
        key = f"{client.name}:{id_}"
        if client.calls_name_tool_use and (use := local.state[_TOOL_USES].get(id=str(id_))):
            local.state[_TOOL_USES].delete(id=use.id)
            key = use.session
        if session := sessions.load(local, key):
            return session
    return nearest[0] if (nearest := _nearest(local)) else None


def _nearest(local: LocalContext) -> "tuple[Session, Ancestor] | None":
    """Find the session of the nearest client above this process, and what that client started."""
    from agent_mail_adapter.state import process_table

    for below, process in pairwise(process_table.lineage()):
        if session := sessions.latest_in(local, process.identity):
            return session, below
    return None
