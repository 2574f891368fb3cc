"""What the servers themselves make of a pattern: a conflict, a failure, or blocked mail."""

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
        if "[" in component or "\\" in component:
            gitignore.check_component(component)


def literal_runs(pattern: str) -> list[str]:
    """Texts that any match contains, under git's rule and both servers'; longest first."""
    runs = [run.lstrip("/") for run in _NOT_LITERAL.split(pattern)]
    return sorted(runs, key=len, reverse=True)


class ServerView:
    """Held patterns, exactly as stored, under one server's conflict rule."""

    def __init__(self, held: Sequence[str], rule: ServerRule) -> None:
        self._held = held
        self._rule = rule
        self._runs = [literal_runs(pattern) for pattern in held]
        self._by_longest_run: dict[str, list[int]] = {}
        for index, runs in enumerate(self._runs):
            self._by_longest_run.setdefault(runs[0], []).append(index)

    def conflicts(
        self, asked: str, *, concrete: bool = False, known: Sequence[int] = ()
    ) -> set[int]:
        """The indexes, other than those `known`, that the server would hold against `asked`."""
        if self._rule == "gitignore":
            asked = asked.replace("\\", "/").lstrip("/").removeprefix("./")
        matches = gitignore.ignores if self._rule == "gitignore" else _equal_or_fnmatches
        skipped = set(known)
        found = {
            index
            for run in self._by_longest_run
            if run in asked
            for index in self._by_longest_run[run]
            if index not in skipped
            and all(map(asked.__contains__, self._runs[index]))
            and matches(self._held[index], asked)
        }
        if self._rule == "fnmatch" and not concrete and re.search(r"[*?\[]", asked):
            longest = literal_runs(asked)[0]
            found.update(
                index
                for index, held in enumerate(self._held)
                if longest in held and index not in skipped and fnmatchcase(held, asked)
            )
        return found


def _equal_or_fnmatches(held: str, asked: str) -> bool:
    return held == asked or fnmatchcase(asked, held)


def blocks_mail(pattern: str, *, server: ServerRule | None, agents: Sequence[str] = ()) -> bool:
    """Whether holding `pattern` makes the server (either, if None) refuse other agents' mail.

    Before a send, the server tests reservations against the mailbox folders of its own archive.
    `agents` adds real names to the one that the pattern spells, for patterns like `Blue*`.
    """
    names = {"AnyAgent", *agents}
    names.update(name.replace("*", "") for name in _AGENT_FOLDER.findall(pattern))
    month = time.strftime("%Y/%m", time.gmtime())
    views = [ServerView([pattern], rule) for rule in ([server] if server else get_args(ServerRule))]
    return any(
        view.conflicts(f"agents/{name}/{box}/{month}/*.md")
        for view in views
        for name in names
        for box in ("inbox", "outbox")
    )
