"""Bounded waits. They take nothing, and running out of time reports the state as it is."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.backends.protocol import NotSent, Reservation, Unknown
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.engine.polling import PAUSE, Backoff, another_visit
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.models.clock import Deadline, spoken_span
from agent_mail_adapter.models.outcome import Outcome, Verdict, ok
from agent_mail_adapter.models.request import Flag, Option, Patterns, Request, Seconds
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import losses, promises
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_active
from agent_mail_adapter.reservations.ledger import Clash, Ledger, conflict
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.storage import database

_LAST_LOOK_SECONDS = 3.0
_REFRESHES_PER_IDLE_LIMIT = 6


class WaitRequest(Request):
    for_seconds: Annotated[Seconds, Option("--for", "D")] = Field(
        description="The longest to wait, up to 24 h. The timeout bounds each look."
    )


def wait(
    site: Site,
    request: WaitRequest,
    ask: Callable[[Visit], Verdict],
    is_over: Callable[[Verdict], bool],
) -> Verdict:
    verdict = _last_answer(site.call, request, ask, is_over)
    site.call.deadline = Deadline(_LAST_LOOK_SECONDS)  # Its own time is long over.
    with suppress(Verdict):
        losses.tell(enter(site), verdict)
    return verdict


def _last_answer(
    call: Call,
    request: WaitRequest,
    ask: Callable[[Visit], Verdict],
    is_over: Callable[[Verdict], bool],
) -> Verdict:
    end, backoff = Deadline(request.for_seconds), Backoff()
    limit, seen, next_refresh = request.timeout_seconds, None, time.monotonic()
    database.wait_no_longer(call.database(), Deadline(request.for_seconds + limit))
    while True:
        began, deadline = time.monotonic(), Deadline(limit)
        try:
            with another_visit(call.operation, call.home, request, deadline, call.id) as visit:
                if began >= next_refresh and promises.promised(visit, request.agent or ""):
                    keep_active(visit)
                    next_refresh = began + idle_seconds(visit) / _REFRESHES_PER_IDLE_LIMIT
                verdict = seen = ask(visit)
                call.agent = visit.call.agent
            if is_over(verdict):
                return verdict
        except (NotSent, Unknown) as failure:
            # A server that has answered once may be restarting, and a rate limit passes.
            is_final = seen is None or failure.outcome is Outcome.REFUSED
            if is_final and failure.code != "rate_limited":
                raise
            verdict = failure
            verdict.fields["observed"] = [f"At an earlier look: {seen.summary}"] if seen else []
        took, left = time.monotonic() - began, end.remaining()
        if not left or PAUSE.get()(verdict.summary, min(backoff.after(took), left)):
            waited = spoken_span(request.for_seconds - end.remaining())
            verdict.summary = f"The wait ended after {waited}. {verdict.summary}"
            return verdict
        overtime = max(_LAST_LOOK_SECONDS, 2 * took if verdict is seen else 0)
        limit = min(request.timeout_seconds, end.remaining() + overtime)


class WaitFreeRequest(WaitRequest):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    shared: Flag = Field(False, description="Wait only for exclusive reservations to end.")


def wait_free(site: Site, request: WaitFreeRequest) -> Verdict:
    paths = site.paths.asked

    def in_the_way(ledger: Ledger) -> list[Clash]:
        return [
            Clash(path, *rival)
            for path in paths
            for rival in ledger.in_the_way(path, request.agent, exclusive=not request.shared)
        ]

    def deciding(ledger: Ledger) -> list[Reservation]:
        return [reservation for path in paths for reservation, _ in ledger.overlapping(path)]

    def ask(visit: Visit) -> Verdict:
        ledger = look(visit, deciding)
        if clashes := in_the_way(ledger):
            return conflict(visit, "overlap", clashes, "ask the holder, or take other work")
        return ok(
            f"No other agent holds {listed(paths)}{' exclusively' if request.shared else ''}; "
            "nothing was taken, so reserve before editing."
        )

    return wait(site, request, ask, lambda verdict: verdict.outcome is Outcome.OK)
