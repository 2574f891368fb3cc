"""Replacing a stopped mailbox, with a backup or with nothing, and recovering from a kill."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin.mailbox import contents
from agent_mail_adapter.admin.mailbox.backup import (
    ARCHIVE,
    DATABASE,
    MANIFEST,
    Manifest,
    read_manifest,
)
from agent_mail_adapter.admin.mailbox.layout import (
    DestroyingOptions,
    Mailbox,
    find_mailbox,
    is_within,
    require_safe,
)
from agent_mail_adapter.admin.mailbox.swap import Swap, swapping
from agent_mail_adapter.admin.plan import Plan, RealPath, StoppedRootOptions
from agent_mail_adapter.admin.roots import note_had_agents
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import Option
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.state import unfinished


def plan_recover(local: LocalContext, options: StoppedRootOptions) -> Plan:
    root = local.binding.storage_root
    if not (work := unfinished.load(root)):
        raise refused("nothing_unfinished", f"No restore, reset or repair of {root} is unfinished.")

    def run() -> Verdict:
        Swap(local, work).settle(keep_displaced=True)
        if work.is_done:
            return ok(f"The {work.operation} is finished.", code="finished")
        return ok(f"The {work.operation} is undone; the earlier mailbox is back.", code="undone")

    touch = (
        f"finish the {work.operation} of {root}, and delete what is left of the earlier mailbox."
        if work.is_done
        else f"undo the {work.operation} of {root}, and set aside what lies in the mailbox's place."
    )
    return Plan([touch], run, subject=f"{work.id} {work.is_done}", destroys=work.is_done)


def _destroying(
    local: LocalContext, options: DestroyingOptions, planner: Callable[[Mailbox], Plan]
) -> Plan:
    """Plan to destroy a mailbox. Half of one is made whole first, to tell it from other files."""
    require_safe(local, options)
    if not (work := unfinished.load(local.binding.storage_root)):
        return planner(find_mailbox(local))

    def run() -> Verdict:
        Swap(local, work).settle(keep_displaced=False)
        return planner(find_mailbox(local)).run()

    foreseen = planner(find_mailbox(local, half=True))
    touch = f"take over from the unfinished {work.operation}, and delete the files that it holds."
    return Plan([touch, *foreseen.touches], run, foreseen.subject, destroys=True)


def plan_reset(local: LocalContext, options: DestroyingOptions) -> Plan:
    takes_over = bool(unfinished.load(local.binding.storage_root))
    return _destroying(local, options, lambda mailbox: _plan_reset(local, mailbox, takes_over))


def _plan_reset(local: LocalContext, mailbox: Mailbox, takes_over: bool) -> Plan:
    if not mailbox.paths() and not takes_over:
        raise refused("no_mailbox", f"This host has no mailbox in {mailbox.root} to delete.")

    def run() -> Verdict:
        note_had_agents(local, local.binding.storage_root)
        try:
            with swapping(local, mailbox) as swap:
                swap.exchange(mailbox)
        except OSError as error:
            return degraded("reset_failed", f"The reset failed ({error}); nothing was deleted.")
        if remains := find_mailbox(local).paths():
            return degraded("reset_failed", f"Something has made {listed(remains)} again.")
        first = "" if local.kept_server() else "start its server, then "
        return ok(
            f"The mailbox in {mailbox.root} is deleted; {first}accept the new mailbox with "
            "`ama-admin rebind`.",
            observed=["None of the mailbox's files is there now."],
        )

    lost = f"delete every project's mail, agents and reservations: {mailbox.described()}."
    return Plan([lost, *mailbox.left_alone()], run, destroys=True)


class RestoreOptions(DestroyingOptions):
    backup: Annotated[RealPath, Option("--from", "DIR")] = Field(
        description="A folder made by `ama-admin backup`."
    )


def plan_restore(local: LocalContext, options: RestoreOptions) -> Plan:
    return _destroying(
        local, options, lambda mailbox: _plan_restore(local, mailbox, Path(options.backup))
    )


def _plan_restore(local: LocalContext, mailbox: Mailbox, backup: Path) -> Plan:
    if is_within(backup, mailbox.root):
        raise refused("backup_in_root", "Move the backup out of the storage root first.")
    manifest = read_manifest(backup)
    if difference := manifest.difference(backup / ARCHIVE, backup / DATABASE, local.call.deadline):
        raise refused("bad_backup", f"{backup} is not as it was made: {difference}.")
    if taken := sorted(set(manifest.entries) & set(mailbox.foreign)):
        raise refused(
            "in_the_way",
            f"{listed(taken)} in the root cannot be told to be the mailbox's; move it away first.",
        )

    def run() -> Verdict:
        try:
            _replace(local, mailbox, backup, manifest)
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
    return Plan(touches, run, subject=contents.file_digest(backup / MANIFEST), destroys=True)


def _failed(cause: str) -> Verdict:
    return degraded("restore_failed", f"The restore failed ({cause}); the root is as it was.")


def _replace(local: LocalContext, mailbox: Mailbox, backup: Path, manifest: Manifest) -> None:
    with swapping(local, mailbox) as swap:
        archive, database = swap.staged(mailbox.root), swap.staged(mailbox.database)
        contents.copy_entries(backup / ARCHIVE, manifest.entries, archive, local.call.deadline)
        shutil.copyfile(backup / DATABASE, database)
        if mailbox.database.exists():
            shutil.copymode(mailbox.database, database)
        else:
            os.chmod(database, 0o600)
        contents.flush(archive, database)
        entries = (mailbox.root / entry for entry in manifest.entries)
        swap.exchange(mailbox, [*entries, mailbox.database])
        if difference := manifest.difference(mailbox.root, mailbox.database, local.call.deadline):
            raise _failed(difference)
