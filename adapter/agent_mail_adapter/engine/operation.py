"""One row of the operation table."""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from agent_mail_adapter.models.outcome import Verdict
    from agent_mail_adapter.models.request import Request


class Operation(NamedTuple):
    name: str
    target: str
    """`module:RequestModel:handler`, with the module under `agent_mail_adapter`."""
    effect: Literal["read", "write"]
    summary: str
    example: str
    afterwards: str = ""
    """`module:function`, which may add to the verdict of a handler that takes a `Visit`."""
    given: "tuple[type[Request], Callable[[Any, Any], Verdict]] | None" = None
    """The model and the handler, in place of a `target`."""

    def load(self) -> "tuple[type[Request], Callable[[Any, Any], Verdict]]":
        model, handler = self.given or loaded(self.target)
        return model, handler


def loaded(target: str) -> list[Any]:
    module_name, *names = target.split(":")
    module = import_module(f"agent_mail_adapter.{module_name}")
    return [getattr(module, name) for name in names]
