"""Reporting a conflict as it is."""

from collections.abc import Sequence
from typing import NamedTuple

from agent_mail_adapter.model.clock import spoken_time
from agent_mail_adapter.model.outcome import Outcome, Verdict
from agent_mail_adapter.operations import shown
from agent_mail_adapter.operations.call import Call
from agent_mail_adapter.surfaces.protocol import Lease


class Clash(NamedTuple):
    path: str
    lease: Lease
    witness: str | None


def conflict(
    call: Call, code: str, clashes: Sequence[Clash], advice: str, **fields: object
) -> Verdict:
    first = clashes[0]
    more = f" ({len(clashes) - 1} more in conflicts)" if len(clashes) > 1 else ""
    return Verdict(
        Outcome.CONFLICT,
        code,
        f"{first.lease.agent} holds {first.lease.path} until {spoken_time(first.lease.expires)}, "
        f"which overlaps {first.path}{more}; {advice}.",
        conflicts=[shown.conflict(call, *clash) for clash in clashes],
        **fields,
    )
