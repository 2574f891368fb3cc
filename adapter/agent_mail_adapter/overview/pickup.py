"""Picking up someone's work: who is there, and all that the server knows of one thread."""

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import gate, lookup
from agent_mail_adapter.mail.reading import messages_shown, names_thread
from agent_mail_adapter.models.outcome import Verdict, ok, refused
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.reservations.listings import look


def pickup(visit: Visit, thread: str) -> Verdict:
    summarise = visit.backend.thread_summaries()
    roster = visit.roster()
    messages = lookup.with_recipients(visit, lookup.whole_thread(visit, thread, bodies=True))

    def named(reservations: list[Reservation]) -> list[Reservation]:
        return [
            reservation for reservation in reservations if names_thread(reservation.reason, thread)
        ]

    reservations = named(look(visit, lambda ledger: named(ledger.reservations)).reservations)
    owed = gate.owed_on(visit, thread, messages)
    if not (messages or reservations or owed):
        return refused("unknown_thread", f"No message is on {thread}, and no reservation names it.")
    names = {name for mail in messages for name in (mail.sender, *(mail.to or ()), *mail.cc)}
    names |= {reservation.agent for reservation in reservations}
    if gone := sorted(name for name in names if not roster.agent(name)):
        visit.call.not_observed.append(f"A profile of {listed(gone, 20)}, who took part.")
    pending = gate.pending_in(visit, owed)
    return ok(
        f"Thread {thread} has {counted(len(messages), 'message')}, "
        f"{counted(len(names), 'participant')}, "
        f"{counted(len(pending), 'pending acknowledgement')} and "
        f"{counted(len(reservations), 'reservation')}; nothing was taken over.",
        messages=messages_shown(visit, messages),
        thread_summary=receipt_parts.thread_summary(summarise(thread)),
        agents=receipt_parts.agents(agent for agent in roster.agents if agent.name in names),
        pending=pending,
        reservations=receipt_parts.reservations(visit, reservations),
    )
