"""One operation as a tool, with the server's project and agent filled in."""

from collections.abc import Mapping
from typing import Any

from mcp import types

from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.engine.run import execute, record
from agent_mail_adapter.models.outcome import Verdict, invalid, refused
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.serve.offer import is_email, tool_name
from agent_mail_adapter.serve.schema import input_schema

# A write that is in neither list gets the cautious hints: destructive, and not safe to repeat.
_ONLY_ADDING = ("register", "reserve", "renew", "send", "reply", "ack")
_REPEATABLE = ("reserve", "release", "force-release", "ack", "abandon")
_SERVERS_OWN = ("project", "all_projects", "timeout_seconds")


class Tool:
    """`settings` has the request fields that the server was started with."""

    def __init__(self, operation: Operation, settings: Mapping[str, Any]) -> None:
        self.operation = operation
        self.name = tool_name(operation.name)
        self._model = operation.load()[0]
        # Where `agent` is a filter, as in `audit list`, it does not say who is calling.
        filters = getattr(self._model, "never_inherited", ())
        self._inherited = self._model.model_fields.keys() - filters
        self._settings = {name: settings[name] for name in self._inherited & settings.keys()}
        self._agent: str | None = self._settings.get("agent")

    @property
    def writes(self) -> bool:
        return self.operation.effect == "write"

    def listing(self) -> types.Tool:
        name = self.operation.name
        naming = ("agent", "generate_name") if self._agent else ()
        schema = input_schema(self._model, (*_SERVERS_OWN, *naming))
        if "agent" in self._inherited and not self._agent:
            schema["properties"]["agent"].pop("description", None)  # The instructions say it once.
        return types.Tool(
            name=self.name,
            description=self.operation.summary.replace("--agent", "agent"),
            input_schema=schema,
            annotations=types.ToolAnnotations(
                read_only_hint=not self.writes,
                destructive_hint=self.writes and name not in _ONLY_ADDING,
                idempotent_hint=not self.writes or name in _REPEATABLE,
                open_world_hint=is_email(name),
            ),
        )

    def call(self, arguments: Mapping[str, Any]) -> Receipt:
        given = {name: value for name, value in arguments.items() if value is not None}
        if objection := self._objection(given):
            objection.fields |= {"project": self._settings.get("project"), "agent": self._agent}
            return record(self.operation.name, objection)
        return execute(self.operation, given | self._settings)

    def _objection(self, given: Mapping[str, Any]) -> Verdict | None:
        for field in _SERVERS_OWN:
            if field in given:
                return invalid(field, "is fixed when `ama serve` starts, so leave it out")
        if self._agent and _names_another(given, self._agent):
            return refused(
                "other_agent",
                f"This server acts only as {self._agent}; another agent needs a server of its own.",
            )
        return None


def _names_another(given: Mapping[str, Any], agent: str) -> bool:
    identity = given.get("identity")
    names = [given.get("agent"), identity.get("agent") if isinstance(identity, dict) else None]
    return bool(given.get("generate_name")) or any(
        str(name).strip().lower() != agent.lower() for name in names if name is not None
    )
