"""Bounded waits. They take nothing, and running out of time reports the state as it is."""

import time
from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from agent_mail_adapter.model.clock import Deadline, spoken_span
from agent_mail_adapter.model.outcome import Outcome, Verdict
from agent_mail_adapter.model.request import Option, Request, Seconds
from agent_mail_adapter.model.wording import counted
from agent_mail_adapter.operations import holdings
from agent_mail_adapter.operations.acks import GateRequest, gate
from agent_mail_adapter.operations.activity import idle_seconds, keep_active
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.glances import PAUSE, Backoff, glance
from agent_mail_adapter.operations.reading import InboxRequest, inbox
from agent_mail_adapter.state import database
from agent_mail_adapter.surfaces.protocol import Mail, NotSent, Unknown

_LAST_LOOK_SECONDS = 3.0
_REFRESHES_PER_IDLE_LIMIT = 6
# More than one, because messages sent together need not be listed in the order of their ids.
_NEWEST_MAIL = 10


class WaitRequest(Request):
    for_seconds: Annotated[Seconds, Option("--for", "D")] = Field(
        description="The longest to wait, up to 24 h. The timeout bounds each look."
    )


class WaitAckRequest(WaitRequest, GateRequest):
    pass


class WaitMailRequest(InboxRequest, WaitRequest):
    pass


def wait(
    call: Call,
    request: WaitRequest,
    ask: Callable[[Call], Verdict],
    is_over: Callable[[Verdict], bool],
) -> Verdict:
    call.binding  # noqa: B018 (names the mailbox in the receipt)
    end, backoff = Deadline(request.for_seconds), Backoff()
    limit, seen, next_refresh = request.timeout_seconds, None, time.monotonic()
    database.wait_no_longer(call.database, Deadline(request.for_seconds + limit))
    while True:
        began = time.monotonic()
        try:
            with glance(call.operation, call.home, request, Deadline(limit), call.id) as inner:
                if began >= next_refresh and holdings.promised(inner, inner.agent or ""):
                    keep_active(inner)
                    next_refresh = began + idle_seconds(inner) / _REFRESHES_PER_IDLE_LIMIT
                verdict = seen = ask(inner)
                # The call's own time is long over, and it may have a lost lease to look for.
                call.agent, call.deadline = inner.agent, Deadline(_LAST_LOOK_SECONDS)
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


def wait_ack(call: Call, request: WaitAckRequest) -> Verdict:
    return wait(
        call,
        request,
        lambda inner: gate(inner, request),
        lambda verdict: verdict.outcome is not Outcome.ACK_PENDING,
    )


def wait_mail(call: Call, request: WaitMailRequest) -> Verdict:
    already_read: list[Mail] | None = None

    def ask(inner: Call) -> Verdict:
        nonlocal already_read
        me = inner.me.name
        newest = inner.surface.inbox(me, _NEWEST_MAIL, bodies=False)
        if newest != already_read:
            verdict = inbox(inner, request)
            if found := verdict.fields["messages"]:
                if verdict.code is None:
                    verdict.summary = (
                        f"{me} has {counted(len(found), 'matching message')}; to wait for later "
                        f"mail, give --after {found[-1]['id']}."
                    )
                return verdict
            if already_read is None:
                call.not_observed += verdict.fields.get("not_observed", ())
            already_read = newest
        summary = f"No matching mail has arrived for {me}."
        return Verdict(Outcome.NO_MAIL, "no_mail", summary, messages=[])

    return wait(call, request, ask, lambda verdict: verdict.outcome is not Outcome.NO_MAIL)
