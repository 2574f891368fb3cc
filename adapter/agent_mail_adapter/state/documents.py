"""The small, versioned JSON files in the state folder."""

import json
import os
from collections.abc import Callable
from typing import Any, TypeVar

from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.state.home import private_file

DRAFT = ".new"
_T = TypeVar("_T")


def newer_state(path: str) -> Verdict:
    return refused("newer_state", f"{path} is from a newer release; upgrade the adapter.")


def read(home: str, name: str, version: int, parse: Callable[[Any], _T]) -> _T | None:
    """Read and parse a file, or give None if there is none. `parse` gets earlier formats too."""
    path = os.path.join(home, name)
    try:
        with open(path, "rb") as file:
            stored = json.load(file)
        if stored["format"] > version:
            raise newer_state(path)
        return parse(stored)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise refused(
            "damaged_state",
            f"{path} cannot be read ({error}); restore it, or move it away and set up again.",
        ) from None


def write(home: str, name: str, version: int, **content: object) -> None:
    """Replace the file whole, or not at all. The caller holds the turn for `name`."""
    draft = private_file(home, name + DRAFT)
    with open(draft, "w", encoding="utf-8") as file:
        json.dump({"format": version, **content}, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, os.path.join(home, name))
