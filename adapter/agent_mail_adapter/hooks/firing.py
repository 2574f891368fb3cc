"""One event of a client's session, in a repository that was set up."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.site import Site, repository_at, site_of
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.coding_clients import CLIENTS
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.storage.setups import Setup


class Firing:
    def __init__(
        self,
        client: str,
        event: dict[str, Any],
        home: str,
        chosen: Sequence[Setup],
        report: Callable[..., None],
    ) -> None:
        self.client_name, self.client, self.event = client, CLIENTS[client], event
        self.home, self.chosen, self.report = home, chosen, report
        self.folder = str(event.get("cwd") or os.getcwd())
        self.moment = self.client.events[event["hook_event_name"]]

    def session_in(self, site: Site) -> Session:
        own, root = self.event.get("agent_id"), f"{self.client_name}:{self.event['session_id']}"
        key, parent = (f"{self.client_name}:{own}", root) if own else (root, None)
        model = " ".join(printable(str(self.event.get("model") or "")).split())[:128] or "unknown"
        session = sessions.noted(site, key, parent, model, anew=self.moment == "start")
        if model not in ("unknown", session.model):
            session = sessions.change(site, key, model=model)
        return session

    @contextmanager
    def site_at(self, top: str, seconds: float) -> Iterator[Site]:
        call = Call("hook", self.home)
        call.deadline = Deadline(seconds)
        with call.cleanup:
            yield site_of(call, repository_at(top))

    def telling(self, text: str) -> str | None:
        output = {"hookEventName": self.event["hook_event_name"], "additionalContext": text}
        return json.dumps({"hookSpecificOutput": output}) if text else None
