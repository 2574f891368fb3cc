"""The choice of coding clients, which setting up and undoing both take."""

from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agent_mail_adapter.admin.plan import Options
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.models.request import Option, lowered

if TYPE_CHECKING:
    ClientName = str
else:
    ClientName = Literal[*CLIENTS]


def _each_lowered(names: Any) -> Any:
    return [lowered(name) for name in names] if isinstance(names, list | tuple) else names


def in_order(names: Container[str]) -> tuple[str, ...]:
    return tuple(name for name in CLIENTS if name in names)


def titles(clients: Iterable[str]) -> str:
    """Name clients for a sentence: "Claude Code and Codex"."""
    *most, last = (CLIENTS[client].title for client in clients)
    return f"{', '.join(most)} and {last}" if most else last


class ClientOptions(Options):
    clients: Annotated[
        tuple[ClientName, ...],
        BeforeValidator(_each_lowered),
        AfterValidator(in_order),
        Option("--client"),
    ] = Field((), description="The coding clients. Without it, all that are found.")
