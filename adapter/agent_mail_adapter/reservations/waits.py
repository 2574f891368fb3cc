"""Bounded waits. They take nothing, and running out of time reports the state as it is."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.backends.protocol import Reservation
from agent_mail_adapter.engine.polling import last_answer
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit, enter
from agent_mail_adapter.models.outcome import Verdict, ok
from agent_mail_adapter.models.request import Flag, Option, Patterns, WaitRequest
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.reservations import claims, notices, promises, waiting
from agent_mail_adapter.reservations.idle_sweep import idle_seconds, keep_active
from agent_mail_adapter.reservations.ledger import Ledger
from agent_mail_adapter.reservations.listings import look
from agent_mail_adapter.reservations.queue import Queue, refusal
from agent_mail_adapter.reservations.waiting import Waiter
from agent_mail_adapter.state.places import Place

_REFRESHES_PER_IDLE_LIMIT = 6


def wait(
    site: Site,
    seconds: float,
    ask: Callable[[Visit], Verdict],
    is_over: Callable[[Verdict], bool],
) -> Verdict:
    next_refresh = time.monotonic()

    def ask_and_stay_active(visit: Visit) -> Verdict:
        nonlocal next_refresh
        now = time.monotonic()
        if now >= next_refresh and promises.promised(visit, site.call.agent or ""):
            keep_active(visit)
            next_refresh = now + idle_seconds(visit) / _REFRESHES_PER_IDLE_LIMIT
        return ask(visit)

    verdict = last_answer(site, seconds, ask_and_stay_active, is_over)
    with suppress(Verdict, TimeoutError):
        notices.tell(enter(site), verdict)
    return verdict


class WaitFreeRequest(WaitRequest):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    shared: Flag = Field(False, description="Wait only for exclusive reservations to end.")


def wait_free(site: Site, request: WaitFreeRequest) -> Verdict:
    """A named caller has a place, so that it is shown and woken, but it holds nobody up."""
    paths, waiter = site.paths.asked, Waiter(site, request, request.for_seconds)

    def ask(visit: Visit) -> Verdict:
        waiter.begin_looking()
        known = visit.roster().agent(request.agent or "")
        wish = Place(known.name if known else request.agent or "", paths, not request.shared)
        queue = Queue(visit, waiter.place_for(wish))

        def deciding(ledger: Ledger) -> list[Reservation]:
            overlaps = (each for path in paths for each, _ in ledger.overlapping(path))
            return [*overlaps, *queue.deciding(ledger)]

        position = queue.position(look(visit, deciding))
        if position.is_blocked():
            if request.agent:
                waiter.stand(wish, position)
            advice = "ask the holder, or take other work"
            verdict = refusal(visit, position, advice, is_waiting=True)
            claims.free_the_dead(visit, verdict)
            return verdict
        return ok(
            f"No other agent holds {listed(paths)}{' exclusively' if request.shared else ''}; "
            "nothing was taken, so reserve before editing."
        )

    with waiter:
        return wait(site, request.for_seconds, ask, waiting.is_over)
