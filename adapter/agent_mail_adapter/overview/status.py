"""All that an agent needs after a restart. It reports what is there, and infers nothing."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agent_mail_adapter.backends.protocol import Lease, Mail, Rejected, Unsupported
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.unknown_writes import is_overdue
from agent_mail_adapter.mail import copies, recipients
from agent_mail_adapter.mail.acks import owed_by, sender_of, unacknowledged
from agent_mail_adapter.mail.reading import messages_shown
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.request import DAY, Request
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.reservations import holdings
from agent_mail_adapter.reservations.activity import idle_sweep_at
from agent_mail_adapter.reservations.lease_writes import gone_from
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.looks import fresh_look, look
from agent_mail_adapter.reservations.recovery import (
    LEASE_WRITES,
    open_lease_writes,
    settle_lease_writes,
)
from agent_mail_adapter.storage.writes import Write

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_URGENT_SHOWN = 20
_ENDED_SHOWN = 50
_OUTBOX_PAGE = 100


class StatusRequest(Request):
    pass


def status(call: Call, request: StatusRequest) -> Verdict:
    try:
        return _status(call, call.me().name if request.agent else None)
    except Verdict:
        if "binding" in vars(call):  # The journal knows this much without the server.
            unknown = call.writes.in_state("unknown", agent=call.agent)
            call.unresolved |= {write.id: write for write in unknown}
        raise


def _status(call: Call, me: str | None) -> Verdict:
    names = [me] if me else [agent.name for agent in call.roster().agents]
    for name in names:
        holdings.forget_older(call, name, call.backend.now() - DAY)
    # Read first: a lease made after the listing would otherwise pass for a lost one.
    known = [holding.lease for name in names for holding in holdings.of(call, name)]
    ledger, unresolved = _settle(call, me)
    rows = ledger.of(me) if me else ledger.leases
    beaten = {row: rivals for row in rows if (rivals := ledger.beating(row))}
    held = [row for row in rows if row not in beaten]
    released, lost = _ended(call, me, gone_from(ledger, known))
    unread: dict[str, Verdict] = {}
    owed, awaited = _acknowledgements(call, me, unread)
    urgent = _urgent_mail(call, names, unread)
    if lost:
        call.not_observed.append("Why a lost lease ended: expiry, a sweep, or another host.")
    parts = [
        f"{counted(len(held), 'reservation')} held",
        *([f"{len(beaten)} beaten (see conflicts)"] if beaten else []),
        f"{len(lost)} lost",
        *([f"{counted(len(owed), 'acknowledgement')} owed"] if me else []),
        f"{len(awaited) if me else counted(len(awaited), 'acknowledgement')} awaited",
        counted(len(urgent), "urgent message"),
        counted(len(unresolved), "unresolved write"),
    ]
    swept = idle_sweep_at(call, held) if me else None
    summary = f"{me or 'The project'}: {', '.join(parts)}."
    cause = next(iter(unread.values()), None)
    if cause:
        summary += f" That leaves out the mail of {listed(unread)}. {cause.summary}"
        call.not_observed.append(f"The mail of {listed(unread, 20)}.")
    return Verdict(
        Outcome.DEGRADED if cause else Outcome.OK,
        cause.code if cause else None,
        summary,
        agents=receipt_parts.agents([call.me()] if me else call.roster().agents),
        reservations=receipt_parts.reservations(call, held),
        conflicts=_lost_races(call, beaten) or None,
        # A row that lost a race is not held, but stays on the ledger until it is released.
        left=receipt_parts.reservations(call, rows) if beaten else None,
        released=receipt_parts.reservations(call, released, ended=True),
        lost=receipt_parts.reservations(call, lost, ended=True),
        pending=awaited,
        messages=messages_shown(call, urgent),
        unresolved=[write.unresolved() for write in unresolved],
        owed=owed if me else None,
        idle_sweep_at=swept,
    )


def _lost_races(
    call: Call, beaten: dict[Lease, list[tuple[Lease, str | None]]]
) -> "list[typed.Conflict]":
    return [
        receipt_parts.conflict(call, row.path, *rival) for row in beaten for rival in beaten[row]
    ]


def _ended(call: Call, me: str | None, gone: list[Lease]) -> tuple[list[Lease], list[Lease]]:
    """The leases that their holder released, and those that it lost."""
    named = call.writes.being_released(me)
    released: list[Lease] = []
    lost: list[Lease] = []
    for row in sorted(gone):
        if holding := holdings.one(call, row.agent, row.id):
            (released if holding.released or row.id in named else lost).append(holding.lease)
    return released[-_ENDED_SHOWN:], lost[-_ENDED_SHOWN:]


def _settle(call: Call, me: str | None) -> tuple[Ledger, list[Write]]:
    unknown: list[Write] = []
    if call.writes.in_state("unknown", agent=me):
        # With the turn in hand, an unknown write is not merely one that is under way.
        with call.turn():
            others = call.writes.in_state("unknown", agent=me)
            unknown = [w for w in others if w.operation not in LEASE_WRITES and _is_open(call, w)]
            if lease_writes := open_lease_writes(call, me):
                ledger = fresh_look(call)
                return ledger, sorted(unknown + settle_lease_writes(call, ledger, lease_writes))
    ledger = look(call, lambda ledger: ledger.with_rivals(ledger.of(me)) if me else ledger.leases)
    return ledger, sorted(unknown)


def _is_open(call: Call, write: Write) -> bool:
    if write.operation == "send":
        try:
            mail = copies.settle_if_landed(call, write)
        except Verdict as failure:
            call.not_observed.append(f"Whether send {write.id} landed. {failure.summary}")
            return True
        if mail:
            call.observed.append(f"Send {write.id} landed as message {mail.id}.")
        return mail is None
    agent = call.roster().agent(write.agent)
    if agent and [agent.program, agent.model, agent.task] == write.detail.get("profile"):
        call.settle(write, "done")
        return False
    if write.operation == "ack" and agent:
        mail = call.backend.message(write.detail["message"])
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


def _may_owe(call: Call, agent: str, me: str) -> bool:
    """Whether the caller may have asked this agent for an acknowledgement."""
    try:
        outbox = call.backend.outbox(me, _OUTBOX_PAGE)
    except (Rejected, Unsupported):
        return True
    asked = (name for m in outbox if m.ack_required for name in (*(m.to or ()), *m.cc))
    return len(outbox) == _OUTBOX_PAGE or agent in asked


def _acknowledgements(
    call: Call, me: str | None, unread: dict[str, Verdict]
) -> "tuple[list[typed.Pending], list[typed.Pending]]":
    """What the caller owes, and what it awaits (without a caller: all that is awaited)."""
    owed: list[typed.Pending] = []
    awaited: list[typed.Pending] = []
    complete = True
    for agent in call.roster().agents:
        try:
            messages, whole = owed_by(call, agent.name)
        except (Rejected, Unsupported) as refusal:
            if me is None or me == agent.name or _may_owe(call, agent.name, me):
                unread[agent.name] = refusal
            continue
        complete = complete and whole
        for mail in sorted(messages):
            pair: typed.Pending = {
                "message": mail.id,
                "recipient": agent.name,
                "thread": mail.thread,
            }
            if agent.name == me:
                owed.append(pair)
            if me is None or sender_of(call, mail) == me:
                awaited.append(pair)
    if not complete:
        call.not_observed.append("Acknowledgements owed for mail beyond the server's page size.")
    return owed, awaited + _awaited_abroad(call, me)


def _awaited_abroad(call: Call, me: str | None) -> "list[typed.Pending]":
    keys = {key for keys in call.memory.all("thread_abroad").values() for key in keys}
    if not keys:
        return []
    from agent_mail_adapter.mail import awaited

    try:
        return awaited.pending(call, keys, me)
    except Verdict as failure:
        call.not_observed.append(f"Acknowledgements awaited from other projects. {failure.summary}")
        return []


def _urgent_mail(call: Call, names: Sequence[str], unread: dict[str, Verdict]) -> list[Mail]:
    found: dict[int, Mail] = {}
    for name in names:
        pages = recipients.inbox_pages(
            call, name, bodies=True, urgent=True, first=_URGENT_SHOWN + 1
        )
        try:
            page = next(pages)[0]
        except Verdict as failure:
            if failure.code not in ("agent_token_needed", "would_mark_read", "unsupported"):
                raise
            unread[name], page = failure, []
        for mail in page:
            found.setdefault(mail.id, mail if len(names) == 1 else mail._replace(to=None, cc=()))
    if len(found) > _URGENT_SHOWN:
        call.not_observed.append(f"Urgent mail older than the newest {_URGENT_SHOWN}.")
    return sorted(found.values())[-_URGENT_SHOWN:]
