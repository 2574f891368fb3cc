"""A strict layer in front of Agent Mail: `ok` is only said of what was observed to be true."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from agent_mail_adapter.frontends.client import AsyncClient, Client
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
    "Message",
    "Outcome",
    "OutcomeError",
    "Pending",
    "Receipt",
    "Reservation",
]


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command line pays only for what it runs."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "frontends.client" if name.endswith("Client") else "model.receipt"
    return getattr(import_module(f"{__name__}.{module}"), name)
