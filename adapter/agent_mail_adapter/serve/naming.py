"""Under which name a call of a tool is made."""

from collections.abc import Mapping
from typing import Any

from agent_mail_adapter.cli.caller import with_caller
from agent_mail_adapter.engine.operation import AgentRole
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.project import sessions, tool_calls


class Caller:
    """Who makes one call. Without a fixed agent or a known session, it may give any name."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._session: sessions.Session | None = None
        self.name: str | None = settings.get("agent")

    def identify(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> None:
        """Find who calls. It registers nobody, so a call that is turned away leaves no agent."""

        def find(site: Site) -> sessions.Session | None:
            self._session = tool_calls.session_of_tool_call(site, meta, arguments)
            return self._session

        self.name = with_caller(self._settings, find=find).get("agent")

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
