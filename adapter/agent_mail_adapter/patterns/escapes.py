"""Converts between a name as it is on disk and a pattern's spelling of it."""

import re
from itertools import product

from agent_mail_adapter.patterns.wildmatch import encode

MAX_BRACKETED = 8

_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_ESCAPE_OR_BRACKET = re.compile(r"(\\.)|[\[\]]", re.DOTALL)
_SPECIAL = re.compile(r"[*?\[\]{}\\]|\A[!#:~]|(?<=\A[A-Za-z]):")


def unescaped(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def is_special(characters: str, text: str) -> bool:
    """Tell whether `text` has one of the characters without a backslash before it."""
    return any(map((_ESCAPE.sub("", text) if "\\" in text else text).__contains__, characters))


def escaped(name: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", name)


def as_typed(name: str) -> str:
    """Make a pattern that covers this name, and that a command line and a server both take."""
    text = re.sub(r"\A | \Z", "[ ]", escaped(name))
    text = "".join(c if c.isprintable() else "?" * len(encode(c)) for c in text)
    return f"./{text}" if text.startswith("-") else text


def brackets_as_name(text: str) -> str:
    return _ESCAPE_OR_BRACKET.sub(lambda found: found[1] or f"\\{found[0]}", text)


def bracket_readings(text: str) -> list[str]:
    """Spell the pattern with the brackets of each component as classes, and as part of a name."""
    if "[" not in text:
        return [text]
    choices = [
        (part, brackets_as_name(part)) if is_special("[", part) else (part,)
        for part in text.split("/")
    ]
    return ["/".join(parts) for parts in product(*choices)]
