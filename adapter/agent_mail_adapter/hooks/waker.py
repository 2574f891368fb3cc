"""The process that waits beside an idle agent, and wakes it. Each session has at most one.

A turn's end starts it, and it ends with its wake, its session or its client. Only the last step,
`CodingClient.wake`, differs between the clients.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import is_pressing
from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.events import WAKE
from agent_mail_adapter.engine.polling import another_visit
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.visited import Visited
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import notices
from agent_mail_adapter.state import locks, process_table, setups
from agent_mail_adapter.state.home import private_file
from agent_mail_adapter.state.places import Place, Places
from agent_mail_adapter.work import wakes
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.names import terminals_of

_TICK_SECONDS = 0.5
_LOOK_SECONDS = 10.0
_POLL_SECONDS = 30.0
"""Between looks at a server that fails, or whose history this host cannot read."""
_FAILURES = (Verdict, OSError, sqlite3.Error)
_FOR_MAIL = "mail for you is urgent or asks for an acknowledgement. Read it with `ama inbox`"
_FOR_WAITER = "another agent waits for a reservation of yours. `ama status` shows which"


class _Cause(NamedTuple):
    words: str
    message: int = 0


class _Wake(NamedTuple):
    words: str
    process: str
    """The client's."""


class _Watch:
    """One session's mail and waiters in one repository."""

    def __init__(self, site: Site, key: str) -> None:
        self.site, self._key = site, key
        self._places: list[Place] = []
        self._is_quiet: Callable[[], bool] = lambda: False

    def cause(self, *, was_rung: bool) -> _Cause | None:
        """Find why the agent should be woken now, if it should."""
        site, known = self.site, wakes.of(self.site, self._key)
        if was_rung:
            self._is_quiet = lambda: False
        site.call.deadline.restart(_LOOK_SECONDS)
        agents = Agents(site)
        me = agents.name(self._key)
        if not me or agents.is_at_work(self._key) or not wakes.are_allowed(site, self._key):
            return None
        places = Places(site.state).present()
        if places == self._places and self._is_quiet():
            return None
        with suppress(*_FAILURES), another_visit(site.call, site.repository.top, me) as visit:
            is_changed, self._places = places != self._places, places
            if is_changed and notices.news(visit):
                return _Cause(_FOR_WAITER)
            if not self._is_quiet() and (newest := self._newest_pressing(visit)) > known.message:
                # A turn that has begun meanwhile is told by its hooks.
                return None if Agents(site).is_at_work(self._key) else _Cause(_FOR_MAIL, newest)
        return None

    def _newest_pressing(self, visit: Visit) -> int:
        """Ask the server, and note how to tell, without asking, that there is nothing newer."""
        next_poll = time.monotonic() + _POLL_SECONDS
        self._is_quiet = lambda: time.monotonic() < next_poll
        me, backend = visit.me().name, visit.backend
        position, mail = backend.position(), news.untold_mail(visit)
        if position:
            self._is_quiet = lambda: backend.is_quiet(position, me)
        pressing = (each for each in mail if is_pressing(each.importance, each.ack_required))
        return max((each.id for each in pressing if not same_name(each.sender, me)), default=0)


def _worktrees(home: str, client: CodingClient, visited: Visited, folder: str) -> list[str]:
    """List the session's repositories in which a person has asked for wakes."""
    return visited.places(setups.waking(setups.load(home), client.name), folder)


def _wait(home: str, client: CodingClient, session_id: str, folder: str) -> _Wake | None:
    """Wait until there is cause for a wake, or the session or its client is gone."""
    visited, key = Visited(home, client.name, session_id), f"{client.name}:{session_id}"
    lock = private_file(*os.path.split(visited.waker))
    watches: dict[str, _Watch] = {}
    with ExitStack() as cleanup:
        cleanup.enter_context(locks.held(lock))
        locks.remove(lock + wakes.BELL)
        sleep = cleanup.enter_context(locks.listening(lock + wakes.BELL))
        was_rung, process = False, None
        while os.path.exists(lock) and (tops := _worktrees(home, client, visited, folder)):
            is_known = False
            for top in tops:
                if top not in watches:
                    watches[top] = _Watch(cleanup.enter_context(sessions.site_at(top, home)), key)
                    wakes.note_waker(watches[top].site, key, lock)
                site = watches[top].site
                if not (session := sessions.load(site, key)):
                    continue
                is_known, process = True, process or session.process
                if not (process and session.process == process and _is_there(site, key, process)):
                    return None
                if cause := watches[top].cause(was_rung=was_rung):
                    if not _is_attended(client, folder):
                        return None
                    wakes.note_wake(site, key, cause.message)
                    where = f", in {top}" if top != tops[0] else ""
                    return _Wake(f"{WAKE} {cause.words}{where}.", process)
            if not is_known:
                break
            was_rung = sleep(_TICK_SECONDS)
    return None


def _is_there(site: Site, key: str, process: str) -> bool:
    """Tell whether the client is seen to run, and its terminal has no later session."""
    is_running = process_table.can_see(process) and not process_table.has_ended(process)
    return is_running and Agents(site).owner(key) == key


def _is_attended(client: CodingClient, folder: str) -> bool:
    """Tell whether a person could see the turn. A server may keep a session that was quit."""
    return client.waker == "awaited" or any(t.may_work_in(folder) for t in terminals_of(client))


def main(home: str, name: str, session_id: str, folder: str) -> int:
    """Wait, and wake the agent. The lock is free by then, as the wake's turn needs a new waker."""
    os.chdir("/")
    with suppress(KeyboardInterrupt, *_FAILURES):  # Also where the session has a waker already.
        if wake := _wait(home, CLIENTS[name], session_id, folder):
            return CLIENTS[name].wake(session_id, wake.words, wake.process)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
