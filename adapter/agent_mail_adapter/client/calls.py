"""What every group of client methods builds on."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Generic, TypeVar

from agent_mail_adapter.engine.run import Names

Duration = timedelta | float | str
Path = str | os.PathLike[str]
Result = TypeVar("Result")
"""A receipt for `Client`, and a coroutine that gives one for `AsyncClient`."""

ARGUMENTS: Names = {
    "extend_seconds": "extend",
    "for_seconds": "for_",
    "idle_seconds": "idle_limit",
    "renew_up_to_seconds": "renew_up_to",
    "timeout_seconds": "timeout",
    "ttl_seconds": "ttl",
}
"""The fields whose argument has another name."""


def schema_names(fields: Mapping[str, Any]) -> Names:
    """The caller typed the schema's names, apart from a timeout that it gave to the client."""
    return {} if "timeout_seconds" in fields else {"timeout_seconds": ARGUMENTS["timeout_seconds"]}


class Calls(Generic[Result]):
    def call(self, operation: str, /, **fields: Any) -> Result:
        """Run any operation by name, with the fields of its request schema."""
        return self._run(operation, fields, schema_names(fields))

    def _call(self, operation: str, /, **fields: Any) -> Result:
        """`call`, for a caller who typed a method's arguments."""
        return self._run(operation, fields, ARGUMENTS)

    def _run(self, operation: str, fields: Mapping[str, Any], names: Names) -> Result:
        raise NotImplementedError
