"""Reads what `am` prints. A fact that is left out raises, and is never filled in."""

import json
import re
from typing import Any

from agent_mail_adapter.backends.contents import with_contents
from agent_mail_adapter.backends.protocol import Mail, Profile, Project, Reservation
from agent_mail_adapter.backends.shapes import (
    as_epoch,
    as_flag,
    as_names,
    as_rows,
    as_text,
    fingerprint_of,
)
from agent_mail_adapter.models.names import same_name

_STAMP = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_RESERVATION = re.compile(rf"\s*(\d+)\s+(\S.*?)(?<=\S)\s+(\S+)\s+({_STAMP})(?:\s+(.*))?")
_STATUS = re.compile(r"(?<!\S)(acked|pending)(?!\S)")


def field(row: dict[str, Any], *names: str) -> Any:
    return row[next((name for name in names if name in row), names[0])]


def rows(text: str, *names: str) -> list[Any]:
    """Read a JSON list, bare or under one of these names."""
    document = json.loads(text)
    return as_rows(field(document, *names) if isinstance(document, dict) else document)


def project(row: dict[str, Any]) -> Project:
    fingerprint = fingerprint_of(row.get("id", ""), field(row, "created_at", "created_ts"))
    return Project(as_text(row["human_key"]), as_text(row["slug"]), fingerprint)


def profile(row: dict[str, Any]) -> Profile:
    return Profile(
        name=as_text(row["name"]),
        program=as_text(row["program"]),
        model=as_text(row["model"]),
        task=as_text(field(row, "task_description", "task") or ""),
        created=as_epoch(field(row, "inception_ts", "created_at")),
        active=as_epoch(field(row, "last_active_ts", "last_active_at")),
        attachments=row.get("attachments_policy") or "auto",
    )


def pattern(row: dict[str, Any]) -> str:
    return as_text(field(row, "path", "path_pattern"))


def reservation(row: dict[str, Any]) -> Reservation:
    return Reservation(
        id=int(row["id"]),
        path=pattern(row),
        agent=as_text(row["agent"]),
        exclusive=as_flag(row["exclusive"]),
        reason=as_text(row["reason"] or ""),
        expires=as_epoch(field(row, "expires_ts", "expires_at")),
    )


def reservation_table(text: str) -> list[Reservation]:
    """Read the table. It does not show exclusivity, so each row counts as exclusive."""
    matches = (_RESERVATION.fullmatch(line.rstrip()) for line in text.split("\n"))
    return [
        Reservation(int(row[1]), row[2], row[3], True, row[5] or "", as_epoch(row[4]))
        for row in matches
        if row
    ]


def mail(row: dict[str, Any]) -> Mail:
    heading = Mail(
        id=int(row["id"]),
        thread=as_text(field(row, "thread_id", "thread") or str(row["id"])),
        sender=as_text(field(row, "from", "sender")),
        subject=as_text(row["subject"]),
        body=None,
        importance=as_text(row["importance"]),
        ack_required=as_flag(row["ack_required"]),
        created=as_epoch(field(row, "created_ts", "created_at")),
    )
    return with_contents(heading, row.get("body_md", row.get("body")), row.get("attachments"))


def received(row: dict[str, Any], agent: str) -> Mail:
    """Read an inbox row. Unless it shows otherwise, the agent was addressed directly."""
    is_copied = any(same_name(name, agent) for name in as_names(row.get("cc", [])))
    if row.get("kind", "to") != "to" or is_copied:
        return mail(row)._replace(to=(), cc=(agent,))
    return mail(row)._replace(to=(agent,))


def acknowledged(text: str) -> set[int]:
    """Read the ids that the table shows as `acked`. A subject can hold that word too."""
    header, *lines = text.lstrip("\n").split("\n")
    if not lines or "STATUS" not in header:
        if any(line.split()[0].isdigit() for line in lines if line.strip()):
            raise ValueError
        return set()
    id_column, status_at = header.split().index("ID"), header.index("STATUS")
    acked: set[int] = set()
    others: set[int] = set()
    for line in lines:
        cell = "".join(line.split()[id_column : id_column + 1])
        if cell.isdecimal():
            found = list(_STATUS.finditer(line))
            # Only in ASCII is a character's place sure to be its column.
            said = {word[1] for word in found if not line.isascii() or word.start() == status_at}
            if len(said) > 1 and header.split()[-1] == "STATUS":
                said = {found[-1][1]}
            (acked if said == {"acked"} else others).add(int(cell))
    return acked - others
