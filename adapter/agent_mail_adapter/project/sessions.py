"""One identity for each running agent, on which its hooks, shell and MCP tools agree.

A session is a client's own record of one agent or sub-agent, and keeps its id over a resume. Hooks
note each session that they see. It gets a name on the server only when it first needs one.
"""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.models.request import DAY
from agent_mail_adapter.project.coding_clients import CLIENTS
from agent_mail_adapter.storage.database import transaction

_SESSION, _BY_PROCESS, _BY_NAME = "session", "session of process", "session of agent"
_BY_TOOL_USE = "session of tool use"
_KEPT_SECONDS = 90 * DAY
_SHELL_MARK = "# ama:"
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
    return load(site, site.memory.get(_BY_NAME, agent))


def change(site: Site, key: str, **changes: object) -> Session:
    with transaction(site.call.database()):
        session = Session(*site.memory.get(_SESSION, key))._replace(**changes)  # type: ignore[arg-type]
        site.memory.set(_SESSION, session, key)
        if session.name:
            site.memory.set(_BY_NAME, key, session.name)
    return session


def is_running(session: Session) -> bool:
    from agent_mail_adapter.storage import process_table

    return session.process is not None and not process_table.has_ended(session.process)


def is_free_for(site: Site, agent: str, process: str | None) -> bool:
    """One exported `AGENT_NAME` must not make two running agents one."""
    other = named(site, agent)
    return other is None or other.process == process or not is_running(other)


def noted(site: Site, key: str, parent: str | None, model: str, *, anew: bool = False) -> Session:
    """The session of the hook that this process is. `anew` is for its start or resume."""
    known = load(site, key)
    if known and known.process and not anew:
        return known
    from agent_mail_adapter.storage import process_table

    process = process_table.client_above()
    with transaction(site.call.database()):
        inherited = os.environ.get("AGENT_NAME", "").strip() or None
        session = load(site, key) or Session(key, parent, process, model, 0)
        is_given = inherited and not parent and not session.is_registered
        name = inherited if is_given else session.name
        if name and not is_free_for(site, name, process):
            name = session.name if session.is_registered else None
        site.memory.set(_SESSION, session, key)
        now = time.time()
        session = change(site, key, process=process, seen=now, inherited=inherited, name=name)
        if parent:
            children = noted(site, parent, None, model).children
            change(site, parent, children=list(dict.fromkeys((*children, key))))
        elif process:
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
    gap = "\n" if "\n" in command else " "
    return f"{command}{gap}{_SHELL_MARK}{session.key}"


def note_tool_use(site: Site, session: Session, tool_use: str) -> None:
    site.memory.set(_BY_TOOL_USE, session.key, tool_use)


def of_shell(site: Site) -> Session | None:
    """The session whose shell started this process."""
    keys = (f"{name}:{os.environ.get(client.id_variable)}" for name, client in CLIENTS.items())
    found = [session for key in keys if (session := load(site, key))]
    # A client that another one started has the variables of both.
    if len(found) == 1 and not found[0].children and "GEMINI_CLI" not in os.environ:
        return found[0]
    nearest = _nearest(site)
    if nearest and not nearest.parent:
        return next((each for each in found if each.client == nearest.client), nearest)
    return nearest or next(iter(found), None)


def of_tool_call(site: Site, meta: Mapping[str, object], argument: object) -> Session | None:
    """The session that called a tool of this `ama serve`, which sub-agents may share."""
    tool_use = str(meta.get("claudecode/toolUseId"))
    keys = (site.memory.get(_BY_TOOL_USE, tool_use), f"codex:{meta.get('threadId')}")
    site.memory.set(_BY_TOOL_USE, None, tool_use)
    found = (load(site, key) for key in (*keys, f"opencode:{argument}"))
    return next(filter(None, found), None) or _nearest(site)


def _nearest(site: Site) -> Session | None:
    from agent_mail_adapter.storage import process_table

    for process, command in process_table.ancestors():
        if session := load(site, site.memory.get(_BY_PROCESS, process)):
            return session
        marks = re.findall(rf"{_SHELL_MARK}(\w+:[\w-]+)", command)
        if marks and (session := load(site, marks[-1])):
            return session
    return None
