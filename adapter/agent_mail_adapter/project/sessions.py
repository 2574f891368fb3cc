"""One identity for each running agent, on which its hooks, shell and MCP tools agree.

A session is a client's own record of one agent or sub-agent, and keeps its id over a resume. Hooks
note each session that they see. It gets a name on the server only when it first needs one.
"""

import os
import re
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.models.request import DAY
from agent_mail_adapter.project.clients.records import CLIENTS
from agent_mail_adapter.state.database import transaction

_SESSION, _BY_PROCESS, _BY_NAME = "session", "session of process", "session of agent"
_BY_TOOL_USE = "session of tool use"
_KEPT_SECONDS = 90 * DAY
_SHELL_MARK = "# ama:"
ID = r"[\w.@+-]{1,100}"
"""Of a session. It must be harmless in the comment of a command."""
SESSION_ARGUMENT = "ama_session"
"""OpenCode's plugin adds this to the arguments of each call of an `ama serve` tool."""


class Session(NamedTuple):
    key: str
    """`CLIENT:ID`."""
    parent: str | None
    process: str | None
    """The client's, until the session ends."""
    model: str
    seen: float
    inherited: str | None = None
    """The client's own `AGENT_NAME`, which the shells of its sub-agents have too."""
    name: str | None = None
    is_registered: bool = False
    children: Sequence[str] = ()

    @property
    def client(self) -> str:
        return self.key.partition(":")[0]

    @property
    def run(self) -> str:
        """Differs after a resume."""
        return f"{zlib.crc32(f'{self.key} {self.process}'.encode()):08x}"


@contextmanager
def site_at(project: str, home: str) -> Iterator[Site]:
    """For finding out who calls, which is part of no receipt."""
    call = Call("whoami", home)
    with call.cleanup:
        yield site_of(call, repository_at(project))


def load(site: Site, key: str | None) -> Session | None:
    stored = site.memory.get(_SESSION, key) if key else None
    return Session(*stored) if stored else None


def named(site: Site, agent: str) -> Session | None:
    """The last session on this host that had this name."""
    session = load(site, site.memory.get(_BY_NAME, agent))
    return session if session and (session.name or "").lower() == agent.lower() else None


def change(site: Site, key: str, **changes: object) -> Session:
    with transaction(site.call.database()):
        session = Session(*site.memory.get(_SESSION, key))._replace(**changes)  # type: ignore[arg-type]
        site.memory.set(_SESSION, session, key)
        if session.name and "name" in changes:
            site.memory.set(_BY_NAME, key, session.name)
    return session


def is_running(session: Session) -> bool:
    from agent_mail_adapter.state import process_table

    return session.process is not None and not process_table.has_ended(session.process)


def running_as(site: Site, agent: str) -> Session | None:
    session = named(site, agent)
    return session if session and is_running(session) else None


def is_free_for(site: Site, agent: str, session: Session) -> bool:
    """One exported `AGENT_NAME` must not make two running agents one."""
    other = running_as(site, agent)
    return other is None or other.key == session.key


def noted(site: Site, key: str, parent: str | None, model: str, start: str = "") -> Session:
    """The session of the hook that this process is. `start` is how it starts, if it does now."""
    known = load(site, key)
    if known and known.process and not start:
        return known
    from agent_mail_adapter.state import process_table

    process = process_table.client_above()
    with transaction(site.call.database()):
        session = load(site, key) or Session(key, parent, process, model, 0)
        site.memory.set(_SESSION, session, key)
        if session.process != process:  # Those of a killed client were not seen to end.
            for child in filter(None, (load(site, each) for each in session.children)):
                end(site, child)
        given = os.environ.get("AGENT_NAME", "").strip() or None
        cleared = given and start == "clear" and running_as(site, given)
        if cleared and cleared.process == process:  # Its last hook may still be on its way.
            change(site, cleared.key, process=None)
        is_given = not parent and (not session.name or given != session.inherited)
        names = filter(None, (given if is_given else None, session.name))
        name = next((each for each in names if is_free_for(site, each, session)), None)
        session = change(
            site,
            key,
            process=process,
            seen=time.time(),
            inherited=given,
            name=name,
            is_registered=session.is_registered and name == session.name,
        )
        if parent:
            children = noted(site, parent, None, model).children
            change(site, parent, children=list(dict.fromkeys((*children, key))))
        else:
            site.memory.set(_BY_PROCESS, key, process)
    return session


def end(site: Site, session: Session) -> None:
    """Its name stays, for a resume."""
    change(site, session.key, process=None, children=(), seen=time.time())
    if session.parent:
        return
    everyone = [Session(*stored) for stored in site.memory.all(_SESSION).values()]
    old = [each for each in everyone if each.seen < time.time() - _KEPT_SECONDS]
    site.memory.update(_SESSION, {each.key: None for each in old if not is_running(each)})
    family = {session.key, *session.children}
    for kind in (_BY_PROCESS, _BY_TOOL_USE):
        site.memory.update(
            kind, {n: None for n, key in site.memory.all(kind).items() if key in family}
        )


def marked(command: str, session: Session) -> str:
    """With a comment, because a variable in front would spoil the user's rules for commands."""
    mark = f"{_SHELL_MARK}{session.key}"
    # At the end, it could become part of a heredoc or of a continued line.
    is_open = "\n" in command or command.endswith("\\")
    return f"{mark}\n{command}" if is_open else f"{command} {mark}"


def note_tool_use(site: Site, session: Session, tool_use: str) -> None:
    site.memory.set(_BY_TOOL_USE, session.key, tool_use)


def of_shell(site: Site) -> Session | None:
    """The session whose shell started this process."""
    keys = (f"{name}:{os.environ.get(client.id_variable)}" for name, client in CLIENTS.items())
    found = [session for key in keys if (session := load(site, key))]
    # After `/clear` a shell can still have the id of a session that has ended.
    current = [each for each in found if each.process]
    # A client that another one started has the variables of both.
    if len(current) == 1 and not current[0].children and "GEMINI_CLI" not in os.environ:
        return current[0]
    nearest = _nearest(site)
    if nearest and not nearest.parent:
        return next((each for each in current if each.client == nearest.client), nearest)
    return nearest or next(iter(current or found), None)


def of_tool_call(site: Site, meta: Mapping[str, object], argument: object) -> Session | None:
    """The session that called a tool of this `ama serve`, which sub-agents may share."""
    tool_use = str(meta.get("claudecode/toolUseId"))
    keys = (site.memory.get(_BY_TOOL_USE, tool_use), f"codex:{meta.get('threadId')}")
    site.memory.set(_BY_TOOL_USE, None, tool_use)
    found = (load(site, key) for key in (*keys, f"opencode:{argument}"))
    return next(filter(None, found), None) or _nearest(site)


def _nearest(site: Site) -> Session | None:
    from agent_mail_adapter.state import process_table

    for process, command in process_table.ancestors():
        if session := load(site, site.memory.get(_BY_PROCESS, process)):
            return session
        marks = re.findall(rf"{_SHELL_MARK}(\w+:{ID})", command)
        if marks and (session := load(site, marks[-1])):
            return session
    return None
