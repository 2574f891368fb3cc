"""Places that this process keeps between two calls, for a front end that cuts waits short."""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import ContextVar
from typing import NamedTuple

from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.state.places import Place

SAVED_FOR: ContextVar[float] = ContextVar("saved_for", default=0)
"""For how many seconds a wait that runs out keeps its place."""


class Saved(NamedTuple):
    place: Place
    presence: ExitStack
    sleep: Callable[[float], bool]


_SAVED: dict[object, Saved] = {}
_CHANGING = threading.Lock()


def _key(site: Site, wish: Place) -> object:
    wanted = (wish.agent.lower(), frozenset(wish.paths), wish.exclusive, bool(wish.ttl_seconds))
    return site.call.home, site.binding.mailbox, wanted


def save(site: Site, saved: Saved, seconds: float) -> None:
    key = _key(site, saved.place)

    def give_up() -> None:
        """Those behind it see that as they see a kill."""
        with _CHANGING:
            if _SAVED.get(key) is saved:
                _SAVED.pop(key).presence.close()

    with _CHANGING:
        if _SAVED.setdefault(key, saved) is not saved:  # Of two like calls, one place will do.
            saved.presence.close()
    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()


def resume(site: Site, wish: Place) -> Saved | None:
    with _CHANGING:
        return _SAVED.pop(_key(site, wish), None)
