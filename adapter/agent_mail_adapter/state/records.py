"""Converts between records and what JSON or SQLite can hold, by their annotations."""

import json
from collections.abc import Callable
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

Reader = Callable[[Any], Any]


def is_record(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, tuple)


def required(hint: Any) -> Any:
    """Strip `| None` from an annotation."""
    parts = get_args(hint) if get_origin(hint) in (Union, UnionType) else ()
    others = [part for part in parts if part is not NoneType]
    return others[0] if len(others) == 1 else hint


def as_cell(value: object) -> object:
    """Convert a value for SQLite. A file's name need not be valid Unicode, and is then bytes."""
    if isinstance(value, list | tuple | dict):
        return json.dumps(value)
    if isinstance(value, str) and not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError:
            return value.encode(errors="surrogatepass")
    return value


def _unchanged(value: Any) -> Any:
    return value


@cache
def reader(hint: Any) -> Reader:
    """Give back the tuples and records of a JSON value. A value of another shape raises
    `TypeError` or `ValueError`."""
    if (inner := required(hint)) is not hint:
        read = reader(inner)
        return read if read is _unchanged else lambda value: None if value is None else read(value)
    if is_record(hint):
        fields = [reader(each) for each in get_type_hints(hint).values()]
        if all(field is _unchanged for field in fields):
            return lambda value: hint._make(value)
        return lambda value: hint._make(f(item) for f, item in zip(fields, value, strict=True))
    kind, parts = get_origin(hint), get_args(hint)
    if kind is dict:
        read = reader(parts[1])
        return lambda value: {name: read(item) for name, item in dict(value).items()}
    if kind is list or (kind is tuple and parts[-1] is ...):
        read = reader(parts[0])
        return lambda value: kind(map(read, value))
    return tuple if kind is tuple else _unchanged
