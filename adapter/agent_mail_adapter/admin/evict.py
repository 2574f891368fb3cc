"""Freeing the reservations and claims of a dead or hung agent, on the operator's record."""

from functools import partial
from typing import Annotated, NamedTuple

from pydantic import Field

from agent_mail_adapter.admin.plan import Plan, Terms
from agent_mail_adapter.backends.protocol import FIRST_CLAIM_ID, Rejected, Reservation, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.models.names import same_name
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import Ids, Name, Option, Reason
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.reservations import claimed, handover, notices, tracked, writes
from agent_mail_adapter.reservations.ledger import Ledger, spoken
from agent_mail_adapter.reservations.listings import fresh_look
from agent_mail_adapter.reservations.release import still_listed
from agent_mail_adapter.reservations.selecting import live_and_ended
from agent_mail_adapter.work.claims import Claim
from agent_mail_adapter.work.claims import end as end_claims


class EvictTerms(Terms):
    holder: Annotated[Name, Option(metavar="NAME")] = Field(description="Who holds them.")
    ids: Annotated[Ids, Option("--id", "N")] = Field(
        description="Ids of its reservations or claims."
    )
    note: Reason = Field(description="Why, for the holder and the journal.")


class _Named(NamedTuple):
    """What the ids of an eviction stand for."""

    live: list[Reservation]
    ended: list[Reservation]
    claims: list[Claim]
    lapsed: list[int]
    """Ids that only a claim can have, and that none has now."""


def enter_as_operator(site: Site) -> Visit:
    """An `AGENT_NAME` in the operator's shell must not put the call on that agent's record."""
    site.call.agent = None
    return enter(site)


def _named(visit: Visit, ledger: Ledger, terms: EvictTerms) -> _Named:
    claims = claimed.with_ids(visit, terms.ids)
    if others := [each for each in claims if not same_name(each.agent, terms.holder)]:
        raise refused(
            "other_holder",
            f"Claim {others[0].id} is {others[0].agent}'s, not {terms.holder}'s; nothing was "
            "changed.",
        )
    on_server = [id_ for id_ in terms.ids if id_ < FIRST_CLAIM_ID]
    lapsed = sorted({*terms.ids} - {*on_server} - {each.id for each in claims})
    return _Named(*live_and_ended(visit, ledger, on_server, terms.holder), claims, lapsed)


def plan_evict(site: Site, terms: EvictTerms) -> Plan:
    visit = enter_as_operator(site)
    live, ended, claims, lapsed = _named(visit, fresh_look(visit), terms)
    touches = [f"release {each.agent}'s {spoken([each])}." for each in live]
    touches += [
        f"end {each.agent}'s claim on {spoken([each])}, and keep its work."
        for each in claimed.as_rows(visit, claims)
    ]
    touches += [f"pass over {spoken([each])}, which has ended." for each in ended]
    touches += [f"pass over id {id_}, which no claim has now." for id_ in lapsed]
    identities = sorted(each.identity for each in (*live, *ended))
    return Plan(touches, partial(_evict, visit, terms), subject=repr(identities))


def _end(visit: Visit, claims: list[Claim]) -> list[Reservation]:
    """End claims, and return those that are then gone."""
    end_claims(visit, claims)
    lasting = {each.id for each in claimed.with_ids(visit, [each.id for each in claims])}
    return claimed.as_rows(visit, [each for each in claims if each.id not in lasting])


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
        live, ended, claims, lapsed = _named(visit, ledger, terms)
        holder = next((each.agent for each in (*live, *ended)), terms.holder)
        is_here = all(tracked.one(visit, holder, each.id) for each in live)
        if live:
            ledger, failure = _release(visit, live, terms.note)
        gone = ledger.lacks(live)
        writes.settle(visit, ledger, writes.unknown_of(visit, ""))
        tracked.note_losses(visit, tracked.now_known(visit, gone))
    rest, unclaimed = ledger.of(holder), _end(visit, claims)
    fields: Fields = {
        "released": receipt_parts.reservations(visit, [*gone, *unclaimed], ended=True),
        "reservations": receipt_parts.reservations(visit, rest),
    }
    if len(gone) < len(live):
        return still_listed(failure, fields)
    if len(unclaimed) < len(claims):
        summary = f"A tool of {holder} is about to write a claimed file; evict again in a moment."
        return degraded("not_released", summary, **fields)
    if not is_here:
        visit.call.not_observed.append(
            f"That {holder} gets the note: it reserved through another host or client, where it "
            "finds only the loss."
        )
    done = [f"evicted from {spoken(gone)}"] if gone else []
    done += [f"its claim on {spoken(unclaimed)} ended, and its work stays"] if unclaimed else []
    done += [f"no claim has id {listed(lapsed)} now"] if lapsed else []
    done += [f"{spoken(ended)} had already ended"] if ended else []
    return ok(
        f"{holder}: {'; '.join(done)}; it has {counted(len(rest), 'reservation')} left.",
        code="already_released" if ended or lapsed else None,
        **fields,
    )
