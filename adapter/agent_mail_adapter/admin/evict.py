"""Freeing the reservations of a dead or hung agent, on the operator's record."""

from functools import partial
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.backends.protocol import Rejected, Reservation, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.models.outcome import Fields, Verdict, ok
from agent_mail_adapter.models.request import Ids, Name, Option, Reason
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations import handover, notices, tracked, writes
from agent_mail_adapter.reservations.ledger import Ledger, spoken
from agent_mail_adapter.reservations.listings import fresh_look
from agent_mail_adapter.reservations.release import still_listed
from agent_mail_adapter.reservations.selecting import live_and_ended


class EvictTerms(Terms):
    holder: Annotated[Name, Option(metavar="NAME")] = Field(description="Who holds them.")
    ids: Annotated[Ids, Option("--id", "N")] = Field(description="Ids of its reservations.")
    note: Reason = Field(description="Why, for the holder and the journal.")


def enter_as_operator(site: Site) -> Visit:
    """An `AGENT_NAME` in the operator's shell must not put the call on that agent's record."""
    site.call.agent = None
    return enter(site)


def plan_evict(site: Site, terms: EvictTerms) -> Plan:
    visit = enter_as_operator(site)
    live, ended = live_and_ended(visit, fresh_look(visit), terms.ids, terms.holder)
    touches = [f"release {each.agent}'s {spoken([each])}." for each in live]
    touches += [f"pass over {spoken([each])}, which has ended." for each in ended]
    identities = sorted(each.identity for each in (*live, *ended))
    return Plan(touches, partial(_evict, visit, terms), subject=repr(identities))


def _release(visit: Visit, live: list[Reservation], note: str) -> tuple[Ledger, Verdict | None]:
    failure = None
    handover.note_release(visit, live)
    notices.note_eviction(visit, live, note)  # First, so that no call finds the loss without it.
    try:
        with visit.writing(writes.ForceRelease(live, note)):
            visit.backend.release(live[0].agent, [each.id for each in live])
    except (Unknown, Rejected) as error:
        failure = error
    finally:
        if not visit.call.wrote:
            notices.note_eviction(visit, live, None)
    ledger = fresh_look(visit)
    if not isinstance(failure, Unknown):
        notices.note_eviction(visit, set(live) - set(ledger.lacks(live)), None)
    return ledger, failure


def _evict(visit: Visit, terms: EvictTerms) -> Verdict:
    with visit.writes.turn():
        ledger, failure = fresh_look(visit), None
        live, ended = live_and_ended(visit, ledger, terms.ids, terms.holder)
        holder = (live or ended)[0].agent
        is_here = all(tracked.one(visit, holder, each.id) for each in live)
        if live:
            ledger, failure = _release(visit, live, terms.note)
        gone = ledger.lacks(live)
        writes.settle(visit, ledger, writes.unknown_of(visit, ""))
        tracked.note_losses(visit, tracked.now_known(visit, gone))
    rest = ledger.of(holder)
    fields: Fields = {
        "released": receipt_parts.reservations(visit, gone, ended=True),
        "reservations": receipt_parts.reservations(visit, rest),
    }
    if len(gone) < len(live):
        return still_listed(failure, fields)
    if not is_here:
        visit.call.not_observed.append(
            f"That {holder} gets the note: it reserved through another host or client, where it "
            "finds only the loss."
        )
    done = [f"evicted from {spoken(gone)}"] if gone else []
    done += [f"{spoken(ended)} had already ended"] if ended else []
    return ok(
        f"{holder}: {'; '.join(done)}; it has {counted(len(rest), 'reservation')} left.",
        code="already_released" if ended else None,
        **fields,
    )
