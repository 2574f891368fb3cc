"""Making a mailbox whole after a restore, reset or repair was killed."""

from collections.abc import Callable

from agent_mail_adapter.admin.mailbox import DestroyingTerms, Mailbox, find_mailbox, require_safe
from agent_mail_adapter.admin.plan import Plan, StoppedRootTerms
from agent_mail_adapter.admin.swap import Swap
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.storage import unfinished


class RecoverTerms(StoppedRootTerms):
    pass


def plan_recover(site: Site, terms: RecoverTerms) -> Plan:
    root = site.binding.storage_root
    if not (work := unfinished.load(root)):
        raise refused("nothing_unfinished", f"No restore, reset or repair of {root} is unfinished.")

    def run() -> Verdict:
        Swap(site, work).settle(keep_displaced=True)
        if work.is_done:
            return ok(f"The {work.operation} is finished.", code="finished")
        return ok(f"The {work.operation} is undone; the earlier mailbox is back.", code="undone")

    touch = (
        f"finish the {work.operation} of {root}, and delete what is left of the earlier mailbox."
        if work.is_done
        else f"undo the {work.operation} of {root}, and set aside what lies in the mailbox's place."
    )
    return Plan([touch], run, subject=f"{work.id} {work.is_done}")


def destroying(site: Site, terms: DestroyingTerms, planner: Callable[[Mailbox], Plan]) -> Plan:
    """Half a mailbox cannot be told from other files, so an unfinished one is made whole first."""
    require_safe(site, terms)
    if not (work := unfinished.load(site.binding.storage_root)):
        return planner(find_mailbox(site))

    def run() -> Verdict:
        Swap(site, work).settle(keep_displaced=False)
        return planner(find_mailbox(site)).run()

    foreseen = planner(find_mailbox(site, half=True))
    touch = f"take over from the unfinished {work.operation}, and delete the files that it holds."
    return Plan([touch, *foreseen.touches], run, foreseen.subject)
