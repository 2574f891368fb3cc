"""What the servers themselves make of a pattern: a failure, or blocked mail.

Their rule differs from git's in details: characters for bytes, and no escapes or named classes
between brackets. All positions in the text are tried at once, so nothing backtracks.
"""

import re
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal, get_args

from agent_mail_adapter.patterns.wildmatch import PatternError

_TOKEN = re.compile(r"\\.?|\[[!^]?+\]?+[^\]]*+\]|.", re.DOTALL)
_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)
ServerRule = Literal["gitignore", "fnmatch"]

_MAX_COMPONENT_BYTES = 255
# The sweep recurses for each component, and runs out of stack at about twice this.
_MAX_COMPONENTS = 128
_NOT_LITERAL = re.compile(r"\[.*\]|[*?\[\\\s]", re.DOTALL)
_AGENT_FOLDER = re.compile(r"agents/([A-Z][A-Za-z0-9*]*)(?:/|\Z)")


def has_backward_range(component: str) -> bool:
    """Tell whether brackets have a range on which the server fails, as in `[user-id]`."""
    brackets = (token for token in _TOKEN.findall(component) if token[0] == "[")
    return any(low > high for token in brackets for low, high in _ranges(token))


def ignores(line: str, text: str) -> bool:
    """Tell whether a line of a .gitignore matches a text, as the server's library reads it."""
    line = line if line.endswith("\\ ") else line.rstrip()
    if line in ("", "/") or line.startswith(("#", "!")):
        return False
    components = line.split("/")
    if not components[0]:
        del components[0]
    elif "/" not in line[:-1]:
        components.insert(0, "**")
    if not components[-1]:
        components[-1:] = ["*", "**"] if set(components[:-1]) == {"**"} else ["**"]
    slashes = [at for at, character in enumerate(text) if character == "/"]
    starts = {0}
    for component in components:
        if component == "**":
            first = min(starts, default=len(text))
            ends = starts = starts | {at + 1 for at in slashes if at >= first}
            continue
        reached = starts
        for token in _TOKEN.findall("?*" if component == "*" else component):
            if token == "*":
                reached = {to for at in reached for to in range(at, f"{text}/".index("/", at) + 1)}
            else:
                reached = {at + 1 for at in reached if text[at:] and _takes(token, text[at])}
            if not reached:
                return False
        ends = reached & {*slashes, len(text)}
        starts = {at + 1 for at in ends if text[at:]}
    return bool(ends)


def _ranges(bracket: str) -> list[tuple[str, str]]:
    listed = bracket[2:-1] if bracket.startswith(("[!", "[^")) else bracket[1:-1]
    return [(low, high or low) for low, high in _RANGE.findall(listed)]


def _takes(token: str, character: str) -> bool:
    """Tell whether `?`, a literal or a bracket expression matches a character."""
    if token[0] != "[" or token == "[":
        return character != "/" if token == "?" else character == token[-1]
    return any(low <= character <= high for low, high in _ranges(token)) != (token[1] in "!^")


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
        if "\\" in component and "\\" in _TOKEN.findall(component):
            raise PatternError("a backslash ends a path component, and so escapes nothing")


def fails_server(stored: str, *, server: ServerRule | None) -> bool:
    """Tell whether the server fails on a pattern, though it is a plain name to the adapter."""
    return server != "fnmatch" and any(map(has_backward_range, stored.split("/")))


def literal_runs(pattern: str) -> list[str]:
    """List texts that any match contains, longest first."""
    runs = [run.lstrip("/") for run in _NOT_LITERAL.split(pattern)]
    return sorted(runs, key=len, reverse=True)


def _blocks(held: str, mailbox: str, rule: ServerRule) -> bool:
    if rule == "gitignore":
        return ignores(held, mailbox)
    return held == mailbox or fnmatchcase(mailbox, held) or fnmatchcase(held, mailbox)


def blocks_mail(pattern: str, *, server: ServerRule | None, agents: Sequence[str] = ()) -> bool:
    """Tell whether holding `pattern` makes the server (either, if None) refuse others' mail.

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
