"""Answering the client in time, whatever becomes of the hook's work.

A client lets the edit through when its hook crashes or is slow. So this thread only watches, and
denies an edit that was not passed. A second thread reads the event and sees whether it concerns us,
which is all that most firings need. All other work runs in a process of its own.
"""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn, Unpack

from agent_mail_adapter.cli.leaving import leave
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.hooks.firing import (
    DEFAULT_SECONDS,
    NOT_CHECKED,
    WAY_OUT,
    Facts,
    Report,
    unchecked,
)
from agent_mail_adapter.hooks.handling import Line, Work, work_for
from agent_mail_adapter.models.wording import printable

_OVERTIME_SECONDS = 0.5
_JOURNAL_SECONDS = 0.5
_LEAST_SECONDS = 3.0
"""The work has this long, however much time went to a resident that did not answer."""
_TICK_SECONDS = 0.1
_BLOCKING_STATUS = 2
_CAN_FORK = hasattr(os, "fork")


def supervise(arguments: Sequence[str], read_already: bytes = b"", waited: float = 0) -> NoReturn:
    """Run `ama hook`. A resident that did not answer took `read_already`, and `waited` seconds."""
    words = [part.lower() for argument in arguments for part in argument.split("=")]
    client = next((word for word in words if word in CLIENTS), None)
    set_up_client = CLIENTS[client] if client and words[0] == "event" else None
    facts = Facts(client=client, seconds=DEFAULT_SECONDS, guards=not set_up_client)
    with suppress(ValueError, IndexError):  # The work reads it properly, once it has loaded.
        facts["seconds"] = min(DEFAULT_SECONDS, float(words[words.index("--timeout") + 1]))
    line = Line(arguments, set_up_client, read_already, time.time() - waited)
    failure = _watch(line, facts, waited)

    if reason := facts.get("denial") or (facts["guards"] and failure and unchecked(failure)):
        facts.setdefault("for_person", [NOT_CHECKED, WAY_OUT])
        _deny(facts, reason)
    with suppress(OSError):
        if cause := facts.get("unreadable"):
            print(f"ama hook: {cause}", file=sys.stderr, flush=True)
            leave(_BLOCKING_STATUS if facts["guards"] else 1)
        if output := _with_line(facts, facts.get("output")):
            print(output, flush=True)
        elif failure and not facts.get("outlives"):
            print("ama hook: this event could not be handled; run `ama doctor`.", file=sys.stderr)
    leave(0)  # A pass is silence, because an explicit "allow" would skip the user's own prompt.


def _with_line(facts: Facts, answer: str | None) -> str | None:
    """Add what the person is to see to an answer, as one line that cannot steer a terminal."""
    client, words = facts["client"], printable(" ".join(facts.get("for_person", ()))).split()
    if not (client and words):
        return answer
    return CLIENTS[client].with_line(answer, " ".join(["ama:", *words]))


def _deny(facts: Facts, reason: str) -> NoReturn:
    with suppress(OSError):
        if client := facts["client"]:
            print(_with_line(facts, CLIENTS[client].denial(reason)), flush=True)
            leave(0)
        print(reason, file=sys.stderr, flush=True)
    leave(_BLOCKING_STATUS)


def _watch(line: Line, facts: Facts, waited: float) -> str | None:
    """Have the event handled, and gather the reports into `facts`. Return why it failed, if so."""
    began, worker, listener = time.monotonic(), None, None
    rest: list[Work | None] = []

    def note(**reported: Unpack[Facts]) -> None:
        facts.update(reported)

    def wait_for(thread: threading.Thread) -> None:
        while thread.is_alive():
            seconds = facts["seconds"]
            left = max(seconds - waited, min(seconds, _LEAST_SECONDS))
            if time.monotonic() > began + left + _OVERTIME_SECONDS:
                raise TimeoutError
            thread.join(_TICK_SECONDS)

    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        wait_for(_thread(lambda: _attempt(lambda _: rest.append(work_for(line, note)), note)))
        if rest and (work := rest[0]):
            facts["failure"] = "The hook's check died."  # Until it reports how it ended.
            reading, writing = os.pipe()
            worker = _start(work, writing)
            listener = _thread(lambda: _listen(reading, facts))
            wait_for(listener)
    except TimeoutError:
        why = ", because standard input did not end" if facts.get("is_reading") else ""
        return f"The hook did not finish within {facts['seconds']:g} s{why}."
    except BaseException as error:
        return f"The hook was stopped: {error!r}."
    finally:
        if worker and listener and listener.is_alive() and not facts.get("outlives"):
            os.kill(worker, signal.SIGTERM)
            listener.join(_JOURNAL_SECONDS)
            os.kill(worker, signal.SIGKILL)
    return facts["failure"]


def _thread(job: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=job, daemon=True)
    thread.start()
    return thread


def _listen(pipe: int, facts: Facts) -> None:
    with open(pipe, "rb") as reports:
        for line in reports:
            facts.update(json.loads(line))


def _start(work: Work, pipe: int) -> int | None:
    """Start the work, and return its process if it has one."""
    if not _CAN_FORK:
        _thread(lambda: _run(work, pipe))
        return None
    if worker := os.fork():
        os.close(pipe)
        return worker
    try:
        os.dup2(2, 1)  # Stray output would spoil the answer.
        _run(work, pipe)
    finally:
        os._exit(0)


def _run(work: Work, pipe: int) -> None:
    with open(pipe, "wb") as reports:

        def report(**facts: Unpack[Facts]) -> None:
            if reports.closed:
                return
            if facts.get("outlives") and _CAN_FORK:
                _leave_the_client()
            reports.write(json.dumps(facts).encode() + b"\n")
            reports.flush()
            if "failure" in facts:
                reports.close()

        _attempt(work, report)


def _attempt(work: Work, report: Report) -> None:
    """Do the work, and report how it ended."""
    try:
        work(report)
    except KeyboardInterrupt:
        report(failure="The hook was stopped.")
    except TimeoutError as error:
        report(failure=f"The hook ran out of time: {error}.")
    except BaseException as error:
        report(failure=f"The hook has a bug or a broken installation: {error!r}.")
    else:
        report(failure=None)


def _leave_the_client() -> None:
    """Make sure that the client neither waits for this process nor ends it."""
    with suppress(PermissionError):  # It has left already.
        os.setsid()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
