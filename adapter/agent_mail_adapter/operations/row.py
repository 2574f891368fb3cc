"""One row of the operation table."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from agent_mail_adapter.model.outcome import Verdict
    from agent_mail_adapter.model.request import Request


class Operation(NamedTuple):
    name: str
    target: str
    """`module:RequestModel:handler`, with the module under `agent_mail_adapter`."""
    effect: Literal["read", "write"]
    summary: str
    example: str

    def load(self) -> "tuple[type[Request], Callable[[Any, Any], Verdict]]":
        module_name, model, handler = self.target.split(":")
        module = import_module(f"agent_mail_adapter.{module_name}")
        return getattr(module, model), getattr(module, handler)
