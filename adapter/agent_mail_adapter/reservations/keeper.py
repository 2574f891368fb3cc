"""The resident's rounds, which keep this host's promises while no call does."""

import sqlite3
import time
from contextlib import suppress

from agent_mail_adapter.backends.protocol import DEFAULT_IDLE_SECONDS
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import enter
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_promises
from agent_mail_adapter.state import bindings
from agent_mail_adapter.state.repository import Repository

_ROUNDS_PER_IDLE_LIMIT = 6


def _is_live(site: Site, agent: str) -> bool:
    """One that no hook has seen counts as live, since nothing would show its end."""
    session = sessions.named(site, agent)
    return session is None or sessions.is_running(session)


def keep_all(home: str) -> tuple[float, bool]:
    """The seconds until the next round, and whether this host has a promise to a live agent."""
    bound, shortest, is_any_held = bindings.load(home), DEFAULT_IDLE_SECONDS, False
    for binding in {binding.mailbox: binding for binding in bound}.values():
        call = Call("resident", home)
        with call.cleanup, suppress(Verdict, OSError, sqlite3.Error):  # The next round tries again.
            site = Site(call, Repository(binding.checkout), binding, bound)
            live = {name for name in promises.holders(site, time.time()) if _is_live(site, name)}
            is_any_held = is_any_held or bool(live)
            visit = enter(site)
            shortest = min(shortest, idle_seconds(visit))
            if live:
                keep_promises(visit, live)
    return shortest / _ROUNDS_PER_IDLE_LIMIT, is_any_held
