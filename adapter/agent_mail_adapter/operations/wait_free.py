"""Waiting until no other agent holds some paths."""

from typing import Annotated

from pydantic import Field

from agent_mail_adapter.model.outcome import Outcome, Verdict, ok
from agent_mail_adapter.model.request import Flag, Option, Patterns
from agent_mail_adapter.model.wording import listed
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.operations.clashes import Clash, conflict
from agent_mail_adapter.operations.ledger import Ledger
from agent_mail_adapter.operations.looks import look
from agent_mail_adapter.operations.wait import WaitRequest, wait


class WaitFreeRequest(WaitRequest):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    shared: Flag = Field(False, description="Wait only for exclusive reservations to end.")


def wait_free(call: Call, request: WaitFreeRequest) -> Verdict:
    paths = [call.on_ledger(path) for path in call.normalised(request.paths)]

    def in_the_way(ledger: Ledger) -> list[Clash]:
        return [
            Clash(path, lease, witness)
            for path in paths
            for lease, witness in ledger.overlapping(path)
            if not lease.of(request.agent) and (lease.exclusive or not request.shared)
        ]

    def ask(inner: Call) -> Verdict:
        ledger = look(inner, lambda ledger: [clash.lease for clash in in_the_way(ledger)])
        if clashes := in_the_way(ledger):
            return conflict(inner, "overlap", clashes, "ask the holder, or take other work")
        return ok(
            f"No other agent holds {listed(paths)}{' exclusively' if request.shared else ''}; "
            "nothing was taken, so reserve before editing."
        )

    return wait(call, request, ask, lambda verdict: verdict.outcome is Outcome.OK)
