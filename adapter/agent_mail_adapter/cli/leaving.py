"""Ending the process. Everything is closed by then, and tearing the interpreter down is slow."""

import os
from collections.abc import Callable
from typing import NoReturn

LAST_STEPS: list[Callable[[int], None]] = []
"""Each is given the exit status."""


def leave(status: int) -> NoReturn:
    try:
        for step in LAST_STEPS:
            step(status)
    finally:
        os._exit(status)
