"""The command lines of `ama hook` and `ama hook event`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from agent_mail_adapter.coding_clients import CLIENTS, CodingClient
from agent_mail_adapter.console.caller import with_environment
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.engine.run import record, validated
from agent_mail_adapter.hooks.denials import for_failure
from agent_mail_adapter.hooks.firing import DEFAULT_SECONDS, Required
from agent_mail_adapter.models.outcome import Fields, Verdict
from agent_mail_adapter.models.request import Option, Request, Seconds
from agent_mail_adapter.reservations.check import Requirement

if TYPE_CHECKING:
    _ClientWithHooks = str
else:
    _ClientWithHooks = Literal[*(name for name, each in CLIENTS.items() if each.project_settings)]


class HookRequest(Request):
    client: _ClientWithHooks = Field(description="Whose event this reads.")
    require: Requirement = Field(
        description="held: the agent must hold the file. "
        "unclaimed: no other agent may hold it exclusively."
    )
    timeout_seconds: Annotated[Seconds, Option("--timeout", "SECONDS")] = Field(
        DEFAULT_SECONDS, description="Deny after this long. Keep it under the client's own limit."
    )


class Options:
    """A line of `ama hook --require`."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments, self._parser = arguments, parser(HOOK)
        self._caller: Fields = {}

    def read(self) -> tuple[CodingClient, Required]:
        given = validated(HookRequest, with_environment(self._parser.fields(self._arguments)))
        self._caller = {"project": given.project, "agent": given.agent}
        required = Required(given.project, given.agent, given.require, given.timeout_seconds)
        return CLIENTS[given.client], required

    def denial_for(self, mistake: Verdict) -> str:
        """Journal what is wrong with the line or its event, and word the denial."""
        mistake.fields |= self._caller
        return for_failure(record(HOOK.name, mistake, names=self._parser.names)).reason


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    if command is EVENT:
        built.add_argument("--client", metavar="|".join(CLIENTS), help="Whose event this reads.")
    else:
        built.add_model(HookRequest)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    """Show the help. `ama` gives every firing to the supervisor instead."""
    parser(command).parse_args(["--help"])
    return 0


HOOK = Command(
    "hook",
    "Block an agent's edit of a reserved file, as a client's hook; fails closed.",
    "ama hook --client claude --require unclaimed < event.json",
    parser,
    main,
)
EVENT = Command(
    "hook event",
    "Handle one event of a client's session, as `ama-admin setup` installs it.",
    "ama hook event --client claude < event.json",
    parser,
    main,
)
