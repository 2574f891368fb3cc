"""A strict layer in front of Agent Mail: `ok` is only said of what was observed to be true."""

TYPE_CHECKING = False  # Loading `typing` would slow every call.
if TYPE_CHECKING:
    from typing import Any

    from agent_mail_adapter.api.clients import AsyncClient, Client
    from agent_mail_adapter.models.outcome import Outcome
    from agent_mail_adapter.models.receipt import (
        Absence,
        Agent,
        Attachment,
        Behind,
        BindingInfo,
        Check,
        ComparedSide,
        Conflict,
        ConflictSide,
        Contact,
        Entry,
        FieldError,
        Lines,
        MergeConflict,
        Message,
        Omitted,
        OutcomeError,
        Owner,
        Pending,
        Product,
        Reach,
        Receipt,
        Reservation,
        SavedCopy,
        Slot,
        Standing,
        ThreadInfo,
        ThreadSummary,
        UnresolvedWrite,
        Waiting,
    )
    from agent_mail_adapter.reservations.holding import Holding
    from agent_mail_adapter.state.journal import Exported

__all__ = [
    "Absence",
    "Agent",
    "AsyncClient",
    "Attachment",
    "Behind",
    "BindingInfo",
    "Check",
    "Client",
    "ComparedSide",
    "Conflict",
    "ConflictSide",
    "Contact",
    "Entry",
    "Exported",
    "FieldError",
    "Holding",
    "Lines",
    "MergeConflict",
    "Message",
    "Omitted",
    "Outcome",
    "OutcomeError",
    "Owner",
    "Pending",
    "Product",
    "Reach",
    "Receipt",
    "Reservation",
    "SavedCopy",
    "Slot",
    "Standing",
    "ThreadInfo",
    "ThreadSummary",
    "UnresolvedWrite",
    "Waiting",
]
_MODULES = {
    "AsyncClient": "api.clients",
    "Client": "api.clients",
    "Exported": "audit.feed",
    "Holding": "reservations.holding",
}


def __getattr__(name: str) -> "Any":
    """Load on first use, so that the command line pays only for what it runs."""
    from importlib import import_module

    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _MODULES.get(name, "models.receipt")
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
