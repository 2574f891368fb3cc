"""What a sender is told of the recipients that run on this host: at work, woken, or idle."""

import sqlite3
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, cast

from agent_mail_adapter.backends.protocol import is_pressing
from agent_mail_adapter.engine.server_context import ServerContext
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict
from agent_mail_adapter.models.wording import listed
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import locks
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
_PATIENCE_SECONDS, _TICK_SECONDS = 4.0, 0.05


def tell(context: ServerContext, verdict: Verdict) -> Verdict:
    """Add to the receipt of a new message how each recipient stands. It waits for their wakes."""
    if verdict.outcome is Outcome.OK and not verdict.code:
        with suppress(Verdict, OSError, sqlite3.Error):  # The message is sent all the same.
            _add_reach(context, verdict, cast("typed.Message", verdict.fields["message"]))
    return verdict


def _add_reach(context: ServerContext, verdict: Verdict, message: "typed.Message") -> None:
    if message.get("project") not in (None, context.binding.project_key):
        return
    addressed = (*message.get("to", ()), *message.get("cc", ()))
    running = {n: sessions.running_as(context, n) for n in addressed if n != context.call.agent}
    if not (keys := {name: session.key for name, session in running.items() if session}):
        return
    if is_pressing(message["importance"], message["ack_required"]):
        _await_wakes(context, keys.values(), message["id"])
        states = {name: _state(context, key, message["id"]) for name, key in keys.items()}
        verdict.summary += f" {listed(f'{name} {_WORDS[each]}' for name, each in states.items())}."
    else:
        is_at_work = Agents(context).is_at_work
        states = {name: "at_work" if is_at_work(key) else "idle" for name, key in keys.items()}
    verdict.fields["reach"] = [{"agent": name, "state": state} for name, state in states.items()]


def _await_wakes(context: ServerContext, keys: Collection[str], message: int) -> None:
    """Ring the sessions' wakers, and wait while a wake is to be expected."""

    def is_expected(key: str) -> bool:
        if (state := _state(context, key, message)) == "unreachable":
            return time.time() < wakes.of(context, key).due and wakes.are_allowed(context, key)
        return state == "waking"

    for lock in filter(None, (wakes.of(context, key).lock for key in keys)):
        locks.ring(lock + wakes.BELL)
    end = Deadline(min(_PATIENCE_SECONDS, context.call.deadline.remaining() / 2))
    while end.remaining() and any(map(is_expected, keys)):
        time.sleep(_TICK_SECONDS)


def _state(context: ServerContext, key: str, message: int) -> _State:
    # In this order, as a wake's turn is noted before its agent counts as at work.
    is_at_work, known = Agents(context).is_at_work(key), wakes.of(context, key)
    if known.message >= message and known.has_begun:
        return "woken"
    if is_at_work:
        return "at_work"
    has_waker = locks.is_held(known.lock) and wakes.are_allowed(context, key)
    return "waking" if has_waker or known.message >= message else "unreachable"
