"""Absolute paths as Windows, and the Unix shells that run on it, spell them."""

import os
import re

IS_HOST = os.name == "nt"

_ABSOLUTE = re.compile(r"[A-Za-z]:(?:/|\\(?!/))|\\\\[\w.?$@-]+\\")
_LONG_PREFIX = re.compile(r"\A//[?.]/(?:(UNC/)|(?=[A-Z]:))", re.IGNORECASE)
_SHELL_DRIVE = re.compile(r"\A/(?:cygdrive/)?([A-Za-z])(?:/|\Z)")
# Only a pair of escaped brackets or braces cannot be a separator and the start of a name.
_BACKSLASH = re.compile(r"(\\\[[^\\/]*\\\]|\\\{[^\\/]*\\\})|\\")


def is_absolute(text: str) -> bool:
    """Tell whether `text` starts with a drive or a share."""
    return _ABSOLUTE.match(text) is not None


def with_slashes(absolute: str) -> str:
    slashed = _BACKSLASH.sub(lambda found: found[1] or "/", absolute)
    return _LONG_PREFIX.sub(lambda found: "//" if found[1] else "", slashed)


def plain(path: str) -> str:
    """Spell a path as `C:/shop` or `//host/share`, also for Git Bash's `/c/shop`."""
    return _SHELL_DRIVE.sub(lambda found: f"{found[1].upper()}:/", with_slashes(path))
