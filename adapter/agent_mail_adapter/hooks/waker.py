"""The process that waits beside an idle agent, and wakes it. Each session has at most one.

A turn's end starts it, and it ends with its wake, its session or its client. Only the last step,
`CodingClient.wake`, differs between the clients.
"""

import os
import sqlite3
import sys
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from agent_mail_adapter.backends import archive
from agent_mail_adapter.backends.protocol import is_pressing
from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.coding_clients.events import WAKE
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.polling import fresh_context
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.hooks import news
from agent_mail_adapter.hooks.session_files import SessionFiles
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
"""Between looks at a server that fails, or whose storage root this host cannot see."""
_RARE_POLL_SECONDS = 600.0
"""Where the root shows new mail. A server may fail to file a message that it has delivered."""
_LINGER_SECONDS = 70.0
"""Longer than a shared server keeps a session that no terminal shows."""
_FAILURES = (Verdict, OSError, sqlite3.Error)
_FOR_MAIL = f"mail for you is urgent or asks for an acknowledgement. {news.READ_MAIL}"
_FOR_WAITER = "another agent waits for a reservation of yours. `ama status` shows which."


class _Cause(NamedTuple):
    words: str
    message: int = 0


class _Watch:
    """One session's mail and waiters in one repository.

    Many agents may be idle at once, so it asks the server only when this one's inbox has changed.
    """

    def __init__(self, local: LocalContext, key: str) -> None:
        self.local, self._key = local, key
        self._waiters: list[Place] = []
        self._inbox: object = None
        self.next_poll = 0.0

    def is_due(self) -> bool:
        """Tell, without the server, whether the agent may be woken and something may be new."""
        local, agents = self.local, Agents(self.local)
        local.call.deadline.restart(_LOOK_SECONDS)
        if not (me := agents.name(self._key)) or agents.is_at_work(self._key):
            return False
        is_new = self._may_have_mail(me) or Places(local.state).present() != self._waiters
        return is_new and wakes.are_allowed(local, self._key)

    def cause(self) -> _Cause | None:
        """Find why the agent should be woken now, if it should."""
        local, me = self.local, Agents(self.local).name(self._key) or ""
        self._waiters = Places(local.state).present()
        if may_have_mail := self._may_have_mail(me):
            self._inbox, self.next_poll = self._inbox_stamp(me), time.monotonic() + _POLL_SECONDS
        with suppress(*_FAILURES), fresh_context(local.call, local.repository.top, me) as context:
            if notices.news(context):
                return _Cause(_FOR_WAITER)
            newest = self._newest_pressing(context) if may_have_mail else 0
            # A turn that has begun meanwhile is told by its hooks.
            if newest > wakes.of(local, self._key).message and not Agents(local).is_at_work(
                self._key
            ):
                return _Cause(_FOR_MAIL, newest)
        return None

    def _inbox_stamp(self, me: str) -> object:
        return archive.inbox_stamp(self.local.binding.storage_root, self.local.binding.slug, me)

    def _may_have_mail(self, me: str) -> bool:
        return time.monotonic() >= self.next_poll or self._inbox_stamp(me) != self._inbox

    def _newest_pressing(self, context: ServerContext) -> int:
        me, mail = context.me().name, news.untold_mail(context)
        if context.backend.position():
            self.next_poll = time.monotonic() + _RARE_POLL_SECONDS
        pressing = (each for each in mail if is_pressing(each.importance, each.ack_required))
        return max((each.id for each in pressing if not same_name(each.sender, me)), default=0)


class _Waker:
    def __init__(self, home: str, client: CodingClient, session_id: str, folder: str) -> None:
        self._home, self._client, self._folder = home, client, folder
        self._session_files = SessionFiles(home, client.name, session_id)
        self._key = f"{client.name}:{session_id}"
        self._doubts: dict[object, float] = {}
        self.process = ""
        """The client's."""

    def wait(self) -> str | None:
        """Wait for cause, and return the wake's words. None if the session or client is gone."""
        lock, watches = private_file(*os.path.split(self._session_files.waker)), dict[str, _Watch]()
        with ExitStack() as cleanup:
            cleanup.enter_context(locks.held(lock))
            locks.remove(lock + wakes.BELL)
            sleep = cleanup.enter_context(locks.listening(lock + wakes.BELL))
            while os.path.exists(lock):
                tops = self._worktrees()
                for top in set(tops) - watches.keys():
                    local = cleanup.enter_context(sessions.local_context_at(top, self._home))
                    wakes.note_waker(local, self._key, lock)
                    watches[top] = _Watch(local, self._key)
                known = [top for top in tops if sessions.load(watches[top].local, self._key)]
                if not (known and all(self._still_runs(watches[top].local) for top in known)):
                    break
                for top in known:
                    watch = watches[top]
                    if watch.is_due() and self._is_shown() and (cause := watch.cause()):
                        wakes.note_wake(watch.local, self._key, cause.message)
                        where = f" That is in {top}." if top != tops[0] else ""
                        return f"{WAKE} {cause.words}{where}"
                if sleep(_TICK_SECONDS):
                    for watch in watches.values():
                        watch.next_poll = 0
        return None

    def _worktrees(self) -> list[str]:
        """List the session's repositories in which a person has asked for wakes."""
        chosen = setups.waking(setups.load(self._home), self._client.name)
        return self._session_files.places(chosen, self._folder)

    def _still_runs(self, local: LocalContext) -> bool:
        """Tell whether the same client is seen to run, and its terminal has no later session."""
        session = sessions.load(local, self._key)
        if not (session and session.process and self.process in ("", session.process)):
            return False
        self.process = session.process
        is_running = process_table.can_see(self.process) and sessions.is_running(session)
        return is_running and Agents(local).owner(self._key) == self._key

    def _is_shown(self) -> bool:
        """Tell whether a person could see the turn.

        A shared server keeps a session that was left, and does not say which one that is. So while
        it has more sessions than terminals, the wake waits for it to end the one that was left.
        """
        if self._client.waker == "awaited":
            return True
        terminals, now = terminals_of(self._client), time.monotonic()
        if not any(each.may_work_in(self._folder) for each in terminals):
            locks.remove(self._session_files.waker)  # That ends the wait.
            return False
        loaded = self._client.loaded_sessions(process_table.started_at(self.process))
        if len(loaded) <= len(terminals):
            return True
        return now > self._doubts.setdefault((loaded, len(terminals)), now) + _LINGER_SECONDS


def main(home: str, name: str, session_id: str, folder: str) -> int:
    """Wait, and wake the agent. The lock is free by then, as the wake's turn needs a new waker."""
    os.chdir("/")
    with suppress(KeyboardInterrupt, *_FAILURES):  # Also where the session has a waker already.
        waker = _Waker(home, CLIENTS[name], session_id, folder)
        if words := waker.wait():
            return CLIENTS[name].wake(session_id, words, waker.process)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
