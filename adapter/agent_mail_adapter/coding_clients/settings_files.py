"""Reading a coding client's settings, as that client does."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal

Syntax = Literal["json", "json with comments", "jsonc", "toml"]
"""`json with comments` is Gemini CLI's. `jsonc` also allows a comma before a closing bracket."""
Keys = Sequence[str | int]

BOM = "\ufeff"
_STRING = r'"(?:[^"\\\n]|\\.)*+"'
_COMMENT = rf"({_STRING})|//[^\r\n]*|/\*(?s:.*?)\*/"
_LAST_COMMA = rf"({_STRING})|,(?=\s*[\]}}])"


class Unusable(Exception):
    """Why a file must be left alone, in words that follow its name. It quotes nothing from it."""


def text_of(path: str) -> str | None:
    """Read a file with its own line ends. None if it is not there."""
    try:
        with open(path, encoding="utf-8", newline="") as file:
            return file.read()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError:
        raise Unusable("is not UTF-8") from None
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None


def _blanked(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def without_comments(text: str) -> str:
    """Blank out the comments, so that every other character keeps its place."""
    return _blanked(_COMMENT, text)


def plain_json(text: str) -> str:
    """Blank out the comments, and each comma before a closing bracket."""
    return _blanked(_LAST_COMMA, without_comments(text))


def parsed(text: str, syntax: Syntax) -> dict[str, Any]:
    if syntax == "json with comments" and text.startswith(BOM):
        raise Unusable("starts with a byte order mark, which its client cannot read")
    text = text.removeprefix(BOM)
    try:
        if syntax == "toml":
            import tomllib  # Every hook loads this module, and none reads TOML.

            return tomllib.loads(text)
        if syntax != "json":
            text = plain_json(text) if syntax == "jsonc" else without_comments(text)
        content = json.loads(text) if text.strip() else {}
    except json.JSONDecodeError as error:
        if text.startswith(("//", "/*"), error.pos):
            raise Unusable(
                f"has a comment in line {error.lineno}, which its client cannot read"
            ) from None
        raise Unusable(f"cannot be parsed ({error})") from None
    except (ValueError, RecursionError) as error:
        raise Unusable(f"cannot be parsed ({error})") from None
    if not isinstance(content, dict):
        raise Unusable("does not hold a JSON object")
    return content


def read(path: str, syntax: Syntax) -> dict[str, Any]:
    return parsed(text_of(path) or "", syntax)


def at(content: Any, keys: Keys) -> Any:
    """Follow the keys, and return None where there is nothing."""
    for key in keys:
        if isinstance(key, int):
            content = content[key] if isinstance(content, list) and key < len(content) else None
        else:
            content = content.get(key) if isinstance(content, dict) else None
    return content
