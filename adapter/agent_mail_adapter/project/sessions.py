"""One identity for each running agent, on which its hooks, shell and MCP tools agree.

A session is a client's own record of one agent or sub-agent, and keeps its id over a resume. Hooks
note each session that they see. It gets a name on the server only when it first needs one.
"""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from agent_mail_adapter.coding_clients import CodingClient
from agent_mail_adapter.coding_clients.events import Event
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.state.database import transaction
from agent_mail_adapter.state.tables import Table

_ID = re.compile(r"[\w.@+-]{1,100}")
"""A session's id."""
_UNSEEN_SECONDS = 3600.0
"""A client that cannot be seen, as in another container, runs for this long after an event."""
_FRESH_SECONDS = 60.0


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
    took: tuple[str, ...] = ()
    """The free names under which it has registered or reserved by itself, in that order."""
    reserved: tuple[int, ...] = ()
    """The ids of the reservations that it has made under those."""

    @property
    def client(self) -> str:
        return self.key.partition(":")[0]


_SESSIONS = Table("sessions", Session)


@contextmanager
def local_context_at(project: str, home: str) -> Iterator[LocalContext]:
    """Open a context for finding out who calls, which is part of no receipt."""
    call = Call("whoami", home)
    with call.cleanup:
        yield local_context_of(call, repository_at(project))


def load(local: LocalContext, key: str | None) -> Session | None:
    return local.state[_SESSIONS].get(key=key) if key else None


def latest(sessions: Iterable[Session]) -> Session | None:
    return max(sessions, key=lambda session: session.started, default=None)


def latest_in(local: LocalContext, process: str) -> Session | None:
    """Find the session that a client's process has started last, apart from sub-agents."""
    return latest(local.state[_SESSIONS].all(process=process, parent=None))


def all_named(local: LocalContext, agent: str) -> list[Session]:
    return local.state[_SESSIONS].all(name=agent)


def named(local: LocalContext, agent: str) -> Session | None:
    """Find the session on this host that has this name, or else the last one that had it."""
    found = all_named(local, agent)
    return latest(filter(is_running, found) if found[1:] else ()) or latest(found)


def store(local: LocalContext, session: Session) -> None:
    local.state[_SESSIONS].put(session)


def change(local: LocalContext, key: str, **changes: Any) -> Session:
    with transaction(local.call.database()):
        [stored] = local.state[_SESSIONS].all(key=key)
        store(local, session := stored._replace(**changes))
    return session


def is_running(session: Session) -> bool:
    from agent_mail_adapter.state import process_table

    if session.process is None or process_table.has_ended(session.process):
        return False
    return process_table.can_see(session.process) or time.time() < session.seen + _UNSEEN_SECONDS


def running_as(local: LocalContext, agent: str) -> Session | None:
    session = named(local, agent)
    return session if session and is_running(session) else None


def is_free_for(local: LocalContext, agent: str, session: Session) -> bool:
    """Tell whether no other running session has this name, as one `AGENT_NAME` could give it."""
    other = running_as(local, agent)
    return other is None or other.key == session.key


def has_made(local: LocalContext, agent: str | None, holder: str, id_: int) -> bool:
    """Tell whether an agent made a reservation under another name, which nobody else has now."""
    own = all_named(local, agent) if agent else ()
    is_own = any(id_ in each.reserved and holder in each.took for each in own)
    return is_own and not running_as(local, holder)


def _key(client: CodingClient, id_: str, field: str) -> str:
    if not _ID.fullmatch(id_):
        raise invalid("event", f"has no usable {field}")
    return f"{client.name}:{id_}"


def key_of(client: CodingClient, event: Event) -> str:
    """Return the key of the agent or sub-agent that an event is about."""
    if event.sub_agent:
        return _key(client, event.sub_agent, "agent_id")
    return _key(client, event.session, "session_id")


Names = Callable[[Session, str], Iterable[str | None]]
"""It offers names, the best first, to a stored session that starts in a process."""


def name_in(environment: Mapping[str, str]) -> str | None:
    return environment.get("AGENT_NAME", "").strip() or None


def _own_or_given(session: Session, process: str) -> list[str | None]:
    return [session.name, None if session.parent else name_in(os.environ)]


def of_event(local: LocalContext, client: CodingClient, event: Event, names: Names) -> Session:
    """Note the session whose hook this process is, and return it."""
    key = key_of(client, event)
    parent = _key(client, event.session, "session_id") if event.sub_agent else None
    model = " ".join(printable(event.model).split())[:128] or "unknown"
    session = noted(local, key, parent, model, event.start, names)
    return session if model in ("unknown", session.model) else change(local, key, model=model)


def noted(
    local: LocalContext,
    key: str,
    parent: str | None,
    model: str,
    start: str = "",
    names: Names = _own_or_given,
) -> Session:
    """Store a session that is new or runs again. `start` is how it starts, if it does now."""
    known = load(local, key)
    is_same_run = known and known.process and not start
    if known and is_same_run and time.time() < known.seen + _FRESH_SECONDS:
        return known
    from agent_mail_adapter.state import process_table

    if known and is_same_run and not process_table.has_ended(known.process or ""):
        return change(local, key, seen=time.time())
    process = process_table.client_above()
    with transaction(local.call.database()):
        session = load(local, key) or Session(key, parent, process, model, 0)
        store(local, session)
        if session.process != process:  # Those of a killed client were not seen to end.
            for child in filter(None, (load(local, each) for each in session.children)):
                end(local, child)
        offered = filter(None, names(session, process))
        name = next((each for each in offered if is_free_for(local, each, session)), None)
        session = change(
            local,
            key,
            process=process,
            seen=time.time(),
            started=time.time(),
            inherited=name_in(os.environ),
            name=name,
            is_registered=session.is_registered and name == session.name,
        )
        if parent:
            children = noted(local, parent, None, model, names=names).children
            change(local, parent, children=tuple(dict.fromkeys((*children, key))))
    return session


def end(local: LocalContext, session: Session) -> None:
    """Mark a session as ended. Its name stays, for a resume."""
    change(local, session.key, process=None, children=(), seen=time.time())
