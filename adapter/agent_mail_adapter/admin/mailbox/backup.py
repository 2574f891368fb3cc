"""Copying a stopped mailbox to a folder, with a manifest that proves the copy."""

import json
import os
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.mailbox.layout import TABLES, Mailbox, find_mailbox, is_within
from agent_mail_adapter.admin.mailbox.swap import remove_tree
from agent_mail_adapter.admin.plan import Plan, RealPath, StoppedRootOptions
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.clock import Deadline, spoken_time
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.receipt import Check, Value
from agent_mail_adapter.models.request import Option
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
        """Say how the mailbox at these places differs from the one that was backed up."""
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
        """Say what a `difference` of none has shown."""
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


class BackupOptions(StoppedRootOptions):
    to: Annotated[RealPath, Option(metavar="DIR")] = Field(
        description="A new or empty folder, outside the storage root."
    )


def plan_backup(local: LocalContext, options: BackupOptions) -> Plan:
    mailbox, target = find_mailbox(local), Path(options.to)
    if is_within(target, mailbox.root):
        raise refused("backup_in_root", "A backup must lie outside the storage root.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise refused("backup_exists", f"{target} is taken; name a new or empty folder.")
    if not mailbox.database.is_file():
        raise refused("no_mailbox", f"This host has no database at {mailbox.database}.")

    def run() -> Verdict:
        try:
            manifest = _publish(local, mailbox, target)
        except (OSError, sqlite3.Error) as error:
            return _failed(str(error))
        return ok(f"The mailbox is backed up in {target}, and verified.", checks=manifest.checks())

    return Plan([f"copy to {target} {mailbox.described()}.", *mailbox.left_alone()], run)


def _failed(cause: str) -> Verdict:
    return degraded("backup_failed", f"No backup was made ({cause}); the mailbox is unchanged.")


def _publish(local: LocalContext, mailbox: Mailbox, target: Path) -> Manifest:
    """Make the backup. Its folder gets its name last, so that one under that name is whole."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=".ama-backup-", dir=target.parent))
    try:
        manifest = _copy(local, mailbox, draft)
        if target.exists():
            target.rmdir()
        os.rename(draft, target)
    except BaseException:
        remove_tree(draft)
        raise
    return manifest


def _copy(local: LocalContext, mailbox: Mailbox, draft: Path) -> Manifest:
    with (
        contents.reading(mailbox.database) as source,
        closing(sqlite3.connect(draft / DATABASE)) as copy,
    ):
        source.backup(copy)
        tables = contents.tables(source)
    if not TABLES.issubset(tables):
        raise _failed(f"{mailbox.database} lacks Agent Mail's tables")
    contents.copy_entries(mailbox.root, mailbox.archive, draft / ARCHIVE, local.call.deadline)
    manifest = Manifest(
        made_at=spoken_time(time.time()),
        storage_root=str(mailbox.root),
        entries=mailbox.archive,
        files=contents.survey(draft / ARCHIVE, mailbox.archive, local.call.deadline),
        tables=tables,
    )
    # Comparing with the original afterwards also shows that nothing wrote to it meanwhile.
    for archive, database in ((draft / ARCHIVE, draft / DATABASE), mailbox[:2]):
        if difference := manifest.difference(archive, database, local.call.deadline):
            raise _failed(difference)
    manifest.write(draft)
    contents.flush(draft)
    return manifest
