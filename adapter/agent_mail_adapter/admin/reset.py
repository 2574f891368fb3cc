"""Deleting a mailbox, and nothing else."""

from agent_mail_adapter.admin.history import keep_had_agents
from agent_mail_adapter.admin.mailbox import DestroyingTerms, Mailbox, find_mailbox
from agent_mail_adapter.admin.plan import Plan
from agent_mail_adapter.admin.recover import destroying
from agent_mail_adapter.admin.swap import swapping
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.storage import unfinished


def plan_reset(site: Site, terms: DestroyingTerms) -> Plan:
    takes_over = bool(unfinished.load(site.binding.storage_root))
    return destroying(site, terms, lambda mailbox: _plan(site, mailbox, takes_over))


def _plan(site: Site, mailbox: Mailbox, takes_over: bool) -> Plan:
    if not mailbox.paths() and not takes_over:
        raise refused("no_mailbox", f"This host has no mailbox in {mailbox.root} to delete.")

    def run() -> Verdict:
        keep_had_agents(site, site.binding.storage_root)
        try:
            with swapping(site, mailbox) as swap:
                swap.exchange(mailbox)
        except OSError as error:
            return degraded("reset_failed", f"The reset failed ({error}); nothing was deleted.")
        if remains := find_mailbox(site).paths():
            return degraded("reset_failed", f"Something has made {listed(remains)} again.")
        return ok(
            f"The mailbox in {mailbox.root} is deleted; start its server, then accept the new "
            "mailbox with `ama-admin rebind`.",
            observed=["None of the mailbox's files is there now."],
        )

    lost = f"delete every project's mail, agents and reservations: {mailbox.described()}."
    return Plan([lost, *mailbox.left_alone()], run)
