"""Writes whose reply was lost: finding out what happened, or giving up on finding out."""

import time
from contextlib import suppress
from typing import Annotated, Self

from pydantic import Field, model_validator

from agent_mail_adapter.model.clock import spoken_time
from agent_mail_adapter.model.outcome import Verdict, degraded, ok, refused
from agent_mail_adapter.model.request import Id, Label, Option, Request
from agent_mail_adapter.operations import holdings, sent, shown
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.ledger import Ledger
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Lease

# Twice the 60 s that the servers wait for their own archive lock. After this, a write that has not
# shown is taken as lost, unless it is a send: a second message cannot be taken back.
SETTLE_SECONDS = 120.0
LEASE_WRITES = ("reserve", "renew", "release", "force-release")


class AbandonRequest(Request):
    write: Annotated[Id | None, Option(metavar="N")] = Field(
        None, description="The write's id, from `unresolved`."
    )
    key: Annotated[Label | None, Option(metavar="K")] = Field(None, description="The send's key.")

    @model_validator(mode="after")
    def _one_selector(self) -> Self:
        if (self.write is None) == (self.key is None):
            raise ValueError("give either write or key")
        if self.key and not self.agent:
            raise ValueError("a key belongs to its sender, so give agent too")
        return self


def abandon(call: Call, request: AbandonRequest) -> Verdict:
    # A registration that asked for a generated name has no agent yet.
    owners = ("", (request.agent or "").lower())
    with call.turn():
        for write in call.writes.in_state("unknown"):
            named = write.id == request.write or (request.key and write.key == request.key)
            if named and write.agent.lower() in owners:
                return _give_up(call, write)
            if write.id == request.write:
                return refused(
                    "nothing_to_abandon",
                    f"Write {write.id} is {write.agent}'s, and is given up only under that name.",
                )
    whose = f"{request.agent} has" if request.agent else "Without --agent, there is"
    return refused("nothing_to_abandon", f"{whose} no such unresolved write; see `ama status`.")


def _give_up(call: Call, write: Write) -> Verdict:
    if write.operation == "send":
        with suppress(Verdict):  # Giving up must work without a server.
            call.verify_mailbox()
            if mail := sent.settle_if_landed(call, write):
                return ok(
                    f"Send {write.id} landed as message {mail.id}, so nothing was given up.",
                    code="already_sent",
                    message=shown.message(mail),
                )
    call.settle(write, "abandoned")
    return ok(
        f"Gave up on {write.operation} {write.id}; it may be made again, and would stand twice "
        "if the first one still lands.",
        not_observed=[f"Whether {write.operation} {write.id} happened."],
    )


def is_overdue(write: Write) -> bool:
    return time.time() > write.started + SETTLE_SECONDS


def still_unknown(call: Call, write: Write) -> Verdict:
    """The answer to a call that would repeat this write."""
    call.unresolved[write.id] = write
    lapse = f" (it lapses at {spoken_time(write.started + SETTLE_SECONDS)})"
    return degraded(
        "write_unknown",
        f"An earlier {write.operation} got no reply and may still land, so it was not repeated; "
        f"call again later{'' if write.operation == 'send' else lapse}, or give up on it with "
        f"`ama abandon --write {write.id}`.",
        not_observed=[f"The effect of {write.operation} {write.id} on the server."],
    )


def open_lease_writes(call: Call, agent: str | None) -> list[Write]:
    return [w for w in call.writes.in_state("unknown", agent=agent) if w.operation in LEASE_WRITES]


def settle_lease_writes(call: Call, ledger: Ledger, writes: list[Write]) -> list[Write]:
    """Settle what a fresh ledger shows, and return the writes that are still unknown."""
    unknown = []
    for write in writes:
        if has_landed(call, ledger, write):
            call.settle(write, "landed" if write.operation == "renew" else "done")
        elif is_overdue(write):
            call.settle(write, "failed")
        else:
            unknown.append(write)
    return unknown


def has_landed(call: Call, ledger: Ledger, write: Write) -> bool:
    """Whether the ledger shows all of the write. The part that it shows is remembered."""
    if write.operation == "reserve":
        paths, last_id = set(write.detail["paths"]), write.detail["last_id"]
        made = [row for row in ledger.of(write.agent) if row.id > last_id and row.path in paths]
        holdings.remember(call, made)
        return {lease.path for lease in made} == paths
    before = list(map(Lease._make, write.detail["leases"]))
    same = {old.identity for old in before}
    live = {lease.id: lease for lease in ledger.leases if lease.identity in same}
    if write.operation == "renew":
        renewed = [live[old.id] for old in before if old.id in live]
        holdings.remember(call, renewed)
        return all(live[old.id].expires > old.expires + 1 for old in before if old.id in live)
    gone = [lease for lease in before if lease.id not in live]
    holdings.remember(call, gone, released=write.operation == "release")
    return len(gone) == len(before)


def unreported_renewals(call: Call, ids: set[int]) -> list[Write]:
    landed = call.writes.in_state("landed", agent=call.agent)
    return [w for w in landed if w.operation == "renew" and w.lease_ids() & ids]


def report_renewals(call: Call, ids: set[int]) -> list[Write]:
    """The landed renewals of these leases that the caller has not heard of, and now will."""
    renewals = unreported_renewals(call, ids)
    for write in renewals:
        call.settle(write, "done")
    return renewals
