"""Answers the client in time, whatever becomes of the check.

A client lets the edit through when its hook crashes or is slow. So the check runs in a process of
its own, and this one, which loads only the standard library, denies unless that reports a pass.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

from agent_mail_adapter.hooks.clients import CLIENTS, DEFAULT_SECONDS, denial, unchecked

_OVERTIME_SECONDS = 0.5
_JOURNAL_SECONDS = 0.5
_TICK_SECONDS = 0.1
_BLOCKING_STATUS = 2


def _check(arguments: Sequence[str], pipe: int) -> None:
    """Report `seconds`, `reading` and `event` on the way, and then `reason`: None for a pass."""
    with open(pipe, "w", buffering=1, encoding="ascii") as reports:

        def report(**facts: object) -> None:
            reports.write(json.dumps(facts) + "\n")

        try:
            from agent_mail_adapter.hooks.command import decide

            report(reason=decide(arguments, report))
        except KeyboardInterrupt:
            pass
        except BaseException as error:
            report(reason=unchecked(f"The hook has a bug or a broken installation: {error!r}."))


def _start(arguments: Sequence[str], pipe: int) -> int | None:
    if not hasattr(os, "fork"):
        threading.Thread(target=_check, args=(arguments, pipe), daemon=True).start()
        return None
    if worker := os.fork():
        os.close(pipe)
        return worker
    try:
        os.dup2(2, 1)  # Stray output would spoil the answer.
        _check(arguments, pipe)
    finally:
        os._exit(0)


def _listen(pipe: int, facts: dict[str, Any]) -> None:
    with open(pipe, "rb") as reports:
        for line in reports:
            facts.update(json.loads(line))


def _reason(arguments: Sequence[str], facts: dict[str, Any]) -> str | None:
    began = time.monotonic()
    reading, writing = os.pipe()
    worker = _start(arguments, writing)
    listener = threading.Thread(target=_listen, args=(reading, facts), daemon=True)
    listener.start()
    try:
        while listener.is_alive():
            if time.monotonic() > began + facts["seconds"] + _OVERTIME_SECONDS:
                why = ", because standard input did not end" if facts.get("reading") else ""
                late = f"The hook did not finish within {facts['seconds']:g} s{why}."
                return facts.get("reason") or unchecked(late)
            listener.join(_TICK_SECONDS)
    finally:
        if worker and listener.is_alive():
            os.kill(worker, signal.SIGTERM)
            listener.join(_JOURNAL_SECONDS)
            os.kill(worker, signal.SIGKILL)
    reason: str | None = facts.get("reason", unchecked("The hook's check died."))
    return reason


def supervise(arguments: Sequence[str]) -> NoReturn:
    words = [part.lower() for argument in arguments for part in argument.split("=")]
    event = next((CLIENTS[word].event for word in words if word in CLIENTS), None)
    facts: dict[str, Any] = {"seconds": DEFAULT_SECONDS, "event": event}
    with suppress(ValueError, IndexError):  # The check reads it properly, once it has loaded.
        facts["seconds"] = min(DEFAULT_SECONDS, float(words[words.index("--timeout") + 1]))
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        reason = _reason(arguments, facts)
    except BaseException as error:
        reason = unchecked(f"The hook was stopped: {error!r}.")
    if reason is None:
        os._exit(0)  # Silence, because an explicit "allow" would skip the user's own prompt.
    with suppress(OSError):
        if facts["event"]:
            print(denial(facts["event"], reason), flush=True)
            os._exit(0)
        print(reason, file=sys.stderr, flush=True)
    os._exit(_BLOCKING_STATUS)
