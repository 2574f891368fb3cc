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
from agent_mail_adapter.surfaces.protocol import Lease


class WaitFreeRequest(WaitRequest):
    paths: Annotated[Patterns, Option(metavar="PATH", positional=True)] = Field(
        description="Git pathspecs, relative to the project."
    )
    shared: Flag = Field(False, description="Wait only for exclusive reservations to end.")


def wait_free(call: Call, request: WaitFreeRequest) -> Verdict:
    paths = call.ledger_paths(request.paths)

    def in_the_way(ledger: Ledger) -> list[Clash]:
        return [
            Clash(path, *rival)
            for path in paths
            for rival in ledger.in_the_way(path, request.agent, exclusive=not request.shared)
        ]

    def deciding(ledger: Ledger) -> list[Lease]:
        return [lease for path in paths for lease, _ in ledger.overlapping(path)]

    def ask(inner: Call) -> Verdict:
        ledger = look(inner, deciding)
        if clashes := in_the_way(ledger):
            return conflict(inner, "overlap", clashes, "ask the holder, or take other work")
        return ok(
            f"No other agent holds {listed(paths)}{' exclusively' if request.shared else ''}; "
            "nothing was taken, so reserve before editing."
        )

    return wait(call, request, ask, lambda verdict: verdict.outcome is Outcome.OK)
