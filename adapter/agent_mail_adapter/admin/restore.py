"""Putting a backup in a stopped mailbox's place: wholly, or not at all."""

import os
import shutil
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin import contents, history
from agent_mail_adapter.admin.mailbox import (
    DestroyingTerms,
    Mailbox,
    is_within,
    mailbox_to_destroy,
)
from agent_mail_adapter.admin.manifest import ARCHIVE, DATABASE, MANIFEST, Manifest, read_manifest
from agent_mail_adapter.admin.plan import Plan, RealPath
from agent_mail_adapter.admin.swap import Swap
from agent_mail_adapter.model.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.model.request import Option
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.state import bindings


class RestoreTerms(DestroyingTerms):
    backup: Annotated[RealPath, Option("--from", "DIR")] = Field(
        description="A folder made by `ama-admin backup`."
    )


def plan_restore(call: Call, terms: RestoreTerms) -> Plan:
    mailbox, backup = mailbox_to_destroy(call, terms), Path(terms.backup)
    if is_within(backup, mailbox.root):
        raise refused("backup_in_root", "Move the backup out of the storage root first.")
    manifest = read_manifest(backup)
    if difference := manifest.difference(backup / ARCHIVE, backup / DATABASE, call.deadline):
        raise refused("bad_backup", f"{backup} is not as it was made: {difference}.")
    if taken := sorted(set(manifest.entries) & set(mailbox.foreign)):
        raise refused(
            "in_the_way",
            f"{listed(taken)} in the root cannot be told to be the mailbox's; move it away first.",
        )

    def run() -> Verdict:
        try:
            _replace(call, mailbox, backup, manifest)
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


def _replace(call: Call, mailbox: Mailbox, backup: Path, manifest: Manifest) -> None:
    with Swap(mailbox, "restore") as swap:
        archive, database = swap.staged(mailbox.root), swap.staged(mailbox.database)
        contents.copy_entries(backup / ARCHIVE, manifest.entries, archive, call.deadline)
        shutil.copyfile(backup / DATABASE, database)
        if mailbox.database.exists():
            shutil.copymode(mailbox.database, database)
        else:
            os.chmod(database, 0o600)
        contents.flush(archive, database)
        swap.take_out()
        for path in (*(mailbox.root / entry for entry in manifest.entries), mailbox.database):
            swap.bring_in(path)
        if difference := manifest.difference(mailbox.root, mailbox.database, call.deadline):
            raise _failed(difference)
        _begin_anew(call)


def _begin_anew(call: Call) -> None:
    """Ids have gone backwards, so those that this host remembers will be given out again."""
    root = call.binding.storage_root
    history.keep_had_agents(call, root)
    with bindings.editing(call.home, call.deadline) as bound:
        fresh = {b.mailbox: history.new_mailbox() for b in history.on_root(bound, root)}
        for binding in history.on_root(bound, root):
            bound[bound.index(binding)] = binding._replace(mailbox=fresh[binding.mailbox])
    for mailbox in fresh:
        history.retire(call, mailbox)
