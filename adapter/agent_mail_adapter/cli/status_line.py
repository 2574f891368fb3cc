"""`ama status --line`: one short line for a coding client's status line.

A client runs it after every message. So it loads no pydantic, journals nothing, and sends the
server no request. It cannot prove that protection is on, so it never says so: it names each reason
that it sees for protection to be off.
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
from agent_mail_adapter.state.home import state_home

if TYPE_CHECKING:
    from agent_mail_adapter.engine.local_context import LocalContext

_INPUT_SECONDS = 0.2
_LONGEST_INPUT = 1 << 20
_LOOK_SECONDS = 1.0


def _read_input() -> dict[str, Any]:
    """Read the client's JSON from standard input. A pipe that stays open is not waited for."""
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


def _is_server_down(local: "LocalContext") -> bool:
    """Tell whether the server takes no connection."""
    from agent_mail_adapter.backends.http import Connection

    if not (url := local.binding.url):
        return False
    with closing(Connection(url, Deadline(_LOOK_SECONDS), local.binding.ca_file)) as connection:
        try:
            connection.open()
        except Verdict:
            return True
    return False


def _warnings(local: "LocalContext", setup: setups.Setup, lacks_hooks: bool) -> Iterator[str]:
    """Word each reason for which an edit may go unchecked, or be denied."""
    from agent_mail_adapter.coding_clients import CLIENTS, sightings

    if until := pauses.until(local.call.home, setup.repository):
        yield f"protection is paused until {time.strftime('%H:%M', time.localtime(until))}"
    if lacks_hooks:
        yield "protection is off until a hook fires in this session"
    for seen in sightings.of_set_up(local.call.home, CLIENTS.values(), local.repository.top):
        if (miss := seen.miss()) and miss.goes_on() and not lacks_hooks:
            yield f"a {miss.title} runs without hooks; run `ama doctor`"
    if _is_server_down(local):
        yield "the server is down; run `ama doctor`"


def _waits(local: "LocalContext", name: str) -> Iterator[str]:
    """Word whom an agent waits for, and who waits for it."""
    from agent_mail_adapter.state.places import Places

    waiters: dict[str, None] = {}
    for place in Places(local.state).present():
        holders = dict.fromkeys(holder for _, holder in place.holders)
        if same_name(place.agent, name):
            yield f"waits for {listed(holders, 2) or 'its turn'}"
        elif any(same_name(holder, name) for holder in holders):
            waiters[place.agent] = None
    if waiters:
        yield f"{listed(waiters, 2)} {'waits' if len(waiters) == 1 else 'wait'} for it"


def _parts(
    local: "LocalContext", setup: setups.Setup, session_id: str, agent: str | None
) -> Iterator[str]:
    """Word the line's parts: the warnings, the client's own agent, and the others."""
    from agent_mail_adapter.work import records, watching
    from agent_mail_adapter.work.agents import Agents

    agents, keys = Agents(local), (f"{client}:{session_id}" for client in setup.clients)
    # A session that was resumed without its hooks is on record too, but as ended.
    session = next((each for each in keys if not agents.has_ended(each)), None)
    yield from _warnings(local, setup, lacks_hooks=bool(session_id) and not session)
    key = agents.named(agent) if agent else session
    if name := agents.name(key) if key else agent:
        yield name
    if key:
        authors = agents.authors_owned_by(key)
        local.call.deadline.restart(_LOOK_SECONDS)
        watching.try_refresh(local, records.files_of(local, authors))
        if files := {
            each.file for by in authors for each in records.surviving_work(local, session=by)
        }:
            yield f"{counted(len(files), 'file')} changed"
    if name:
        yield from _waits(local, name)
    states = Counter(agents.state(each) for each in agents.running() if each != key)
    others = ", ".join(f"{n} {state.replace('_', ' ')}" for state, n in sorted(states.items()))
    yield f"others: {others or 'none seen'}" if key else others or "no agent seen"


def _line(project: str | None, agent: str | None) -> str | None:
    """Make the line, or none in a repository that was never set up."""
    home, given = state_home(), _read_input()
    # The hooks go by the client's folder, whatever the variable says.
    folder = project or given.get("cwd") or os.environ.get("AMA_PROJECT") or os.getcwd()
    if gaps.around(home, folder):
        return "protection is off; run `ama doctor`"
    if not (found := setups.around(setups.load(home), folder)):
        return None
    from agent_mail_adapter.project.sessions import local_context_at

    with local_context_at(found[1], home) as local:
        return " | ".join(
            dict.fromkeys(_parts(local, found[0], given.get("session_id", ""), agent))
        )


def show_line(project: str | None = None, agent: str | None = None) -> int:
    """Print the line. The status is always 0, as a client shows nothing after any other."""
    try:
        line = _line(project, agent)
    except (Verdict, OSError, ValueError, sqlite3.Error):
        line = "protection is unknown; run `ama doctor`"
    if line:
        sys.stdout.buffer.write(f"ama: {' '.join(printable(line).split())}\n".encode())
        sys.stdout.flush()
    return 0
