"""Listing reservations, and renewing or ending them by id."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field, ValidationInfo, field_validator

from agent_mail_adapter.backends.protocol import HolderActive, Reservation, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import DAY, spoken_span, spoken_time
from agent_mail_adapter.models.outcome import Code, Fields, Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.receipt import Value
from agent_mail_adapter.models.request import (
    MAX_PATHS,
    AgentRequest,
    Id,
    Ids,
    Name,
    Option,
    Pattern,
    Reason,
    Request,
    TtlSeconds,
)
from agent_mail_adapter.models.wording import counted, listed
from agent_mail_adapter.reservations import loans, promises, writes
from agent_mail_adapter.reservations.idle_sweep import active_until, idle_sweep_at, keep_active
from agent_mail_adapter.reservations.ledger import Ledger, conflict
from agent_mail_adapter.reservations.listings import fresh_look, listing, look
from agent_mail_adapter.reservations.releasing import look_before_releasing, say_what_was_not_seen
from agent_mail_adapter.reservations.writes import (
    report_renewals,
    settle_reservation_writes,
    unreported_renewals,
)


class ReservationsRequest(Request):
    pass


class Selection(Value):
    ids: Annotated[Ids, Option("--id", "N")] = Field(description="Ids of your reservations.")


class ReleaseTerms(Value):
    paths: Annotated[tuple[Pattern, ...], Option("--path", "PATTERN")] = Field(
        (), max_length=MAX_PATHS, description="All of yours within these."
    )
    reasons: Annotated[tuple[Reason, ...], Option("--reason", "TEXT")] = Field(
        (), max_length=MAX_PATHS, description="All of yours with these."
    )
    ids: Annotated[tuple[Id, ...], Option("--id", "N")] = Field(
        (), max_length=MAX_PATHS, validate_default=True, description="Ids of your reservations."
    )

    @field_validator("ids")
    @classmethod
    def _names_something(cls, ids: tuple[int, ...], others: ValidationInfo) -> tuple[int, ...]:
        if not ids and others.data.get("paths") == others.data.get("reasons") == ():
            raise ValueError("is required, unless a path or a reason is given")
        return ids


class ReleaseRequest(ReleaseTerms, AgentRequest):
    pass


class RenewRequest(Selection, AgentRequest):
    extend_seconds: Annotated[TtlSeconds, Option("--extend", "D")] = Field(
        description="Time to add to the present expiry: at least 60 s."
    )


class ForceReleaseRequest(AgentRequest):
    id: Annotated[Id, Option(metavar="N")] = Field(description="The reservation's id.")
    holder: Annotated[Name, Option(metavar="NAME")] = Field(description="Who you expect holds it.")
    note: Reason = Field(description="Why, for the holder and the journal.")


def reservations(visit: Visit, request: ReservationsRequest) -> Verdict:
    reservations = look(visit, lambda ledger: ledger.reservations).reservations
    return ok(
        f"The project has {counted(len(reservations), 'live reservation')}.",
        reservations=receipt_parts.reservations(visit, reservations),
    )


def live_and_ended(
    visit: Visit, ledger: Ledger, ids: Sequence[int], holder: str
) -> tuple[list[Reservation], list[Reservation]]:
    """The holder's live and ended reservations with these ids. Any other id refuses the whole
    call."""
    live = {reservation.id: reservation for reservation in ledger.reservations}
    remembered = (promises.one(visit, holder, id_) for id_ in ids if id_ not in live)
    known = live | {
        promise.reservation.id: promise.reservation for promise in remembered if promise
    }
    if not known.keys() >= set(ids):
        known = {
            reservation.id: reservation for reservation in listing(visit, ended_too=True)
        } | known
    if strange := [id_ for id_ in ids if id_ not in known]:
        raise refused(
            "unknown_reservation",
            f"This project has no reservation {listed(strange)}; nothing was changed.",
        )
    if others := [known[id_] for id_ in ids if not known[id_].of(holder)]:
        raise refused(
            "not_yours" if holder == visit.call.agent else "other_holder",
            f"Reservation {others[0].id} is {others[0].agent}'s, not {holder}'s; nothing was "
            "changed.",
            reservations=receipt_parts.reservations(
                visit, (each for each in others if each.id in live)
            ),
        )
    named = [known[id_] for id_ in ids]
    return [each for each in named if each.id in live], [
        each for each in named if each.id not in live
    ]


def spoken(reservations: Sequence[Reservation]) -> str:
    return listed(f"{reservation.path} (id {reservation.id})" for reservation in reservations)


def still_listed(failure: Verdict | None, fields: Fields) -> Verdict:
    """How any kind of release ends when the ledger shows some of it not done."""
    verdict = failure or degraded("not_released", "The server still lists what it released.")
    verdict.fields |= fields
    return verdict


def release(visit: Visit, request: ReleaseRequest) -> Verdict:
    with visit.writes.turn():
        me = visit.me().name
        # Another host may have made some that a name takes in, and a loan must have lasted whole.
        must_see = bool(request.paths or request.reasons) or isinstance(request, loans.Borrower)
        ledger, unknown = look_before_releasing(visit, request.ids, must_see_the_rest=must_see)
        ids = list(request.ids)
        if request.paths or request.reasons:
            from agent_mail_adapter.reservations.selecting import ids_named

            ids += ids_named(visit, ledger, request.reasons)
        live, ended = live_and_ended(visit, ledger, list(dict.fromkeys(ids)), me)
        failure, missed = None, 0
        if live:
            # Unlike other writes, a release by id does no harm if an earlier try lands too.
            ledger, failure, missed = writes.remove(visit, ledger, live)
            settle_reservation_writes(
                visit, ledger, [w for w in unknown if w.operation == "release"]
            )
    released = gone = writes.gone_from(ledger, live)
    if missed == len(live):
        released, ended = [], [*ended, *gone]
    elif missed:
        visit.call.not_observed.append(
            f"Which {missed} of these had ended before the release came."
        )
    left = ledger.of(me)
    say_what_was_not_seen(visit, ledger)
    fields: Fields = {
        "released": receipt_parts.reservations(visit, released, ended=True),
        "left": receipt_parts.reservations(visit, left),
    }
    if len(gone) < len(live):
        return still_listed(failure, fields)
    done = [f"released {spoken(released)}"] if released else []
    done += [f"{spoken(ended)} had already ended"] if ended else []
    return ok(
        f"{me}: {'; '.join(done)}; {counted(len(left), 'reservation')} left.",
        code="already_released" if ended or missed else None,
        **fields,
    )


def _not_held(visit: Visit, ended: Sequence[Reservation]) -> Verdict:
    return Verdict(
        Outcome.NOT_HELD,
        "lease_ended",
        f"Reservation {listed(reservation.id for reservation in ended)} has ended and cannot be "
        "renewed; reserve again before editing.",
        lost=receipt_parts.reservations(visit, ended, ended=True),
    )


def _too_long(visit: Visit, reservation: Reservation, seconds: int) -> bool:
    return reservation.expires + seconds > visit.backend.now() + DAY + 60


def _deciding_a_renewal(
    visit: Visit, ids: set[int], seconds: int, ledger: Ledger
) -> list[Reservation]:
    """The reply to renewing one reservation shows whether it was live. Several are all or
    nothing."""
    named = [reservation for reservation in ledger.reservations if reservation.id in ids]
    will_be_sent = not unreported_renewals(visit, ids) and not any(
        not each.of(visit.call.agent) or ledger.beating(each) or _too_long(visit, each, seconds)
        for each in named
    )
    if len(ids) == 1 and will_be_sent:
        return []
    return [*named, *ledger.with_rivals(ledger.of(visit.call.agent))]


def renew(visit: Visit, request: RenewRequest) -> Verdict:
    seconds, ids = request.extend_seconds, set(request.ids)
    with visit.writes.turn():
        me = visit.me().name
        keep_active(visit)
        deciding = partial(_deciding_a_renewal, visit, ids, seconds)
        ledger, unknown = writes.look_before_writing(visit, deciding)
        live, ended = live_and_ended(visit, ledger, request.ids, me)
        if ended:
            return _not_held(visit, ended)
        if clashes := [clash for each in live for clash in ledger.beating(each)]:
            advice = "yours came later and holds nothing, so nothing was renewed"
            left = receipt_parts.reservations(visit, ledger.of(me))
            return conflict(visit, "beaten", clashes, advice, left=left)
        for write in unknown:
            if write.reservation_ids() & ids:
                return visit.writes.still_unknown(write)
        loans.make_own(visit, live)
        for write in report_renewals(visit, ids):
            if write.reservation_ids() == ids and write.detail["seconds"] == seconds:
                return _renewed(visit, live, "already_renewed")
        if any(_too_long(visit, reservation, seconds) for reservation in live):
            return refused("ttl_too_long", "That would leave more than 24 h; nothing was renewed.")
        ledger, failure = writes.extend(visit, ledger, live, seconds)
    if ended := writes.gone_from(ledger, live):
        return _not_held(visit, ended)
    now = {reservation.id: reservation for reservation in ledger.reservations}
    if any(now[old.id].expires < old.expires + seconds - 1 for old in live):
        return failure or degraded(
            "not_renewed", "The server does not show the longer reservation."
        )
    return _renewed(visit, [now[old.id] for old in live], None)


def _renewed(visit: Visit, reservations: list[Reservation], code: Code | None) -> Verdict:
    remaining = min(reservation.expires for reservation in reservations) - visit.backend.now()
    verb = "An earlier try had already renewed" if code else "Renewed"
    return ok(
        f"{verb} {spoken(reservations)}; {spoken_span(remaining)} remain.",
        code=code,
        reservations=receipt_parts.reservations(visit, reservations),
        idle_sweep_at=idle_sweep_at(visit, reservations),
    )


def _is_only_kept(visit: Visit, reservation: Reservation) -> bool:
    """Whether the server would count the holder as idle, had this host not kept it active."""
    holder = visit.roster().agent(reservation.agent)
    is_kept = holder is not None and bool(holder.kept)
    return is_kept and active_until(visit, reservation, by_itself=True) < visit.backend.now()


def force_release(visit: Visit, request: ForceReleaseRequest) -> Verdict:
    me, failure = visit.me().name, None
    with visit.writes.turn():
        ledger = fresh_look(visit)
        live, ended = live_and_ended(visit, ledger, [request.id], request.holder)
        if live:
            try:
                with visit.writing("force-release", {"leases": live, "note": request.note}):
                    if _is_only_kept(visit, live[0]):
                        visit.backend.release(live[0].agent, [request.id])
                    else:
                        visit.backend.force_release(me, request.id, request.note)
            except HolderActive:
                until = min(active_until(visit, live[0], by_itself=True), live[0].expires)
                return refused(
                    "holder_active",
                    f"The server counts {live[0].agent} as active until {spoken_time(until)}; "
                    "ask it to release, or, if it is dead or hung, ask an operator for `ama-admin "
                    "evict`.",
                    reservations=receipt_parts.reservations(visit, live),
                )
            except Unknown as error:
                failure = error
            ledger = fresh_look(visit)
            settle_reservation_writes(visit, ledger, list(visit.call.unresolved.values()))
    if len(writes.gone_from(ledger, live)) < len(live):
        return still_listed(failure, {})
    return ok(
        f"Reservation {request.id} of {request.holder} "
        f"{'was released' if live else 'has already ended: released, expired or swept'}.",
        code=None if live else "already_released",
        released=receipt_parts.reservations(visit, live or ended, ended=True),
        left=receipt_parts.reservations(visit, ledger.of(me)),
    )
