"""Picking up someone's work: who is there, and all that the server knows of one thread."""

import re

from agent_mail_adapter.model.outcome import Verdict, ok, refused
from agent_mail_adapter.model.request import Request
from agent_mail_adapter.model.wording import counted, listed
from agent_mail_adapter.operations import acks, recipients, shown
from agent_mail_adapter.operations.across.consent import mcp_surface
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.looks import look
from agent_mail_adapter.operations.reading import ThreadRequest, messages_shown
from agent_mail_adapter.surfaces.protocol import Lease


class AgentsRequest(Request):
    pass


class PickupRequest(ThreadRequest):
    pass


def agents(call: Call, request: AgentsRequest) -> Verdict:
    found = sorted(call.roster.agents, key=lambda agent: -agent.active)
    names = f": {listed((agent.name for agent in found), 10)}" if found else ""
    return ok(f"The project has {counted(len(found), 'agent')}{names}.", agents=shown.agents(found))


def names_thread(reason: str, thread: str) -> bool:
    """`bd-4` is named by `[bd-4] auth` and `Fix bd-4.`, but not by `bd-42` or `bd-4.1`."""
    whole = rf"(?<![\w-])(?<!\w\.){re.escape(thread)}(?![._-]*\w)"
    return re.search(whole, reason, re.IGNORECASE) is not None


def pickup(call: Call, request: PickupRequest) -> Verdict:
    thread, surface = request.thread, mcp_surface(call, "thread summaries")
    from agent_mail_adapter.surfaces.mcp.extras import thread_summary

    roster = call.roster
    messages = recipients.with_recipients(call, acks.whole_thread(call, thread, bodies=True))

    def named(leases: list[Lease]) -> list[Lease]:
        return [lease for lease in leases if names_thread(lease.reason, thread)]

    leases = named(look(call, lambda ledger: named(ledger.leases)).leases)
    owed = acks.owed_on(call, thread, messages)
    if not (messages or leases or owed):
        return refused("unknown_thread", f"No message is on {thread}, and no reservation names it.")
    names = {name for mail in messages for name in (mail.sender, *(mail.to or ()), *mail.cc)}
    names |= {lease.agent for lease in leases}
    if gone := sorted(name for name in names if not roster.agent(name)):
        call.not_observed.append(f"A profile of {listed(gone, 20)}, who took part.")
    pending = acks.pending_in(call, owed)
    return ok(
        f"Thread {thread} has {counted(len(messages), 'message')}, "
        f"{counted(len(names), 'participant')}, "
        f"{counted(len(pending), 'pending acknowledgement')} and "
        f"{counted(len(leases), 'reservation')}; nothing was taken over.",
        messages=messages_shown(call, messages),
        thread_summary=thread_summary(surface, thread),
        agents=shown.agents(agent for agent in roster.agents if agent.name in names),
        pending=pending,
        reservations=shown.reservations(call, leases),
    )
