"""What every group of client methods builds on."""

import os
from datetime import timedelta
from typing import Any, Generic, TypeVar

Duration = timedelta | float | str
Path = str | os.PathLike[str]
Result = TypeVar("Result")
"""A receipt for `Client`, and a coroutine that gives one for `AsyncClient`."""


class Calls(Generic[Result]):
    def call(self, operation: str, /, **fields: Any) -> Result:
        """Run any operation by name, with the fields of its request schema."""
        raise NotImplementedError
