"""A strict layer in front of Agent Mail: `ok` is only said of what was observed to be true."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_mail_adapter.frontends.client import AsyncClient, Client
    from agent_mail_adapter.frontends.running.holding import Holding
    from agent_mail_adapter.model.outcome import Outcome
    from agent_mail_adapter.model.receipt import (
        Conflict,
        Message,
        OutcomeError,
        Pending,
        Receipt,
        Reservation,
    )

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
    "AsyncClient": "frontends.client",
    "Client": "frontends.client",
    "Holding": "frontends.running.holding",
}


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command line pays only for what it runs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "model.receipt")
    return getattr(import_module(f"{__name__}.{module}"), name)
