"""What the clients' methods build on, and how each client gets its own copy of them.

Type checkers read the shared method, whose `Result` they fill in. `help()` and mocks cannot.
"""

import os
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import wraps
from inspect import getmembers, iscoroutinefunction, isfunction
from types import FunctionType
from typing import Any, Generic, TypeVar

from agent_mail_adapter.engine.run import Names
from agent_mail_adapter.models.receipt import Receipt

Duration = timedelta | float | str
Path = str | os.PathLike[str]
Result = TypeVar("Result")
"""A receipt for `Client`, and a coroutine that gives one for `AsyncClient`."""

ARGUMENTS: Names = {
    "extend_seconds": "extend",
    "for_seconds": "for_",
    "heartbeat_seconds": "heartbeat",
    "idle_seconds": "idle_limit",
    "renew_up_to_seconds": "renew_up_to",
    "timeout_seconds": "timeout",
    "to_file": "to",
    "ttl_seconds": "ttl",
    "wait_seconds": "wait",
}
"""The fields whose argument has another name."""


def schema_names(fields: Mapping[str, Any]) -> Names:
    """Name the fields for `call`: as the schema does, apart from the client's own timeout."""
    return {} if "timeout_seconds" in fields else {"timeout_seconds": ARGUMENTS["timeout_seconds"]}


class Calls(Generic[Result]):
    def call(self, operation: str, /, **fields: Any) -> Result:
        """Run any operation by name, with the fields of its request schema."""
        return self._run(operation, fields, schema_names(fields))

    def _call(self, operation: str, /, **fields: Any) -> Result:
        """Run an operation for a method, so that errors name that method's arguments."""
        return self._run(operation, fields, ARGUMENTS)

    def _run(self, operation: str, fields: Mapping[str, Any], names: Names) -> Result:
        raise NotImplementedError


_Client = TypeVar("_Client", bound=type[Calls[Any]])


def with_own_methods(client: _Client) -> _Client:
    """Give a client copies of the methods that return a `Receipt`, and are async if it is."""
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
