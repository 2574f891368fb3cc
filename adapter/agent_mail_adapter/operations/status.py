"""All that an agent needs after a restart. It reports what is there, and infers nothing."""

from collections.abc import Sequence
from typing import Any

from agent_mail_adapter.model.outcome import Verdict, ok
from agent_mail_adapter.model.request import DAY, Request
from agent_mail_adapter.model.wording import counted
from agent_mail_adapter.operations import holdings, recipients, sent, shown
from agent_mail_adapter.operations.acks import owed_by, unacknowledged
from agent_mail_adapter.operations.activity import sweep_notice
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.lease_writes import gone_from
from agent_mail_adapter.operations.ledger import Ledger, fresh_look, look
from agent_mail_adapter.operations.reading import messages_shown
from agent_mail_adapter.operations.recovery import (
    LEASE_WRITES,
    is_overdue,
    open_lease_writes,
    settle_lease_writes,
)
from agent_mail_adapter.state.writes import Write
from agent_mail_adapter.surfaces.protocol import Mail

_URGENT_SHOWN = 20
_ENDED_SHOWN = 50


class StatusRequest(Request):
    pass


def status(call: Call, request: StatusRequest) -> Verdict:
    me = call.me.name if request.agent else None
    names = [me] if me else [agent.name for agent in call.roster.agents]
    # Read first: a lease made after the listing would otherwise pass for a lost one.
    known = [holding for name in names for holding in holdings.of(call, name)]
    ledger, unresolved = _settle(call, me)
    held = ledger.of(me) if me else ledger.leases
    recent = (h.lease for h in known if h.lease.expires > call.surface.now() - DAY)
    ended = [holdings.one(call, row.agent, row.id) for row in gone_from(ledger, recent)]
    released, lost = (
        sorted(h.lease for h in ended if h and h.released is by_holder)[-_ENDED_SHOWN:]
        for by_holder in (True, False)
    )
    owed, awaited = _acknowledgements(call, me)
    urgent = _urgent_mail(call, names)
    if lost:
        call.not_observed.append("Why a lost lease ended: expiry, a sweep, or another host.")
    parts = [
        f"{counted(len(held), 'reservation')} held",
        f"{len(lost)} lost",
        *([f"{counted(len(owed), 'acknowledgement')} owed"] if me else []),
        f"{len(awaited) if me else counted(len(awaited), 'acknowledgement')} awaited",
        counted(len(urgent), "urgent message"),
        counted(len(unresolved), "unresolved write"),
    ]
    own: dict[str, Any] = {"owed": owed, **sweep_notice(call, held)} if me else {}
    return ok(
        f"{me or 'The project'}: {', '.join(parts)}.",
        agents=shown.agents([call.me] if me else call.roster.agents),
        reservations=shown.reservations(call, held),
        released=shown.reservations(call, released, ended=True),
        lost=shown.reservations(call, lost, ended=True),
        pending=awaited,
        messages=messages_shown(call, urgent),
        unresolved=[write.unresolved() for write in unresolved],
        **own,
    )


def _settle(call: Call, me: str | None) -> tuple[Ledger, list[Write]]:
    if not call.writes.in_state("unknown", agent=me):
        return look(call, lambda ledger: ledger.of(me) if me else ledger.leases), []
    # With the turn in hand, an unknown write is not merely one that is under way.
    with call.turn():
        ledger = fresh_look(call)
        unknown = settle_lease_writes(call, ledger, open_lease_writes(call, me))
        others = (w for w in call.writes.in_state("unknown", agent=me))
        unknown += [w for w in others if w.operation not in LEASE_WRITES and _is_open(call, w)]
    return ledger, sorted(unknown)


def _is_open(call: Call, write: Write) -> bool:
    if write.operation == "send":
        if mail := sent.find_write(call, write):
            sent.record(call, write, mail, "landed")
            call.observed.append(f"Send {write.id} landed as message {mail.id}.")
        return mail is None
    if write.operation == "ack" and call.roster.agent(write.agent):
        mail = call.surface.message(write.detail["message"])
        if mail and mail.ack_required and _acknowledged(call, write.agent, mail):
            call.settle(write, "done")
            return False
    if write.operation == "refresh" or (write.operation != "register" and is_overdue(write)):
        call.settle(write, "failed")
        return False
    return not is_overdue(write)


def _acknowledged(call: Call, agent: str, mail: Mail) -> bool:
    try:
        return not unacknowledged(call, agent, [mail])
    except Verdict:
        return False


def _acknowledgements(call: Call, me: str | None) -> tuple[list[shown.Shown], list[shown.Shown]]:
    """What the caller owes, and what it awaits (without a caller: all that is awaited)."""
    owed: list[shown.Shown] = []
    awaited: list[shown.Shown] = []
    complete = True
    for agent in call.roster.agents:
        messages, whole = owed_by(call, agent.name)
        complete = complete and whole
        for mail in sorted(messages):
            pair = {"message": mail.id, "recipient": agent.name, "thread": mail.thread}
            if agent.name == me:
                owed.append(pair)
            if me is None or _sender(call, mail) == me:
                awaited.append(pair)
    if not complete:
        call.not_observed.append("Acknowledgements owed for mail beyond the server's page size.")
    return owed, awaited


def _sender(call: Call, mail: Mail) -> str:
    sender: str | None = mail.sender or call.memory.get("sender", mail.id)
    if sender is None:
        full = call.surface.message(mail.id)
        sender = full.sender if full else ""
        call.memory.set("sender", sender, mail.id)
    return sender


def _urgent_mail(call: Call, names: Sequence[str]) -> list[Mail]:
    found: dict[int, Mail] = {}
    for name in names:
        pages = recipients.inbox_pages(
            call, name, bodies=True, urgent=True, first=_URGENT_SHOWN + 1
        )
        for mail in next(pages)[0]:
            found.setdefault(mail.id, mail if len(names) == 1 else mail._replace(to=None, cc=()))
    if len(found) > _URGENT_SHOWN:
        call.not_observed.append(f"Urgent mail older than the newest {_URGENT_SHOWN}.")
    return sorted(found.values())[-_URGENT_SHOWN:]
