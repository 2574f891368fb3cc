"""A backup is a folder: the database, the archive, and a manifest that vouches for both."""

import json
import sqlite3
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from agent_mail_adapter.admin import contents
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import refused
from agent_mail_adapter.models.receipt import Check, Value
from agent_mail_adapter.models.wording import counted, listed, printable

MANIFEST = "manifest.json"
DATABASE = "database.sqlite3"
ARCHIVE = "archive"

_Entry = Annotated[str, Field(pattern=r"^(\.git|\.gitattributes|projects/[^/\\.][^/\\]*)$")]


class Manifest(Value):
    format: Literal["ama.backup.v1"] = "ama.backup.v1"
    made_at: str
    storage_root: str
    entries: list[_Entry]
    files: dict[str, str]
    tables: contents.Tables

    def write(self, backup: Path) -> None:
        (backup / MANIFEST).write_text(json.dumps(self.model_dump(), indent=1), encoding="ascii")

    def difference(self, archive: Path, database: Path, deadline: Deadline) -> str | None:
        """How the mailbox at these places differs from the one that was backed up."""
        files = contents.survey(archive, self.entries, deadline)
        if names := {name for name, _ in files.items() ^ self.files.items()}:
            return f"the archive differs at {listed(sorted(names))}"
        try:
            with contents.reading(database) as connection:
                if damage := contents.damage(connection):
                    return f"the database is damaged: {damage}"
                tables = contents.tables(connection)
        except sqlite3.DatabaseError as error:
            return f"the database cannot be read: {error}"
        if names := {name for name, _ in tables.items() ^ self.tables.items()}:
            return f"the rows differ in {listed(sorted(names))}"
        return None

    def checks(self) -> list[Check]:
        """What a `difference` of none has shown."""
        rows = counted(sum(count for count, _ in self.tables.values()), "row")
        files = counted(sum(kind != contents.FOLDER for kind in self.files.values()), "file")
        details = {
            "database": f"Sound, with the same {rows} in {counted(len(self.tables), 'table')}.",
            "archive": f"The same {files}, by SHA-256.",
        }
        return [Check(name=name, result="passed", detail=text) for name, text in details.items()]


def read_manifest(backup: Path) -> Manifest:
    try:
        return Manifest.model_validate(json.loads((backup / MANIFEST).read_bytes()))
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not one that this release wrote"
        summary = f"{backup} is not a backup made by `ama-admin backup` ({MANIFEST}: {cause})."
        raise refused("bad_backup", printable(summary)) from None
