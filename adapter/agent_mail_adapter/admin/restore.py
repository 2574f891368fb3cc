"""Putting a backup in a stopped mailbox's place: wholly, or not at all."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin import contents
from agent_mail_adapter.admin.mailbox import DestroyingTerms, Mailbox, is_within
from agent_mail_adapter.admin.manifest import ARCHIVE, DATABASE, MANIFEST, Manifest, read_manifest
from agent_mail_adapter.admin.plan import Plan, RealPath
from agent_mail_adapter.admin.recover import destroying
from agent_mail_adapter.admin.swap import swapping
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import Option
from agent_mail_adapter.models.wording import listed


class RestoreTerms(DestroyingTerms):
    backup: Annotated[RealPath, Option("--from", "DIR")] = Field(
        description="A folder made by `ama-admin backup`."
    )


def plan_restore(site: Site, terms: RestoreTerms) -> Plan:
    return destroying(site, terms, lambda mailbox: _plan(site, mailbox, Path(terms.backup)))


def _plan(site: Site, mailbox: Mailbox, backup: Path) -> Plan:
    if is_within(backup, mailbox.root):
        raise refused("backup_in_root", "Move the backup out of the storage root first.")
    manifest = read_manifest(backup)
    if difference := manifest.difference(backup / ARCHIVE, backup / DATABASE, site.call.deadline):
        raise refused("bad_backup", f"{backup} is not as it was made: {difference}.")
    if taken := sorted(set(manifest.entries) & set(mailbox.foreign)):
        raise refused(
            "in_the_way",
            f"{listed(taken)} in the root cannot be told to be the mailbox's; move it away first.",
        )

    def run() -> Verdict:
        try:
            _replace(site, mailbox, backup, manifest)
        except OSError as error:
            return _failed(str(error))
        return ok(
            f"The mailbox is as it was at {manifest.made_at}; ids and send keys from before this "
            "restore no longer count.",
            checks=manifest.checks(),
        )

    touches = [
        f"delete {mailbox.described()}.",
        f"put in its place the backup of {manifest.storage_root} made at {manifest.made_at}.",
        *mailbox.left_alone(),
    ]
    return Plan(touches, run, subject=contents.file_digest(backup / MANIFEST))


def _failed(cause: str) -> Verdict:
    return degraded("restore_failed", f"The restore failed ({cause}); the root is as it was.")


def _replace(site: Site, mailbox: Mailbox, backup: Path, manifest: Manifest) -> None:
    with swapping(site, mailbox) as swap:
        archive, database = swap.staged(mailbox.root), swap.staged(mailbox.database)
        contents.copy_entries(backup / ARCHIVE, manifest.entries, archive, site.call.deadline)
        shutil.copyfile(backup / DATABASE, database)
        if mailbox.database.exists():
            shutil.copymode(mailbox.database, database)
        else:
            os.chmod(database, 0o600)
        contents.flush(archive, database)
        entries = (mailbox.root / entry for entry in manifest.entries)
        swap.exchange(mailbox, [*entries, mailbox.database])
        if difference := manifest.difference(mailbox.root, mailbox.database, site.call.deadline):
            raise _failed(difference)
