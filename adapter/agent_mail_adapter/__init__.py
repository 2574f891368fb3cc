"""A strict layer in front of Agent Mail: `ok` is only said of what was observed to be true."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_mail_adapter.client.clients import AsyncClient, Client
    from agent_mail_adapter.models.outcome import Outcome
    from agent_mail_adapter.models.receipt import (
        Conflict,
        Message,
        OutcomeError,
        Pending,
        Receipt,
        Reservation,
    )
    from agent_mail_adapter.reservations.holding import Holding

__all__ = [
    "AsyncClient",
    "Client",
    "Conflict",
    "Holding",
    "Message",
    "Outcome",
    "OutcomeError",
    "Pending",
    "Receipt",
    "Reservation",
]
_MODULES = {
    "AsyncClient": "client.clients",
    "Client": "client.clients",
    "Holding": "reservations.holding",
}


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command line pays only for what it runs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "models.receipt")
    return getattr(import_module(f"{__name__}.{module}"), name)
