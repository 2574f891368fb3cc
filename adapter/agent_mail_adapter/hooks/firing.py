"""One event of a client's session, in a repository that was set up."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.hooks.visited import Visited
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.clients.records import CLIENTS
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.state.setups import Setup


class Firing:
    def __init__(
        self,
        client: str,
        event: dict[str, Any],
        home: str,
        chosen: Sequence[Setup],
        report: Callable[..., None],
        fired: float,
    ) -> None:
        self.client_name, self.client, self.event = client, CLIENTS[client], event
        self.home, self.chosen, self.report, self.fired = home, chosen, report, fired
        self.folder = str(event.get("cwd") or os.getcwd())
        self.has_conflict = False
        self.moment = self.client.events[event["hook_event_name"]]
        self.visited = Visited(home, client, event.get("session_id"))

    def _key(self, field: str) -> str:
        if not re.fullmatch(sessions.ID, str(self.event.get(field) or "")):
            raise invalid("event", f"has no usable {field}")
        return f"{self.client_name}:{self.event[field]}"

    @property
    def key(self) -> str:
        return self._key("agent_id" if self.event.get("agent_id") else "session_id")

    def session_in(self, site: Site) -> Session:
        key, parent = self.key, self._key("session_id") if self.event.get("agent_id") else None
        start = str(self.event.get("source") or "startup") if self.moment == "start" else ""
        self.visited.add(site.repository)
        model = " ".join(printable(str(self.event.get("model") or "")).split())[:128] or "unknown"
        session = sessions.noted(site, key, parent, model, start)
        if model not in ("unknown", session.model):
            session = sessions.change(site, key, model=model)
        return session

    @contextmanager
    def site_at(self, top: str, seconds: float) -> Iterator[Site]:
        call = Call("hook", self.home)
        call.deadline = Deadline(seconds)
        with call.cleanup:
            yield site_of(call, repository_at(top))
