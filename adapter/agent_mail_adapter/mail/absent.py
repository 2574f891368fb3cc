"""Telling a sender, or whoever waits at a gate, that a recipient may never read its mail."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import moment, spoken_span
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import absence
from agent_mail_adapter.reservations.idle_sweep import idle_seconds

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_WORDS = {"retired": "is retired", "ended": "has ended its session"}


def tell(visit: Visit, verdict: Verdict, recipients: Iterable[tuple[Visit, str]]) -> Verdict:
    """Each recipient comes with the visit to its project."""
    absent: list[typed.Absence] = []
    phrases = []
    for place, name in dict.fromkeys(recipients):
        agent = place.roster().agent(name)
        if not agent or agent.program == absence.PERSON:
            continue
        if place is visit and agent.name == visit.call.agent:
            continue
        gone, idle = absence.why_gone(place, agent), place.backend.now() - agent.active
        is_idle = idle > idle_seconds(place) and place.backend.times_are_sound()
        if gone or (is_idle and not absence.is_running(place, agent)):
            address = agent.name + ("" if place is visit else f"@{place.binding.project_key}")
            absent.append(
                {"agent": address, "why": gone or "idle", "last_active_at": moment(agent.active)}
            )
            state = _WORDS[gone] if gone else f"has been idle for {spoken_span(idle)}"
            phrases.append(f"{address} {state}")
    if absent:
        verdict.fields["absent"] = absent
        verdict.summary += f" An answer may never come: {listed(phrases)}."
    return verdict
