"""Agents that are at work in this process, as their hooks would record it."""

import time
from contextlib import contextmanager

from agent_mail_adapter.engine.server_context import enter
from agent_mail_adapter.hooks import tool_use
from agent_mail_adapter.project import sessions
from agent_mail_adapter.reservations import shown_claims
from agent_mail_adapter.work import agents, steps
from agent_mail_adapter.work.disk import File


class Worker:
    def __init__(self, client, top=None, parent=None):
        self.client, self.top = client, top or client.project
        self.key = f"claude:{client.agent}"
        now, above = time.time(), parent and parent.key
        session = sessions.Session(self.key, above, "0 0 unseen", "none", now, started=now)
        self.session = session._replace(name=client.agent, is_registered=True)
        with self.local() as local:
            sessions.store(local, self.session)

    @contextmanager
    def local(self):
        with sessions.local_context_at(str(self.top), str(self.client.home)) as local:
            local.call.agent = self.client.agent
            yield local

    def write(self, *names):
        files = [File(str(self.top), name) for name in names]
        with self.local() as local:
            terms = {"is_working": True, "claims": True, "shares_process": lambda _: True}
            agents.note_event(local, self.session, **terms)
            step = steps.announce(local, self.key, "step", files, [])
            steps.begin(local, step)
            for file in files:
                with open(file.absolute, "a") as stream:
                    stream.write(f"A line by {self.client.agent}.\n")
            tool_use.end(local, self.key, "step")
        return self

    def end_turn(self):
        with self.local() as local:
            agents.end_turn(local, self.key)

    def end(self):
        with self.local() as local:
            sessions.end(local, self.session)

    def show_claims(self):
        """Tell whether that was due."""
        with self.local() as local:
            if is_due := shown_claims.is_due(local, self.key):
                shown_claims.bring_up_to_date(enter(local))
        return is_due
