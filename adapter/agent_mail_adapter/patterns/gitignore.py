"""The upstream server's reading of a held pattern: a gitignore line, matched against text.

It differs from git's in the details: characters for bytes, and no escapes or named classes
between brackets. All positions in the text are tried at once, one bit each.
"""

import re
from collections import defaultdict

from .errors import PatternError

_TOKEN = re.compile(r"\\.?|\[[!^]?+\]?+[^\]]*+\]|.", re.DOTALL)
_RANGE = re.compile(r"(.)(?:-(.))?", re.DOTALL)


def check_component(component: str) -> None:
    """Raise where the server raises."""
    if "\\" in _TOKEN.findall(component):
        raise PatternError("a backslash ends a path component, and so escapes nothing")


def has_backward_range(component: str) -> bool:
    """The server fails on such a class, as in `[user-id]`."""
    brackets = (token for token in _TOKEN.findall(component) if token[0] == "[")
    return any(low > high for token in brackets for low, high in _ranges(token))


def ignores(line: str, text: str) -> bool:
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

    places: defaultdict[str, int] = defaultdict(int)
    for position, character in enumerate(text):
        places[character] |= 1 << position
    end = 1 << len(text)
    slashes = places["/"]
    in_name = (end - 1) & ~slashes

    starts = 1
    for component in components:
        if component == "**":
            starts |= slashes << 1 & -(starts & -starts)
            matched = starts
        else:
            reached = starts
            for token in _TOKEN.findall("?*" if component == "*" else component):
                if token == "*":
                    # The carry of the addition runs to the end of each name.
                    reached |= (in_name + (reached & in_name)) ^ in_name
                else:
                    reached = (reached & (in_name if token == "?" else _where(token, places))) << 1
                if not reached:
                    return False
            starts = (reached & slashes) << 1
            matched = reached & (slashes | end)
    return bool(matched)


def _ranges(bracket: str) -> list[tuple[str, str]]:
    listed = bracket[2:-1] if bracket.startswith(("[!", "[^")) else bracket[1:-1]
    return [(low, high or low) for low, high in _RANGE.findall(listed)]


def _where(token: str, places: dict[str, int]) -> int:
    """The positions of the characters that a literal or a bracket expression matches."""
    if token[0] != "[" or token == "[":
        return places.get(token[-1], 0)
    ranges, negated = _ranges(token), token[1] in "!^"
    return sum(
        positions
        for character, positions in places.items()
        if any(low <= character <= high for low, high in ranges) != negated
    )
