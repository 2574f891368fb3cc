"""Deleting a mailbox, and nothing else."""

from contextlib import suppress

from agent_mail_adapter.admin.history import keep_had_agents
from agent_mail_adapter.admin.mailbox import (
    PROJECTS,
    DestroyingTerms,
    find_mailbox,
    mailbox_to_destroy,
)
from agent_mail_adapter.admin.plan import Plan
from agent_mail_adapter.admin.swap import Swap
from agent_mail_adapter.model.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations.call import Call


def plan_reset(call: Call, terms: DestroyingTerms) -> Plan:
    mailbox = mailbox_to_destroy(call, terms)
    if not mailbox.paths():
        raise refused("no_mailbox", f"This host has no mailbox in {mailbox.root} to delete.")

    def run() -> Verdict:
        keep_had_agents(call, call.binding.storage_root)
        try:
            with Swap(mailbox, "reset") as swap:
                swap.take_out()
        except OSError as error:
            return degraded("reset_failed", f"The reset failed ({error}); nothing was deleted.")
        with suppress(OSError):
            (mailbox.root / PROJECTS).rmdir()
        if remains := find_mailbox(call).paths():
            return degraded("reset_failed", f"Something has made {listed(remains)} again.")
        return ok(
            f"The mailbox in {mailbox.root} is deleted; start its server, then accept the new "
            "mailbox with `ama-admin rebind`.",
            observed=["None of the mailbox's files is there now."],
        )

    lost = f"delete every project's mail, agents and reservations: {mailbox.described()}."
    return Plan([lost, *mailbox.left_alone()], run)
