"""Gives each client its own copy of the shared methods, so that introspection tells the truth.

Type checkers read the shared method, whose `Result` they fill in. `help()` and mocks cannot.
"""

from collections.abc import Callable
from functools import wraps
from inspect import getmembers, iscoroutinefunction, isfunction
from types import FunctionType
from typing import Any, TypeVar

from agent_mail_adapter.client.calls import Calls, Result
from agent_mail_adapter.models.receipt import Receipt

_Client = TypeVar("_Client", bound=type[Calls[Any]])


def with_own_methods(client: _Client) -> _Client:
    """Each copy is declared to give a `Receipt`, and is async if the client is."""
    for name, shared in getmembers(client, isfunction):
        if not name.startswith("_") and shared.__annotations__.get("return") is Result:
            method = _copy(shared, f"{client.__name__}.{name}")
            setattr(client, name, _awaiting(method) if iscoroutinefunction(client._run) else method)
    return client


def _copy(shared: FunctionType, qualified_name: str) -> FunctionType:
    code, defaults = shared.__code__, shared.__defaults__
    copy = FunctionType(code, shared.__globals__, None, defaults, shared.__closure__)
    copy.__kwdefaults__ = shared.__kwdefaults__
    copy.__annotations__ = shared.__annotations__ | {"return": Receipt}
    copy.__qualname__ = qualified_name
    return copy


def _awaiting(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    async def awaiting(*arguments: Any, **keywords: Any) -> Any:
        return await method(*arguments, **keywords)

    return awaiting
