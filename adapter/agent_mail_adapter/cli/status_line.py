"""`ama status --line`: one short line for a coding client's status line.

A client runs it after every message. So it loads no pydantic, journals nothing, and sends the
server no request.
"""

import json
import os
import sqlite3
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import counted, listed, printable
from agent_mail_adapter.state import gaps, pauses, setups
from agent_mail_adapter.state.cache import Cached
from agent_mail_adapter.state.home import state_home

if TYPE_CHECKING:
    from agent_mail_adapter.engine.site import Site

_INPUT_SECONDS = 0.2
_LONGEST_INPUT = 1 << 20
_LOOK_SECONDS = 1.0
_REACHED, _REACHED_SECONDS = Cached("server reached", float), 5.0
_OFF = "protection is off; run `ama doctor`"


def _from_the_client() -> dict[str, Any]:
    """Read the JSON on standard input. A pipe that stays open is not waited for."""
    given: dict[str, Any] = {}

    def read() -> None:
        data = b""
        with suppress(OSError):
            while len(data) < _LONGEST_INPUT and (chunk := os.read(0, _LONGEST_INPUT)):
                data += chunk
                with suppress(ValueError, TypeError, RecursionError):
                    given.update(json.loads(data))
                    return

    if not os.isatty(0):
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        reader.join(_INPUT_SECONDS)
    return {name: value for name, value in dict(given).items() if isinstance(value, str)}


def _is_down(site: "Site") -> bool:
    """Tell whether the server takes no connection."""
    url, reached = site.binding.url, site.state.cached(_REACHED) or 0
    if not url or 0 <= time.time() - reached < _REACHED_SECONDS:
        return False
    from agent_mail_adapter.backends.http import Connection

    with closing(Connection(url, Deadline(_LOOK_SECONDS), site.binding.ca_file)) as connection:
        try:
            connection.open()
        except Verdict:
            return True
    site.state.cache(_REACHED, time.time())
    return False


def _parts(site: "Site", setup: setups.Setup, session_id: str, agent: str | None) -> Iterator[str]:
    from agent_mail_adapter.project import sessions
    from agent_mail_adapter.state.places import Places
    from agent_mail_adapter.work import records, watching
    from agent_mail_adapter.work.agents import Agents

    agents, keys = Agents(site), (f"{client}:{session_id}" for client in setup.clients)
    key = agents.named(agent) or next((each for each in keys if sessions.load(site, each)), None)
    if until := pauses.until(site.call.home, setup.repository):
        yield f"protection is paused until {time.strftime('%H:%M', time.localtime(until))}"
    elif session_id and not key:
        yield "protection is off until a hook fires in this session"
    if _is_down(site):
        yield "the server is down"
    if name := agents.name(key) if key else agent:
        yield name
    if key:
        authors = agents.authors_owned_by(key)
        site.call.deadline.restart(_LOOK_SECONDS)
        watching.try_refresh(site, records.files_of(site, authors))
        if files := {
            each.file for by in authors for each in records.surviving_work(site, session=by)
        }:
            yield f"{counted(len(files), 'file')} changed"
    for place in Places(site.state).present() if name else ():
        holders = list(dict.fromkeys(holder for _, holder in place.holders))
        if same_name(place.agent, name or ""):
            yield f"waits for {listed(holders, 2) or 'its turn'}"
        elif any(same_name(holder, name or "") for holder in holders):
            yield f"{place.agent} waits for it"
    states = Counter(agents.state(each) for each in agents.running() if each != key)
    others = [f"{count} {state.replace('_', ' ')}" for state, count in sorted(states.items())]
    if others:
        yield ("others: " if key else "") + ", ".join(others)


def _line(project: str | None, agent: str | None) -> str | None:
    home, given = state_home(), _from_the_client()
    folder = project or os.environ.get("AMA_PROJECT") or given.get("cwd") or os.getcwd()
    if not (found := setups.around(setups.load(home), folder)):
        return _OFF if gaps.around(home, folder) else None
    from agent_mail_adapter.project.sessions import site_at

    with site_at(found[1], home) as site:
        parts = dict.fromkeys(_parts(site, found[0], given.get("session_id", ""), agent))
        return " | ".join(parts) or "on"


def show_line(project: str | None = None, agent: str | None = None) -> int:
    """Print the line. The status is always 0, as a client shows nothing after any other."""
    try:
        line = _line(project, agent)
    except (Verdict, OSError, ValueError, sqlite3.Error):
        line = "the state cannot be read; run `ama doctor`"
    if line:
        sys.stdout.buffer.write(f"ama: {' '.join(printable(line).split())}\n".encode())
        sys.stdout.flush()
    return 0
