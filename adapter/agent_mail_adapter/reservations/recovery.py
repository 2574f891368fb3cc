"""Writes whose reply was lost: finding out what happened, or giving up on finding out."""

from agent_mail_adapter.backends.protocol import Lease
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.engine.write_log import is_overdue
from agent_mail_adapter.reservations import holdings
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.storage.writes import Write

LEASE_WRITES = ("reserve", "renew", "release", "force-release")


def open_lease_writes(visit: Visit, agent: str | None) -> list[Write]:
    return [w for w in visit.writes.in_state("unknown", agent=agent) if w.operation in LEASE_WRITES]


def settle_lease_writes(visit: Visit, ledger: Ledger, writes: list[Write]) -> list[Write]:
    """Settle what a fresh ledger shows, and return the writes that are still unknown."""
    unknown = []
    for write in writes:
        if has_landed(visit, ledger, write):
            visit.writes.settle(write, "landed" if write.operation == "renew" else "done")
        elif is_overdue(write):
            visit.writes.settle(write, "failed")
        else:
            unknown.append(write)
    return unknown


def has_landed(visit: Visit, ledger: Ledger, write: Write) -> bool:
    """Whether the ledger shows all of the write. The part that it shows is remembered."""
    if write.operation == "reserve":
        paths, last_id = set(write.detail["paths"]), write.detail["last_id"]
        made = [row for row in ledger.of(write.agent) if row.id > last_id and row.path in paths]
        holdings.remember(visit, made)
        return {lease.path for lease in made} == paths
    before = list(map(Lease._make, write.detail["leases"]))
    same = {old.identity for old in before}
    live = {lease.id: lease for lease in ledger.leases if lease.identity in same}
    if write.operation == "renew":
        renewed = [live[old.id] for old in before if old.id in live]
        holdings.remember(visit, renewed)
        return all(live[old.id].expires > old.expires + 1 for old in before if old.id in live)
    gone = [lease for lease in before if lease.id not in live]
    holdings.remember(visit, gone, released=write.operation == "release")
    return len(gone) == len(before)


def unreported_renewals(visit: Visit, ids: set[int]) -> list[Write]:
    landed = visit.writes.in_state("landed", agent=visit.call.agent)
    return [w for w in landed if w.operation == "renew" and w.lease_ids() & ids]


def report_renewals(visit: Visit, ids: set[int]) -> list[Write]:
    """The landed renewals of these leases that the caller has not heard of, and now will."""
    renewals = unreported_renewals(visit, ids)
    for write in renewals:
        visit.writes.settle(write, "done")
    return renewals
