"""A message's body and attachments as servers store them, with the mark of a send's key.

The mark is spelled in punctuation, because servers search and summarise only words.
"""

import hashlib
import json
import re
from typing import Any

from agent_mail_adapter.backends.protocol import Attachment, Mail
from agent_mail_adapter.backends.shapes import as_rows, as_text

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
    """Add the mark to a body. One that ends like a mark gets an empty one, for reading to take."""
    if mark:
        return f"{body}\n\n<!-- {mark} -->"
    return f"{body}\n\n<!-- -->" if _comment(body) else body


def as_written(stored: str) -> tuple[str, str | None]:
    """Split a stored body from its mark."""
    found = _comment(stored)
    if found and (found[1] or _comment(stored[: found.start()])):
        return stored[: found.start()], found[1]
    return stored, None


def with_contents(mail: Mail, body: Any, attachments: Any) -> Mail:
    text, mark = (None, None) if body is None else as_written(as_text(body))
    attached = tuple(map(_attachment, as_rows(attachments or [])))
    return mail._replace(body=text, key_mark=mark, attachments=attached)


def _attachment(row: dict[str, Any]) -> Attachment:
    def text(*names: str) -> str | None:
        return next((as_text(row[name]) for name in names if row.get(name)), None)

    # The Python servers drop a file's own name, and store it under its digest.
    path, size = text("path"), row.get("bytes", row.get("size"))
    name = text("name", "filename") or (path and path.rpartition("/")[2]) or text("sha1")
    kind = text("media_type", "content_type")
    return Attachment(name, kind, None if size is None else int(size), path)
