"""What a sender is told of the recipients that run on this host: at work, woken, or idle."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, cast

from agent_mail_adapter.backends.protocol import is_pressing
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine.visit import Visit
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import sessions
from agent_mail_adapter.project.sessions import Session
from agent_mail_adapter.state import locks, setups
from agent_mail_adapter.work import wakes
from agent_mail_adapter.work.agents import Agents

if TYPE_CHECKING:
    from agent_mail_adapter.models import typed

_State = Literal["at_work", "woken", "waking", "idle", "unreachable"]
_WORDS: dict[_State, str] = {
    "at_work": "is at work",
    "woken": "was woken",
    "waking": "is idle, and no turn was seen to begin yet",
    "unreachable": "is idle and cannot be woken, so it reads this at its next prompt",
}
_ASLEEP = ("waking", "unreachable")
_PATIENCE_SECONDS, _TICK_SECONDS = 4.0, 0.05


def tell(visit: Visit, verdict: Verdict) -> Verdict:
    """Add to the receipt of a new message how each recipient stands. It waits for their wakes."""
    if verdict.outcome is not Outcome.OK or verdict.code:
        return verdict
    message = cast("typed.Message", verdict.fields["message"])
    if message.get("project") not in (None, visit.binding.project_key):
        return verdict
    addressed = (*message.get("to", ()), *message.get("cc", ()))
    names = (name for name in addressed if name != visit.call.agent)
    if not (recipients := [*filter(None, (sessions.running_as(visit, name) for name in names))]):
        return verdict
    if is_pressing(message["importance"], message["ack_required"]):
        _await_wakes(visit, recipients, message["id"])
        states = {each.name: _state(visit, each, message["id"]) for each in recipients}
        verdict.summary += f" {listed(f'{name} {_WORDS[each]}' for name, each in states.items())}."
    else:
        is_at_work = Agents(visit).is_at_work
        states = {each.name: "at_work" if is_at_work(each.key) else "idle" for each in recipients}
    verdict.fields["reach"] = [{"agent": name or "", "state": s} for name, s in states.items()]
    return verdict


def _await_wakes(visit: Visit, recipients: Sequence[Session], message: int) -> None:
    """Wait for those that should be woken. A turn may have ended too lately to have its waker."""
    chosen, awaited = setups.load(visit.call.home), []
    for session in recipients:
        known, client = wakes.of(visit, session.key), CLIENTS.get(session.client)
        is_wanted = setups.around(setups.waking(chosen, session.client), visit.repository.top)
        can_be = client and client.waker and not session.parent
        if is_wanted and can_be and wakes.are_allowed(visit, session.key):
            if known.lock:
                locks.ring(known.lock + wakes.BELL)
            awaited.append(session)
    end = Deadline(min(_PATIENCE_SECONDS, visit.call.deadline.remaining() / 2))
    while end.remaining() and any(_state(visit, each, message) in _ASLEEP for each in awaited):
        time.sleep(_TICK_SECONDS)


def _state(visit: Visit, session: Session, message: int) -> _State:
    # In this order, as a wake's turn is noted before its agent counts as at work.
    is_at_work, known = Agents(visit).is_at_work(session.key), wakes.of(visit, session.key)
    if known.message >= message and known.has_begun:
        return "woken"
    if is_at_work:
        return "at_work"
    has_waker = locks.is_held(known.lock) and wakes.are_allowed(visit, session.key)
    return "waking" if has_waker or known.message >= message else "unreachable"
