"""A message's body and attachments, as every backend reads them."""

from typing import Any

from agent_mail_adapter.backends import key_marks
from agent_mail_adapter.backends.protocol import Attachment, Mail
from agent_mail_adapter.backends.shapes import as_rows, as_text


def with_contents(mail: Mail, body: Any, attachments: Any) -> Mail:
    text, mark = (None, None) if body is None else key_marks.as_written(as_text(body))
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
