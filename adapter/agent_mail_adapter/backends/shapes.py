"""Reads what a backend is told: the shape of a reply, and the reason for a refusal."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from agent_mail_adapter.backends.protocol import (
    Blocked,
    ContactRequired,
    HolderActive,
    NameRefused,
    Objection,
    RecipientBlocksAll,
    Rejected,
    Unknown,
)
from agent_mail_adapter.models.outcome import Verdict

_P = ParamSpec("_P")
_T = TypeVar("_T")

ZONE_STEP = 900
MISSHAPEN = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


def understood(method: Callable[_P, _T]) -> Callable[_P, _T]:
    """Raise `Unknown` for a reply of the wrong shape, which proves nothing."""

    @wraps(method)
    def translate(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return method(*args, **kwargs)
        except MISSHAPEN as error:
            raise Unknown(
                "bad_reply",
                f"The server's reply is not shaped like Agent Mail's ({type(error).__name__} "
                f"in {method.__name__}); `ama conformance` shows what works with this server.",
            ) from None

    return translate


@contextmanager
def typed_refusals() -> Iterator[None]:
    """Raise the subclass of `Rejected` that the server's words stand for, if there is one."""
    try:
        yield
    except Rejected as refusal:
        said = refusal.summary
        if "not accepting messages" in said:
            raise RecipientBlocksAll("server_error", said) from None
        if unlinked := re.search(r"approval required for recipients: (\w+(?:, \w+)*)", said):
            raise ContactRequired(said, tuple(unlinked[1].split(", "))) from None
        if "adjective+noun" in said or "' looks like a" in said:
            raise NameRefused("server_error", said) from None
        if "recent activity" in said:
            raise HolderActive("server_error", said) from None
        raise


@contextmanager
def reading_back() -> Iterator[None]:
    """Raise `Unknown` for any failure of a read that follows a write, since the write was sent."""
    try:
        yield
    except Verdict as failure:
        raise Unknown(failure.code or "unverified", failure.summary) from None


def as_text(value: Any) -> str:
    """Require text, and replace any half character, which no receipt could be written with."""
    return str.encode(value, errors="replace").decode()


def as_flag(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError
    return bool(value)


def as_rows(value: Any) -> list[Any]:
    """Require a list. `{}` and `""` are empty too, but do not say that there is nothing."""
    if not isinstance(value, list):
        raise TypeError
    return value


def rows_in(reply: Any, *names: str) -> list[Any]:
    """Require a list, bare or under one of these names."""
    if isinstance(reply, dict):
        reply = next((reply[name] for name in (*names, "result") if name in reply), None)
    return as_rows(reply)


def as_names(value: Any) -> tuple[str, ...]:
    return tuple(map(as_text, as_rows(value)))


def as_objections(conflicts: Any) -> list[Objection]:
    """Read the server's conflicts. Each has a path and either its holders, or one of them."""
    return [
        Objection(
            as_text(row.get("path", "")),
            as_text(held.get("agent") or held.get("holder") or ""),
            as_text(held.get("path_pattern") or held.get("holder_pattern") or ""),
        )
        for row in conflicts or ()
        for held in row.get("holders") or [row]
    ]


def as_blocked(conflicts: Any) -> tuple[Blocked, ...]:
    return tuple(Blocked(row["holder"], row["path_pattern"], row["surface"]) for row in conflicts)


def as_epoch(stamp: str | int) -> float:
    if isinstance(stamp, int):  # Microseconds. Any other unit would give a time long past.
        if not 1e15 < stamp < 1e17:
            raise ValueError
        return stamp / 1e6
    parsed = datetime.fromisoformat(stamp)
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).astimezone(UTC).timestamp()


def fingerprint_of(project_id: object, created: str | int) -> str:
    """Join an id and a time, without the part that a change of the server's zone alters."""
    return f"{project_id}:{as_epoch(created) % ZONE_STEP:.6f}"
