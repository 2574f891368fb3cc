"""One lister at a time on this host. A server runs listings one after another, so ten at once
make the last caller wait for all ten."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import locks

_LONGEST_PATIENCE = 5.0
_SHARE_OF_THE_TIME = 1 / 3
_PROMPT_ANSWER = 0.3


@contextmanager
def turn_to_list(visit: Visit) -> Iterator[None]:
    """Waits for the lister before, but goes on without the turn if that one seems stuck."""
    call, subject = visit.call, f"listing {visit.binding.mailbox}"
    with ExitStack() as held:
        while True:
            seconds = min(call.deadline.remaining() * _SHARE_OF_THE_TIME, _LONGEST_PATIENCE)
            try:
                held.enter_context(locks.turn(call.home, subject, Deadline(seconds)))
                break
            except Verdict:
                if not _is_sweeping(visit):
                    break
        yield


def _is_sweeping(visit: Visit) -> bool:
    """A sweep holds up every other request. One more listing would then only add to the wait."""
    asked = time.monotonic()
    visit.reread_roster()
    return time.monotonic() - asked > _PROMPT_ANSWER
