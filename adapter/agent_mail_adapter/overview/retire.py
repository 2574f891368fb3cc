"""Taking an agent out of the team. Its reservations and its debts stay as they are."""

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail import acks
from agent_mail_adapter.models.outcome import Fields, Verdict, ok
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.project import gone_agents
from agent_mail_adapter.reservations.ledger import spoken
from agent_mail_adapter.reservations.listings import look


def retire_agent(visit: Visit, name: str) -> Verdict:
    is_own = name == visit.call.agent
    with visit.writes.turn():
        held = look(visit, lambda ledger: ledger.of(name)).of(name)
        agent = visit.reread_roster().agent(name)  # An older profile could undo a newer one.
        assert agent
        visit.settle_unknown(visit.writes.attempts(gone_agents.Retire, None))
        is_repeat = gone_agents.why_gone(visit, agent) == "retired"
        if not is_repeat:
            gone_agents.retire(visit, agent)
    summary = f"{name} {'was retired already' if is_repeat else 'is retired'}"
    summary += "; `ama register` brings it back."
    shown = receipt_parts.reservations(visit, held)
    fields: Fields = {"left": shown} if is_own else {"reservations": shown}
    if held:
        remedy = "`ama release`" if is_own else "`ama-admin evict`"
        summary += f" It still holds {spoken(held)}, until {remedy} or expiry."
    try:
        owed, _ = acks.owed_by(visit, name)
    except Verdict as failure:
        visit.call.not_observed.append(f"What {name} still owes. {failure.summary}")
    else:
        fields["owed" if is_own else "pending"] = [acks.shown(mail, name) for mail in sorted(owed)]
        if owed:
            summary += f" It still owes {counted(len(owed), 'acknowledgement')}."
    return ok(summary, code="already_retired" if is_repeat else None, **fields)
