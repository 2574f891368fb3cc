"""A write whose reply was lost is not repeated while it may still land."""

import time

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import spoken_time
from agent_mail_adapter.models.outcome import Verdict, degraded
from agent_mail_adapter.storage.writes import Write

# Twice the 60 s that the servers wait for their own archive lock. After this, a write that has not
# shown is taken as lost, unless it is a send: a second message cannot be taken back.
SETTLE_SECONDS = 120.0


def is_overdue(write: Write) -> bool:
    return time.time() > write.started + SETTLE_SECONDS


def still_unknown(call: Call, write: Write) -> Verdict:
    """The answer to a call that would repeat this write."""
    call.unresolved[write.id] = write
    lapse = f" (it lapses at {spoken_time(write.started + SETTLE_SECONDS)})"
    return degraded(
        "write_unknown",
        f"An earlier {write.operation} got no reply and may still land, so it was not repeated; "
        f"call again later{'' if write.operation == 'send' else lapse}, or give up on it with "
        f"`ama abandon --write {write.id}`.",
        not_observed=[f"The effect of {write.operation} {write.id} on the server."],
    )
