"""What setting up and undoing both take."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from agent_mail_adapter.admin.plan import Terms
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.models.request import Option, lowered

if TYPE_CHECKING:
    ClientName = str
else:
    ClientName = Literal[*CLIENTS]


def _each_lowered(names: Any) -> Any:
    return [lowered(name) for name in names] if isinstance(names, list | tuple) else names


def in_order(names: Any) -> tuple[str, ...]:
    return tuple(name for name in CLIENTS if name in names)


def titles(clients: Any) -> str:
    *most, last = (CLIENTS[client].title for client in clients)
    return f"{', '.join(most)} and {last}" if most else last


class ClientTerms(Terms):
    clients: Annotated[
        tuple[ClientName, ...],
        BeforeValidator(_each_lowered),
        AfterValidator(in_order),
        Option("--client"),
    ] = Field((), description="The coding clients. Without it, all that are found.")
