"""Asks the server again and again within one call, which has the only receipt."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from agent_mail_adapter.backends.protocol import NotSent, Unknown
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.cancelling import is_cancelled
from agent_mail_adapter.engine.local_context import LocalContext, local_context_of, repository_at
from agent_mail_adapter.engine.server_context import ServerContext, enter
from agent_mail_adapter.models.clock import Deadline, spoken_span
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.state import database
from agent_mail_adapter.state.locks import sleep_through

_MOMENT = 0.1
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0
_LAST_LOOK_SECONDS = 3.0
_GROWTH = 1.5
_REST_PER_SECOND_OF_WORK = 4


class Rest(NamedTuple):
    """How a wait sleeps between its looks."""

    nap: Callable[[float], bool] = sleep_through
    """Sleeps for a moment, and is true if there is cause to look at once."""
    is_given_up: Callable[[], bool] = is_cancelled

    def take(self, seconds: float, each_moment: Callable[[], object] = lambda: None) -> bool:
        """Sleep until the next look is due. True if the caller has stopped waiting."""
        end = Deadline(seconds)
        while (left := end.remaining()) and not self.is_given_up():
            each_moment()
            if self.nap(min(left, _MOMENT)):
                break
        return self.is_given_up()


PAUSE: ContextVar[Callable[[str, float, Rest], bool | None]] = ContextVar(
    "pause", default=lambda _, seconds, rest: rest.take(seconds)
)
"""How a front end spends the seconds between looks, given the state so far. True ends the wait."""


@contextmanager
def fresh_context(
    call: Call, project: str, agent: str | None, deadline: Deadline | None = None
) -> Iterator[ServerContext]:
    """Open a context that has seen nothing yet. Its writes are journaled as the call's."""
    inner = Call(call.operation, call.home, within=call.within)
    inner.id, inner.agent, inner.deadline = call.id, agent, deadline or call.deadline
    with inner.cleanup:
        database.wait_no_longer(inner.database(), inner.deadline)
        yield enter(local_context_of(inner, repository_at(project)))


class Backoff:
    """Pauses that grow, and that keep a slow server at rest for most of the time."""

    def __init__(self) -> None:
        self._pause = _FIRST_PAUSE

    def after(self, look_seconds: float) -> float:
        pause, self._pause = self._pause, min(self._pause * _GROWTH, _LONGEST_PAUSE)
        return max(pause, look_seconds * _REST_PER_SECOND_OF_WORK)


def last_answer(
    local: LocalContext,
    seconds: float,
    ask: Callable[[ServerContext], Verdict],
    is_over: Callable[[Verdict], bool],
    rest: Rest,
) -> Verdict:
    """Ask until the answer ends the wait, or the seconds are over.

    The call then has a moment more for what it adds to its receipt.
    """
    call, end, backoff = local.call, Deadline(seconds), Backoff()
    limit = call.timeout
    seen: Verdict | None = None
    verdict: Verdict | None = None
    call.deadline.restart(seconds + 2 * limit)
    while True:
        began, deadline = time.monotonic(), Deadline(limit)
        try:
            with fresh_context(call, local.repository.top, call.agent, deadline) as context:
                verdict = seen = ask(context)
                call.agent = context.call.agent
            if is_over(verdict):
                break
        except (Verdict, TimeoutError) as failure:
            is_cut_short = deadline.seconds < call.timeout and _is_lateness(failure)
            if verdict and is_cut_short:
                call.not_observed.append("The state at the wait's end: its last look was too slow.")
            elif isinstance(failure, Verdict) and _may_pass(failure, has_answered=bool(seen)):
                verdict = failure
                verdict.fields["observed"] = [f"At an earlier look: {seen.summary}"] if seen else []
            else:
                raise
        took, left = time.monotonic() - began, end.remaining()
        if not left or PAUSE.get()(verdict.summary, min(backoff.after(took), left), rest):
            waited = spoken_span(seconds - end.remaining())
            verdict.summary = f"The wait ended after {waited}. {verdict.summary}"
            break
        overtime = max(_LAST_LOOK_SECONDS, 2 * took if verdict is seen else 0)
        limit = min(call.timeout, end.remaining() + overtime)
    call.deadline.restart(_LAST_LOOK_SECONDS)
    return verdict


def _is_lateness(failure: Verdict | TimeoutError) -> bool:
    return isinstance(failure, TimeoutError) or failure.code in ("timeout", "nothing_sent")


def _may_pass(failure: Verdict, *, has_answered: bool) -> bool:
    """Tell whether a failure may be over soon: a rate limit, or a restart or busy spell."""
    is_outage = isinstance(failure, NotSent | Unknown) or _is_lateness(failure)
    is_passing = has_answered and is_outage and failure.outcome is not Outcome.REFUSED
    return is_passing or failure.code == "rate_limited"
