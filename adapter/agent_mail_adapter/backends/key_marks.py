"""The digest of a send's key, which the server stores as a comment at the end of the body.

It is spelled in punctuation, because servers search and summarise only words.
"""

import hashlib
import json
import re

_SIGNS = ".,:;=~^+"
_LENGTH = 20
_COMMENT = re.compile(rf"\n\n<!-- ([{re.escape(_SIGNS)}]{{{_LENGTH}}})? ?-->\Z")
_LONGEST_COMMENT = len("\n\n<!--  -->") + _LENGTH


def mark_of(sender: str, thread: str, key: str) -> str:
    digest = hashlib.sha256(json.dumps([sender.lower(), thread, key]).encode()).digest()
    return "".join(_SIGNS[byte % len(_SIGNS)] for byte in digest[:_LENGTH])


def _comment(text: str) -> re.Match[str] | None:
    return _COMMENT.search(text, max(0, len(text) - _LONGEST_COMMENT))


def as_stored(body: str, mark: str | None) -> str:
    """A body that ends like a mark gets an empty one, since reading takes the last one off."""
    if mark:
        return f"{body}\n\n<!-- {mark} -->"
    return f"{body}\n\n<!-- -->" if _comment(body) else body


def as_written(stored: str) -> tuple[str, str | None]:
    """The body, and its mark."""
    found = _comment(stored)
    if found and (found[1] or _comment(stored[: found.start()])):
        return stored[: found.start()], found[1]
    return stored, None
