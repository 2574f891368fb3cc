"""Which operations a server offers, under what names, and with which arguments."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from agent_mail_adapter.engine.operation import Operation
from agent_mail_adapter.models.outcome import invalid
from agent_mail_adapter.table import OPERATIONS

Tools = dict[str, Operation[Any]]

FIXED_AT_START = ("project", "all_projects", "timeout_seconds")
# A tool runs outside the client's sandbox, so it writes to no place that the model picks.
NEVER_OFFERED = ("to_file",)
WAITS = ("for_seconds", "wait_seconds")
LONGEST_WAIT = 45
"""Seconds. Some clients give up on a tool after a minute, and their model gets no receipt."""


class ServerOptions(NamedTuple):
    """What the server was started with."""

    fields: Mapping[str, Any]
    """The request fields that hold for every call."""
    by_session: bool = False
    """Each call is made under the name of the session that it comes from."""
    is_brief: bool = False
    """It was given no project, as a coding client starts it: it says less, and cuts waits."""


def tool_name(operation: str) -> str:
    """Spell a name as a tool's: `wait ack` and `Wait-Ack` are both `wait_ack`."""
    return re.sub(r"[\s-]+", "_", operation.strip().lower())


def default_tools() -> Tools:
    return {tool_name(row.name): row for row in OPERATIONS.values() if row.tool == "default"}


def optional_tools() -> Tools:
    return {tool_name(row.name): row for row in OPERATIONS.values() if row.tool == "optional"}


def email_tools() -> Tools:
    """Return the email tools as `--email-tools` names them, without their first word."""
    rows = (row for row in OPERATIONS.values() if row.tool == "email")
    return {tool_name(row.name.partition(" ")[2]): row for row in rows}


def offered(tools: Iterable[str] = (), email: Iterable[str] = ()) -> list[Operation[Any]]:
    """Return the default operations, and those that `--tools` and `--email-tools` add."""
    default = default_tools()
    added = (name for name in tools if tool_name(name) not in default)
    rows = [*default.values(), *_named("tools", added, optional_tools())]
    rows += _named("email_tools", email, email_tools())
    return list(dict.fromkeys(rows))


def _named(field: str, names: Iterable[str], rows: Tools) -> list[Operation[Any]]:
    try:
        return [rows[tool_name(name)] for name in names]
    except KeyError as unknown:
        raise invalid(field, f"{unknown} is not one of: {', '.join(rows) or 'none'}") from None
