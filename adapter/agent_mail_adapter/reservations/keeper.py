"""The resident's rounds, which keep this host's promises while no call does."""

import sqlite3
import time
from contextlib import suppress

from agent_mail_adapter.backends.protocol import DEFAULT_IDLE_SECONDS
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import enter
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.reservations import promises
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_promises
from agent_mail_adapter.storage import bindings
from agent_mail_adapter.storage.repository import Repository

_ROUNDS_PER_IDLE_LIMIT = 6


def keep_all(home: str) -> tuple[float, bool]:
    """The seconds until the next round, and whether this host has any promise to keep."""
    bound, shortest, is_any_held = bindings.load(home), DEFAULT_IDLE_SECONDS, False
    for binding in {binding.mailbox: binding for binding in bound}.values():
        call = Call("resident", home)
        with call.cleanup, suppress(Verdict, OSError, sqlite3.Error):  # The next round tries again.
            site = Site(call, Repository(binding.checkout), binding, bound)
            is_held = promises.is_any_open(site, time.time())
            is_any_held = is_any_held or is_held
            visit = enter(site)
            shortest = min(shortest, idle_seconds(visit))
            if is_held:
                keep_promises(visit)
    return shortest / _ROUNDS_PER_IDLE_LIMIT, is_any_held
