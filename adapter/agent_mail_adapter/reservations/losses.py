"""Telling a holder, once and at its next call, of a reservation that ended before its time."""

from contextlib import suppress
from typing import Any

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import evictions, promises
from agent_mail_adapter.reservations.idle_sweep import idle_seconds
from agent_mail_adapter.reservations.promises import Promise

_OUT_OF_TOUCH = (Outcome.UNAVAILABLE, Outcome.DEGRADED, Outcome.OWNERSHIP_CONFLICT, Outcome.INVALID)


def _is_in_doubt(visit: Visit, held: list[Promise]) -> bool:
    if visit.live_ids is not None and any(
        each.reservation.id not in visit.live_ids for each in held
    ):
        return True
    now, until = visit.backend.now(), min(each.unswept_until for each in held)
    me = visit.first_roster and visit.first_roster.agent(held[0].reservation.agent)
    was_idle = me and me.counted_active + idle_seconds(visit) < now and visit.live_ids is None
    return until < now or bool(was_idle)


def tell(visit: Visit, verdict: Verdict) -> None:
    agent = visit.call.agent
    if not agent or verdict.outcome in _OUT_OF_TOUCH:
        return
    held = promises.promised(visit, agent)
    if held and not visit.spares_listing and _is_in_doubt(visit, held):
        from agent_mail_adapter.reservations.listings import fresh_look

        with suppress(Verdict):  # The call's own answer stands, and the next one looks again.
            fresh_look(visit)
    lost = [each for each in promises.unreleased(visit, agent) if each.loss == "seen"]
    promises.replace(visit, [(each, each._replace(loss="told")) for each in lost])
    told: list[Any] = list(verdict.fields.get("lost") or ())
    named = {reservation["id"] for reservation in told}
    if news := [each.reservation for each in lost if each.reservation.id not in named]:
        verdict.fields["lost"] = told + receipt_parts.reservations(visit, news, ended=True)
    if news := [each for each in news if not evictions.has_note(visit, each)]:
        verdict.summary += (
            f" {agent} has lost "
            f"{listed(f'{reservation.path} (id {reservation.id})' for reservation in news)} to the "
            "idle sweep or a release from elsewhere; edit only under a new reservation, and read "
            "the files again first."
        )
    evictions.explain(visit, verdict)
