"""What the servers themselves make of a pattern: a failure, or blocked mail."""

import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, get_args

from . import gitignore
from .errors import PatternError

ServerRule = Literal["gitignore", "fnmatch"]

_MAX_COMPONENT_BYTES = 255
# The sweep recurses for each component, and runs out of stack at about twice this.
_MAX_COMPONENTS = 128
_NOT_LITERAL = re.compile(r"\[.*\]|[*?\[\\\s]", re.DOTALL)
_AGENT_FOLDER = re.compile(r"agents/([A-Z][A-Za-z0-9*]*)(?:/|\Z)")


def check_servers_can_read(pattern: str) -> None:
    """Refuse what a server would misread, or fail on in every other agent's call."""
    if pattern.startswith(("!", "#")):
        meaning = "negation" if pattern[0] == "!" else "comment"
        raise PatternError(
            f"the server reads a leading '{pattern[0]}' as a {meaning}; "
            f"write '\\{pattern[0]}' for the character itself"
        )
    if pattern != pattern.strip():
        raise PatternError("it starts or ends with white space, which the server drops")
    if pattern.count("/") >= _MAX_COMPONENTS:
        raise PatternError(f"it has more than {_MAX_COMPONENTS} path components")
    for component in pattern.split("/"):
        if "**" in component and component != "**":
            raise PatternError("'**' must be a whole path component")
        if len(component.encode()) > _MAX_COMPONENT_BYTES:
            raise PatternError(f"a path component is longer than {_MAX_COMPONENT_BYTES} bytes")
        if "\\" in component:
            gitignore.check_component(component)


def fails_server(stored: str, *, server: ServerRule | None) -> bool:
    """Whether the server fails on this pattern, though it is a plain name to the adapter."""
    return server != "fnmatch" and any(map(gitignore.has_backward_range, stored.split("/")))


def literal_runs(pattern: str) -> list[str]:
    """Texts that any match contains, under git's rule and both servers'; longest first."""
    runs = [run.lstrip("/") for run in _NOT_LITERAL.split(pattern)]
    return sorted(runs, key=len, reverse=True)


def _blocks(held: str, mailbox: str, rule: ServerRule) -> bool:
    if rule == "gitignore":
        return gitignore.ignores(held, mailbox)
    return held == mailbox or fnmatchcase(mailbox, held) or fnmatchcase(held, mailbox)


def blocks_mail(pattern: str, *, server: ServerRule | None, agents: Sequence[str] = ()) -> bool:
    """Whether holding `pattern` makes the server (either, if None) refuse other agents' mail.

    Before a send, the server tests reservations against the mailbox folders of its own archive.
    `agents` adds real names to the one that the pattern spells, for patterns like `Blue*`.
    """
    names = {"AnyAgent", *agents}
    names.update(name.replace("*", "") for name in _AGENT_FOLDER.findall(pattern))
    month = time.strftime("%Y/%m", time.gmtime())
    return any(
        _blocks(pattern, f"agents/{name}/{box}/{month}/*.md", rule)
        for rule in ([server] if server else get_args(ServerRule))
        for name in names
        for box in ("inbox", "outbox")
    )
