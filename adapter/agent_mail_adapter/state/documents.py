"""The small, versioned JSON files in the state folder."""

import json
import os
from collections.abc import Callable, Sequence
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin

from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.state.home import private_file

DRAFT = ".new"
_T = TypeVar("_T")


def newer_state(path: str) -> Verdict:
    return refused("newer_state", f"{path} is from a newer release; upgrade the adapter.")


def _fits(value: Any, kind: Any) -> bool:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Literal:
        return value in parts
    if origin is UnionType:
        return any(_fits(value, part) for part in parts)
    if origin in (list, Sequence):
        return isinstance(value, list | tuple) and all(_fits(each, parts[0]) for each in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(each, parts[1]) for each in value.values())
    if kind is str:
        return isinstance(value, str) and "\0" not in value
    return isinstance(value, int | float if kind is float else kind)


def checked(value: Any, kind: Any, name: str) -> Any:
    """Return a stored value, if it has this type."""
    if not _fits(value, kind):
        raise ValueError(f"`{name}` has a wrong value")
    return value


def record(kind: type[_T], stored: Any) -> _T:
    """Build a record from stored fields, if each has the type that the record declares."""
    built = kind(**checked(stored, dict, "an entry"))
    for name, declared in kind.__annotations__.items():
        checked(getattr(built, name), declared, name)
    return built


def read(
    home: str, name: str, version: int, parse: Callable[[Any], _T], otherwise: str = "set up again"
) -> _T | None:
    """Read and parse a file, or give None if there is none. `parse` gets earlier formats too.

    `otherwise` is the step that follows moving a damaged file away.
    """
    path = os.path.join(home, name)
    try:
        with open(path, "rb") as file:
            stored = json.load(file)
        if stored["format"] > version:
            raise newer_state(path)
        return parse(stored)
    except FileNotFoundError:
        return None
    except KeyError as error:
        cause = f"it lacks {error}"
    except (ValueError, TypeError, AttributeError, RecursionError, IsADirectoryError) as error:
        cause = str(error)
    raise refused(
        "damaged_state",
        f"{path} cannot be read ({cause}); restore it, or move it away and {otherwise}.",
    )


def write(home: str, name: str, version: int, **content: object) -> None:
    """Replace the file whole, or not at all. The caller holds the turn for `name`."""
    draft = private_file(home, name + DRAFT)
    with open(draft, "w", encoding="utf-8") as file:
        json.dump({"format": version, **content}, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    os.replace(draft, os.path.join(home, name))
