"""Releases reservations: one's own, those of a job that has ended, and those of an idle agent."""

from collections.abc import Collection, Sequence
from functools import partial

from agent_mail_adapter.backends.protocol import HolderActive, Reservation, Unknown
from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import spoken_time
from agent_mail_adapter.models.outcome import Fields, Verdict, degraded, ok, refused
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations import temporary, tracked, writes
from agent_mail_adapter.reservations.idle_sweep import active_until, sweepable_at
from agent_mail_adapter.reservations.ledger import Ledger, has_left, spoken
from agent_mail_adapter.reservations.listings import fresh_look, look, recall
from agent_mail_adapter.reservations.selection import ids_named, live_and_ended


def still_listed(failure: Verdict | None, fields: Fields) -> Verdict:
    """Word the end of any kind of release that the ledger shows to be incomplete."""
    verdict = failure or degraded(
        "not_released", "The server still lists what it said it released; release it again."
    )
    verdict.fields |= fields
    return verdict


def _look_before_releasing(
    context: ServerContext, ids: Collection[int], *, must_see_the_rest: bool
) -> tuple[Ledger, writes.Attempts]:
    """Look as before any write, unless what this host last knew will do.

    The server says how many it released, so reservations that this host knows need no listing,
    which can take longer than the whole call may.
    """
    deciding = partial(_deciding, context, set(ids))
    known = [entry.reservation for entry in tracked.held(context, context.me().name)]
    named = [reservation for reservation in known if reservation.id in ids]
    if must_see_the_rest or len(named) < len(set(ids)) or not _reply_will_do(context, named):
        return writes.look_before_writing(context, deciding)
    ledger = recall(context, deciding) or Ledger(context, known, None, 0, is_confirmed=False)
    context.spares_listing = True
    return ledger, []


def _reply_will_do(context: ServerContext, named: list[Reservation]) -> bool:
    """Tell whether a count will do, which does not say which of several had been swept."""
    return (
        context.backend.capabilities.counts_releases
        and not writes.unknown_of(context, context.call.agent)
        and (len(named) == 1 or all(_is_unswept(context, each) for each in named))
    )


def _is_unswept(context: ServerContext, reservation: Reservation) -> bool:
    known = tracked.one(context, reservation.agent, reservation.id)
    until = min(known.unswept_until, sweepable_at(context, context.me())) if known else 0
    return until > context.backend.now() + context.call.deadline.remaining()


def _deciding(context: ServerContext, ids: set[int], ledger: Ledger) -> list[Reservation]:
    """List what is left, and what may have been swept. The reply accounts for the rest."""
    mine = ledger.of(context.call.agent)
    sure = {each.id for each in mine if each.id in ids and _is_unswept(context, each)}
    return ledger.with_ids((ids | {each.id for each in mine}) - sure)


def give_back(context: ServerContext, job: str, ids: Sequence[int]) -> Verdict:
    """Release those of these reservations that no other job, nor the agent itself, needs."""
    with context.writes.turn():
        last, me = temporary.leave(context, job, ids), context.me().name
        left = look(context, lambda ledger: [] if last else ledger.of(me)).of(me)
        owned = {e.id for e in left if e.id in last and temporary.is_outgrown(last[e.id], e)}
        if due := [id_ for id_ in last if id_ not in owned]:
            # The work must learn whether all that it rested on has lasted.
            return release(context, due, must_see_the_rest=True)
    return ok(
        f"{me}: nothing was this work's to release; {counted(len(left), 'reservation')} left.",
        released=[],
        left=receipt_parts.reservations(context, left),
    )


def release(
    context: ServerContext,
    ids: Sequence[int],
    paths: Sequence[str] = (),
    reasons: Sequence[str] = (),
    *,
    must_see_the_rest: bool = False,
) -> Verdict:
    """Release the caller's reservations that these ids, paths or reasons name."""
    with context.writes.turn():
        me = context.me().name
        # Another host may have made some that a path or a reason takes in.
        must_see = must_see_the_rest or bool(paths or reasons)
        ledger, unknown = _look_before_releasing(context, ids, must_see_the_rest=must_see)
        ids = [*ids, *ids_named(context, ledger, paths, reasons)]
        live, ended = live_and_ended(context, ledger, list(dict.fromkeys(ids)), me)
        failure, missed = None, 0
        if live:
            # Unlike other writes, a release by id does no harm if an earlier try lands too.
            ledger, failure, missed = writes.remove(context, ledger, live)
            releases = [each for each in unknown if isinstance(each.intent, writes.Release)]
            writes.settle(context, ledger, releases)
    released = gone = ledger.lacks(live)
    if missed == len(live):
        released, ended = [], [*ended, *gone]
    elif missed:
        context.call.not_observed.append(
            f"Which {missed} of these had ended before the release came."
        )
    left = ledger.of(me)
    if not ledger.is_confirmed:
        context.call.not_observed.append(
            "That left is complete and still live: it is what this host last knew, as the release "
            "did not wait for a listing; `ama status` will show it."
        )
    fields: Fields = {
        "released": receipt_parts.reservations(context, released, ended=True),
        "left": receipt_parts.reservations(context, left),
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


def _is_only_kept(context: ServerContext, reservation: Reservation) -> bool:
    """Tell whether the server would count the holder as idle, had this host not kept it active."""
    holder = context.roster().agent(reservation.agent)
    is_kept = holder is not None and bool(holder.kept)
    return is_kept and active_until(context, reservation, by_itself=True) < context.backend.now()


def force_release(context: ServerContext, id_: int, holder: str, note: str) -> Verdict:
    """Release the reservation of an agent that the server counts as idle."""
    me, failure = context.me().name, None
    with context.writes.turn():
        ledger = fresh_look(context)
        live, ended = live_and_ended(context, ledger, [id_], holder)
        if live:
            try:
                with context.writing(writes.ForceRelease(live, note)):
                    if _is_only_kept(context, live[0]):
                        context.backend.release(live[0].agent, [id_])
                    else:
                        context.backend.force_release(me, id_, note)
            except HolderActive:
                until = min(active_until(context, live[0], by_itself=True), live[0].expires)
                ask = (
                    ""
                    if has_left(context, holder)
                    else "ask it to release, or, if it is dead or hung, "
                )
                return refused(
                    "holder_active",
                    f"The server counts {live[0].agent} as active until {spoken_time(until)}; "
                    f"{ask}ask an operator for `ama-admin evict`.",
                    reservations=receipt_parts.reservations(context, live),
                )
            except Unknown as error:
                failure = error
            ledger = fresh_look(context)
            writes.settle(context, ledger, writes.unknown_of(context, me))
    if ledger.lacks(live) != live:
        return still_listed(failure, {})
    return ok(
        f"Reservation {id_} of {holder} "
        f"{'was released' if live else 'has already ended: released, expired or swept'}.",
        code=None if live else "already_released",
        released=receipt_parts.reservations(context, live or ended, ended=True),
        left=receipt_parts.reservations(context, ledger.of(me)),
    )
