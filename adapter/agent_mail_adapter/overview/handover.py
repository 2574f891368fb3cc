"""Handing work over: an agent leaves the team, and another picks up its thread."""

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.mail import acks, gate, lookup
from agent_mail_adapter.mail.reading import messages_shown, names_thread
from agent_mail_adapter.models.outcome import Fields, Verdict, ok, refused
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.reservations.ledger import spoken
from agent_mail_adapter.reservations.listings import look


def retire_agent(context: ServerContext, name: str) -> Verdict:
    """Take an agent out of the team. Its reservations and what it owes stay, and are listed."""
    is_own = name == context.call.agent
    with context.writes.turn():
        held = look(context, lambda ledger: ledger.of(name)).of(name)
        agent = context.reread_roster().agent(name)  # An older profile could undo a newer one.
        assert agent
        context.settle_unknown(context.writes.attempts(gone_agents.Retire, None))
        is_repeat = gone_agents.why_gone(context, agent) == "retired"
        if not is_repeat:
            gone_agents.retire(context, agent)
    summary = f"{name} {'was retired already' if is_repeat else 'is retired'}"
    summary += "; `ama register` brings it back."
    shown = receipt_parts.reservations(context, held)
    fields: Fields = {"left": shown} if is_own else {"reservations": shown}
    if held:
        remedy = "`ama release`" if is_own else "`ama-admin evict`"
        summary += f" It still holds {spoken(held)}, until {remedy} or expiry."
    try:
        owed, _ = acks.owed_by(context, name)
    except Verdict as failure:
        context.call.not_observed.append(f"What {name} still owes. {failure.summary}")
    else:
        fields["owed" if is_own else "pending"] = [acks.shown(mail, name) for mail in sorted(owed)]
        if owed:
            summary += f" It still owes {counted(len(owed), 'acknowledgement')}."
    return ok(summary, code="already_retired" if is_repeat else None, **fields)


def pickup(context: ServerContext, thread: str) -> Verdict:
    """Gather all that the server knows of one thread, and take nothing over."""
    summarise = context.backend.thread_summaries()
    roster = context.roster()
    messages = lookup.with_recipients(context, lookup.whole_thread(context, thread, bodies=True))

    def named(reservations: list[Reservation]) -> list[Reservation]:
        return [each for each in reservations if names_thread(each.reason, thread)]

    reservations = named(look(context, lambda ledger: named(ledger.reservations)).reservations)
    owed = gate.owed_on(context, thread, messages)
    if not (messages or reservations or owed):
        return refused("unknown_thread", f"No message is on {thread}, and no reservation names it.")
    names = {name for mail in messages for name in (mail.sender, *(mail.to or ()), *mail.cc)}
    names |= {reservation.agent for reservation in reservations}
    if gone := sorted(name for name in names if not roster.agent(name)):
        context.call.not_observed.append(f"A profile of {listed(gone, 20)}, who took part.")
    pending = gate.pending_in(context, owed)
    return ok(
        f"Thread {thread} has {counted(len(messages), 'message')}, "
        f"{counted(len(names), 'participant')}, "
        f"{counted(len(pending), 'pending acknowledgement')} and "
        f"{counted(len(reservations), 'reservation')}; nothing was taken over.",
        messages=messages_shown(context, messages),
        thread_summary=receipt_parts.thread_summary(summarise(thread)),
        agents=receipt_parts.agents(agent for agent in roster.agents if agent.name in names),
        pending=pending,
        reservations=receipt_parts.reservations(context, reservations),
    )
