"""Waiting for an acknowledgement, or for mail."""

from typing import Any

from agent_mail_adapter.backends.protocol import Mail
from agent_mail_adapter.engine.site import Site
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.mail.gate import GateRequest, gate
from agent_mail_adapter.mail.reading import InboxRequest, inbox
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.request import WaitRequest
from agent_mail_adapter.models.wording import counted
from agent_mail_adapter.reservations.waiting import wait

# More than one, because messages sent together need not be listed in the order of their ids.
_NEWEST_MAIL = 10


class WaitAckRequest(WaitRequest, GateRequest):
    pass


class WaitMailRequest(InboxRequest, WaitRequest):
    pass


def wait_ack(site: Site, request: WaitAckRequest) -> Verdict:
    return wait(
        site,
        request.for_seconds,
        lambda visit: gate(visit, request),
        lambda verdict: verdict.outcome is not Outcome.ACK_PENDING,
    )


def wait_mail(site: Site, request: WaitMailRequest) -> Verdict:
    already_read: list[Mail] | None = None

    def ask(visit: Visit) -> Verdict:
        nonlocal already_read
        me = visit.me().name
        newest = visit.backend.inbox(me, _NEWEST_MAIL, bodies=False)
        if newest != already_read:
            verdict = inbox(visit, request)
            found: list[Any] = list(verdict.fields["messages"] or ())
            if found:
                if verdict.code is None:
                    verdict.summary = (
                        f"{me} has {counted(len(found), 'matching message')}; to wait for later "
                        f"mail, give --after {found[-1]['id']}."
                    )
                return verdict
            if already_read is None:
                site.call.not_observed += verdict.fields.get("not_observed") or ()
            already_read = newest
        summary = f"No matching mail has arrived for {me}."
        return Verdict(Outcome.NO_MAIL, "no_mail", summary, messages=[])

    return wait(
        site, request.for_seconds, ask, lambda verdict: verdict.outcome is not Outcome.NO_MAIL
    )
