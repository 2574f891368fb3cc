"""One identity for each running agent, on which its hooks, shell and MCP tools agree.

A session is a client's own record of one agent or sub-agent, and keeps its id over a resume. Hooks
note each session that they see. It gets a name on the server only when it first needs one.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.events import Event
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

_SHELL_MARK = "# ama:"
_ID = r"[\w.@+-]{1,100}"
"""A session's id. It must be harmless in the comment of a command."""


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
    children: tuple[str, ...] = ()
    started: float = 0

    @property
    def client(self) -> str:
        return self.key.partition(":")[0]


class _ToolUse(NamedTuple):
    id: str
    session: str


_SESSIONS = Table("sessions", Session)
_TOOL_USES = Table("tool_uses", _ToolUse)


@contextmanager
def site_at(project: str, home: str) -> Iterator[Site]:
    """Open a site for finding out who calls, which is part of no receipt."""
    call = Call("whoami", home)
    with call.cleanup:
        yield site_of(call, repository_at(project))


def load(site: Site, key: str | None) -> Session | None:
    return site.state[_SESSIONS].get(key=key) if key else None


def _latest(sessions: Iterable[Session]) -> Session | None:
    return max(sessions, key=lambda session: session.started, default=None)


def all_named(site: Site, agent: str) -> list[Session]:
    return site.state[_SESSIONS].all(name=agent)


def named(site: Site, agent: str) -> Session | None:
    """The session on this host that has this name, or else the last one that had it."""
    found = all_named(site, agent)
    return _latest(filter(is_running, found) if found[1:] else ()) or _latest(found)


def store(site: Site, session: Session) -> None:
    site.state[_SESSIONS].put(session)


def change(site: Site, key: str, **changes: Any) -> Session:
    with transaction(site.call.database()):
        [stored] = site.state[_SESSIONS].all(key=key)
        store(site, session := stored._replace(**changes))
    return session


def is_running(session: Session) -> bool:
    from agent_mail_adapter.state import process_table

    return session.process is not None and not process_table.has_ended(session.process)


def running_as(site: Site, agent: str) -> Session | None:
    session = named(site, agent)
    return session if session and is_running(session) else None


def is_free_for(site: Site, agent: str, session: Session) -> bool:
    """Tell whether no other running session has this name, as one `AGENT_NAME` could give it."""
    other = running_as(site, agent)
    return other is None or other.key == session.key


def _key(client: CodingClient, id_: str, field: str) -> str:
    if not re.fullmatch(_ID, id_):
        raise invalid("event", f"has no usable {field}")
    return f"{client.name}:{id_}"


def key_of(client: CodingClient, event: Event) -> str:
    """Return the key of the agent or sub-agent that an event is about."""
    if event.sub_agent:
        return _key(client, event.sub_agent, "agent_id")
    return _key(client, event.session, "session_id")


def of_event(site: Site, client: CodingClient, event: Event) -> Session:
    """Note the session whose hook this process is, and return it."""
    key = key_of(client, event)
    parent = _key(client, event.session, "session_id") if event.sub_agent else None
    model = " ".join(printable(event.model).split())[:128] or "unknown"
    session = noted(site, key, parent, model, event.start)
    return session if model in ("unknown", session.model) else change(site, key, model=model)


def noted(site: Site, key: str, parent: str | None, model: str, start: str = "") -> Session:
    """Store a session that is new or runs again. `start` is how it starts, if it does now."""
    known = load(site, key)
    if known and known.process and not start:
        return known
    from agent_mail_adapter.state import process_table

    process = process_table.client_above()
    with transaction(site.call.database()):
        session = load(site, key) or Session(key, parent, process, model, 0)
        store(site, session)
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
            started=time.time(),
            inherited=given,
            name=name,
            is_registered=session.is_registered and name == session.name,
        )
        if parent:
            children = noted(site, parent, None, model).children
            change(site, parent, children=tuple(dict.fromkeys((*children, key))))
    return session


def end(site: Site, session: Session) -> None:
    """Mark a session as ended. Its name stays, for a resume."""
    change(site, session.key, process=None, children=(), seen=time.time())


def marked(command: str, session: Session) -> str:
    """Name the session in a comment, as a variable would spoil the user's rules for commands."""
    mark = f"{_SHELL_MARK}{session.key}"
    # At the end, it could become part of a heredoc or of a continued line.
    is_open = "\n" in command or command.endswith("\\")
    return f"{mark}\n{command}" if is_open else f"{command} {mark}"


def note_tool_use(site: Site, session: Session, tool_use: str) -> None:
    site.state[_TOOL_USES].put(_ToolUse(tool_use, session.key))


def of_shell(site: Site) -> Session | None:
    """Find the session whose shell started this process."""
    around = [client for client in CLIENTS.values() if client.shell_variable in os.environ]
    keys = (f"{client.name}:{os.environ[client.shell_variable]}" for client in around)
    found = [session for key in keys if (session := load(site, key))]
    # After `/clear` a shell can still have the id of a session that has ended.
    current = [each for each in found if each.process]
    # A client that another one started has the variables of both.
    are_all_named = all(client.shell_variable_is_session for client in around)
    if len(current) == 1 and not current[0].children and are_all_named:
        return current[0]
    nearest = _nearest(site)
    if nearest and not nearest.parent:
        return next((each for each in current if each.client == nearest.client), nearest)
    return nearest or next(iter(current or found), None)


def of_tool_call(
    site: Site, meta: Mapping[str, object], arguments: Mapping[str, object]
) -> Session | None:
    """Find the session that called a tool of this `ama serve`, which sub-agents may share."""
    for client in CLIENTS.values():
        if not (id_ := client.caller(meta, arguments)):
            continue
        key = f"{client.name}:{id_}"
        if client.calls_name_tool_use and (use := site.state[_TOOL_USES].get(id=str(id_))):
            site.state[_TOOL_USES].delete(id=use.id)
            key = use.session
        if session := load(site, key):
            return session
    return _nearest(site)


def _nearest(site: Site) -> Session | None:
    from agent_mail_adapter.state import process_table

    for process, command in process_table.ancestors():
        if session := _latest(site.state[_SESSIONS].all(process=process, parent=None)):
            return session
        marks = re.findall(rf"{_SHELL_MARK}(\w+:{_ID})", command)
        if marks and (session := load(site, marks[-1])):
            return session
    return None
