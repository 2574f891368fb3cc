"""Under which name a call of a tool is made."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from agent_mail_adapter.coding_clients import CLIENTS, sightings
from agent_mail_adapter.console.caller import with_caller
from agent_mail_adapter.engine.operation import AgentRole
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.project import sessions, tool_calls
from agent_mail_adapter.state import process_table
from agent_mail_adapter.state.home import state_home


class Caller:
    """Who makes one call. Without a fixed agent or a known session, it may give any name."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._session: sessions.Session | None = None
        self._was_sought = False
        self.name: str | None = settings.get("agent")

    def identify(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> None:
        """Find who calls. It registers nobody, so a call that is turned away leaves no agent."""

        def find(site: Site) -> sessions.Session | None:
            self._session = tool_calls.session_of_tool_call(site, meta, arguments)
            self._was_sought = True
            return self._session

        self.name = with_caller(self._settings, find=find).get("agent")

    def warning(self, program: str) -> str | None:
        """Note a coding client that calls without its hooks, and word what it is to be told.

        `program` is the name that the MCP client gave itself.
        """
        if not self._was_sought or (self._session and sessions.is_running(self._session)):
            return None
        clients = [each for each in CLIENTS.values() if each.program in program.lower()]
        with suppress(Verdict, OSError):  # The call itself has met the same failure.
            for seen in sightings.of_set_up(state_home(), clients, self._settings["project"]):
                return seen.note_miss("`ama serve`", process_table.client_above())
        return None

    def fields(self, given: Mapping[str, Any], agent: AgentRole) -> dict[str, Any]:
        if agent == "not_caller":
            return {name: v for name, v in self._settings.items() if name != "agent"} | dict(given)
        if (self.name or self._session) and _names_another(given, self.name or ""):
            raise refused(
                "other_agent",
                "You act only under your own name, which `whoami` shows; leave out agent and "
                "generate_name."
                if self._session
                else f"This server acts only as {self.name}; another agent needs a server of its "
                "own.",
            )
        own = with_caller(self._settings, agent, lambda _: self._session)
        return dict(given) | {name: value for name, value in own.items() if value is not None}


def _names_another(given: Mapping[str, Any], agent: str) -> bool:
    identity = given.get("identity")
    names = [given.get("agent"), identity.get("agent") if isinstance(identity, dict) else None]
    return bool(given.get("generate_name")) or any(
        not same_name(str(name).strip(), agent) for name in names if name is not None
    )
