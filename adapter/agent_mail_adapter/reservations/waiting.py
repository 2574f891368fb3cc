"""Waits for mail or for paths, for a limited time, and then reports the state as it is."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from agent_mail_adapter.engine import receipt_parts
from agent_mail_adapter.engine.cancelling import undo_if_unheard
from agent_mail_adapter.engine.local_context import LocalContext
from agent_mail_adapter.engine.polling import Rest, last_answer
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import notices, tracked
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_active
from agent_mail_adapter.reservations.ledger import next_steps
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.queue import Queue, refusal
from agent_mail_adapter.reservations.reserve import (
    Beaten,
    Failed,
    Result,
    Terms,
    made_and_kept,
    reserve,
    verdict_of,
)
from agent_mail_adapter.reservations.waiter import Waiter
from agent_mail_adapter.state.places import Place

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_REFRESHES_PER_IDLE_LIMIT = 6


def wait(
    local: LocalContext,
    seconds: float,
    ask: Callable[[ServerContext], Verdict],
    is_over: Callable[[Verdict], bool],
    waiter: Waiter | None = None,
) -> Verdict:
    """Ask until the answer ends the wait, and keep the caller's reservations alive meanwhile."""
    next_refresh = time.monotonic()

    def ask_and_stay_active(context: ServerContext) -> Verdict:
        nonlocal next_refresh
        now = time.monotonic()
        if now >= next_refresh and tracked.held(context, local.call.agent or ""):
            keep_active(context)
            next_refresh = now + idle_seconds(context) / _REFRESHES_PER_IDLE_LIMIT
        return ask(context)

    rest = Rest(waiter.nap) if waiter else Rest()
    verdict = last_answer(local, seconds, ask_and_stay_active, is_over, rest)
    with suppress(Verdict, TimeoutError):
        notices.tell(enter(local), verdict)
    return verdict


def _is_over(verdict: Verdict) -> bool:
    return verdict.outcome is not Outcome.CONFLICT or verdict.code == "deadlock"


def wait_free(local: LocalContext, paths: list[str], exclusive: bool, seconds: float) -> Verdict:
    """Wait until no other agent is in the way, and take nothing.

    A named caller has a place, so that it is shown and woken, but it holds nobody up.
    """
    agent, waiter = local.call.agent, Waiter(local, seconds)

    def ask(context: ServerContext) -> Verdict:
        waiter.begin_looking()
        known = context.roster().agent(agent or "")
        wish = Place(known.name if known else agent or "", paths, exclusive)
        queue = Queue(context, waiter.place_for(wish))
        ledger = look(context, lambda now: [*now.touching(*paths), *queue.deciding(now)])
        position = waiter.position_in(queue, ledger)
        if position.is_blocked():
            if agent:
                waiter.stand(wish, position)
            advice = next_steps(context, position.clashes, has_waited=True)
            return refusal(context, position, advice, is_waiting=True)
        return ok(
            f"No other agent holds {listed(paths)}{'' if exclusive else ' exclusively'}; "
            "nothing was taken, so reserve before editing."
        )

    with waiter:
        return wait(local, seconds, ask, _is_over, waiter)


def reserve_in_turn(
    context: ServerContext,
    terms: Terms,
    seconds: float,
    is_given_up: Callable[[], bool],
    undo: Callable[[Sequence[int]], object],
) -> Verdict:
    """Try to reserve until it is the caller's turn, or the seconds are over.

    `undo` gets the ids that were made for a caller that left before it could hear of them.
    """
    call, waiter = context.call, Waiter(context, seconds)
    made: list[int] = []
    withdrawn: list[typed.Reservation] = []

    def attempt(there: ServerContext) -> tuple[Result, Verdict]:
        try:
            result = reserve(there, terms, waiter)
            made.extend(each.id for each in made_and_kept(result))
            return result, verdict_of(there, terms, result)
        except Verdict as failure:
            if not waiter.served:
                raise
            return Failed(failure), failure
        finally:
            if waiter.served:
                call.wrote = call.wrote or there.call.wrote
                call.unresolved |= there.call.unresolved

    def ask(there: ServerContext) -> Verdict:
        waiter.begin_looking()
        with waiter.writing:
            result, verdict = attempt(there)
            if isinstance(result, Beaten):
                withdrawn.extend(
                    receipt_parts.reservations(there, result.withdrawn or (), ended=True)
                )
            if must_end(verdict):
                waiter.leave()
                call.unresolved |= there.call.unresolved
                call.observed += there.call.observed
                call.not_observed += there.call.not_observed
                return verdict
            if waiter.served and isinstance(result, Beaten):
                waiter.stand_behind(
                    waiter.served, result.clashes, is_withheld=bool(result.withheld)
                )
        return verdict

    def must_end(verdict: Verdict) -> bool:
        """Also when a withdrawal failed, as the caller must hear of what is left."""
        return _is_over(verdict) or bool(made or call.unresolved)

    undo_if_unheard(call, lambda: made and undo(made))
    with waiter:
        verdict = last_answer(context, seconds, ask, must_end, Rest(waiter.nap, is_given_up))
        if call.keeps_place_for and not is_given_up():
            waiter.save_place(call.keeps_place_for)
    if withdrawn:
        verdict.fields["released"] = withdrawn
    return verdict
