"""Which rows of the operation table a server offers, and under what names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.table import OPERATIONS

DEFAULT_TOOLS = (
    *("whoami", "register", "agents", "status", "abandon"),
    *("reserve", "check", "reservations", "renew", "release", "wait free"),
    *("send", "reply", "thread", "inbox", "ack", "gate"),
)
EMAIL_PREFIX = "email "
# Two let their caller choose which variable of the environment goes to a server. One is for people.
_NEVER_OFFERED = ("bind", "agent-token", "post")


def tool_name(operation: str) -> str:
    """`wait ack` and `Wait-Ack` are both `wait_ack`."""
    return re.sub(r"[\s-]+", "_", operation.strip().lower())


def is_email(operation: str) -> bool:
    return operation.startswith(EMAIL_PREFIX)


def default_tools() -> list[str]:
    return [tool_name(name) for name in DEFAULT_TOOLS]


def optional_tools() -> dict[str, Operation[Any]]:
    return {
        tool_name(name): row
        for name, row in OPERATIONS.items()
        if name not in (*DEFAULT_TOOLS, *_NEVER_OFFERED) and not is_email(name)
    }


def email_tools() -> dict[str, Operation[Any]]:
    return {
        tool_name(name.removeprefix(EMAIL_PREFIX)): row
        for name, row in OPERATIONS.items()
        if is_email(name)
    }


def offered(tools: Iterable[str] = (), email: Iterable[str] = ()) -> list[Operation[Any]]:
    added = (name for name in tools if tool_name(name) not in default_tools())
    rows = [OPERATIONS[name] for name in DEFAULT_TOOLS]
    rows += _named("tools", added, optional_tools())
    rows += _named("email_tools", email, email_tools())
    return list(dict.fromkeys(rows))


def _named(
    field: str, names: Iterable[str], rows: Mapping[str, Operation[Any]]
) -> list[Operation[Any]]:
    try:
        return [rows[tool_name(name)] for name in names]
    except KeyError as unknown:
        raise invalid(field, f"{unknown} is not one of: {', '.join(rows) or 'none'}") from None
