"""Answering the client in time, whatever becomes of the hook's work.

A client lets the edit through when its hook crashes or is slow. So a second thread watches the
clock, and denies an edit that was not passed in time. Against a crash, all but the light first
steps run in a process that another one watches: the resident's worker, or else a fork.
"""

import _thread
import json
import os
import select
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn, Protocol, Unpack

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.hooks.dispatch import Line, Work, work_for
from agent_mail_adapter.hooks.firing import (
    DEFAULT_SECONDS,
    NOT_CHECKED,
    WAY_OUT,
    Facts,
    Report,
    unchecked,
)
from agent_mail_adapter.models.wording import printable

_OVERTIME_SECONDS = 0.5
_JOURNAL_SECONDS = 0.5
_LEAST_SECONDS = 3.0
"""The work has this long, however much time went to a resident that did not answer."""
_TICK_SECONDS = 0.1
_BLOCKING_STATUS = 2


class Caller(Protocol):
    """The process that has handed the hook to the resident. Should that fail, it runs it again."""

    def beat(self) -> None:
        """Give it a sign of life."""

    def outlive(self) -> None:
        """Go on when it ends."""

    def end(self, status: int) -> None:
        """Have it pass the output on, and exit."""


def supervise(
    arguments: Sequence[str],
    read_already: bytes = b"",
    waited: float = 0,
    caller: Caller | None = None,
) -> NoReturn:
    """Run `ama hook`. A resident that did not answer took `read_already`, and `waited` seconds."""
    words = [part.lower() for argument in arguments for part in argument.split("=")]
    client = next((word for word in words if word in CLIENTS), None)
    set_up_client = CLIENTS[client] if client and words[0] == "event" else None
    facts = Facts(client=client, seconds=DEFAULT_SECONDS, guards=not set_up_client)
    with suppress(ValueError, IndexError):  # The work reads it properly, once it has loaded.
        facts["seconds"] = min(DEFAULT_SECONDS, float(words[words.index("--timeout") + 1]))
    line = Line(arguments, set_up_client, read_already, time.time() - waited)
    supervisor = _Supervisor(facts, caller)

    def handle(report: Report) -> None:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        threading.Thread(target=supervisor.watch, args=[waited], daemon=True).start()
        if not (work := work_for(line, report)):
            return
        if caller or sys.platform == "win32":
            work(report)
        else:
            _run_in_a_fork(work, report, facts)

    try:
        _attempt(handle, supervisor.report)
    finally:
        supervisor.answer("The hook was stopped.")
        os._exit(0)


class _Supervisor:
    """Gathers what the work reports, and answers the client once."""

    def __init__(self, facts: Facts, caller: Caller | None) -> None:
        self._facts, self._caller = facts, caller
        self._answering, self._is_answered = threading.RLock(), False
        self._lateness: str | None = None

    def report(self, **facts: Unpack[Facts]) -> None:
        if facts.get("outlives") and self._caller:
            self._caller.outlive()
        self._facts.update(facts)
        if "failure" in facts:
            self.answer(facts["failure"])

    def answer(self, failure: str | None) -> None:
        """Answer the client. Only the resident's worker lives on after that."""
        with self._answering:
            if self._is_answered:
                return
            for number in (signal.SIGINT, signal.SIGTERM):
                with suppress(ValueError):  # Only the main thread gets them.
                    signal.signal(number, lambda *_: None)
            status = _print_answer(self._facts, failure and (self._lateness or failure))
            self._is_answered = True
            if not self._caller:
                os._exit(status)
            self._caller.end(status)

    def watch(self, waited: float) -> None:
        """Stop work that takes too long, unless it is meant to outlive the client."""
        began, facts = time.monotonic(), self._facts
        while not self._is_answered:
            seconds = facts["seconds"]
            left = max(seconds - waited, min(seconds, _LEAST_SECONDS))
            if time.monotonic() > began + left + _OVERTIME_SECONDS:
                why = ", because standard input did not end" if facts.get("is_reading") else ""
                self._lateness = f"The hook did not finish within {seconds:g} s{why}."
                if facts.get("outlives"):
                    return self.answer(self._lateness)
                _interrupt_the_work()
                time.sleep(2 * _JOURNAL_SECONDS)
                self.answer(self._lateness)
                os._exit(0)
            time.sleep(_TICK_SECONDS)
            with self._answering:
                if self._caller and not self._is_answered:
                    self._caller.beat()
        return None


def _interrupt_the_work() -> None:
    if sys.platform == "win32":
        _thread.interrupt_main(signal.SIGTERM)
    else:  # This also ends a system call that waits.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _print_answer(facts: Facts, failure: str | None) -> int:
    """Print the answer in the client's form, and return the exit status."""
    if reason := facts.get("denial") or (facts["guards"] and failure and unchecked(failure)):
        facts.setdefault("for_person", [NOT_CHECKED, WAY_OUT])
        with suppress(OSError):
            if client := facts["client"]:
                print(_with_line(facts, CLIENTS[client].denial(reason)), flush=True)
                return 0
            print(reason, file=sys.stderr, flush=True)
        return _BLOCKING_STATUS
    with suppress(OSError):
        if cause := facts.get("unreadable"):
            print(f"ama hook: {cause}", file=sys.stderr, flush=True)
            return _BLOCKING_STATUS if facts["guards"] else 1
        if output := _with_line(facts, facts.get("output")):
            print(output, flush=True)
        elif failure and not facts.get("outlives"):
            print("ama hook: this event could not be handled; run `ama doctor`.", file=sys.stderr)
    return 0  # A pass is silence, because an explicit "allow" would skip the user's own prompt.


def _with_line(facts: Facts, answer: str | None) -> str | None:
    """Add what the person is to see to an answer, as one line that cannot steer a terminal."""
    client, words = facts["client"], printable(" ".join(facts.get("for_person", ()))).split()
    if not (client and words):
        return answer
    return CLIENTS[client].with_line(answer, " ".join(["ama:", *words]))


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


def _run_in_a_fork(work: Work, report: Report, facts: Facts) -> None:
    """Have another process do the work, and pass its reports on."""
    reading, writing = os.pipe()
    if not (worker := os.fork()):
        try:
            os.close(reading)
            os.dup2(2, 1)  # Stray output would spoil the answer.
            _attempt(work, lambda **facts: _send(writing, facts))
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as reports:
        try:
            for line in reports:
                report(**json.loads(line))
        except KeyboardInterrupt:
            if not facts.get("outlives"):
                os.kill(worker, signal.SIGTERM)
                select.select([reports], [], [], _JOURNAL_SECONDS)
                os.kill(worker, signal.SIGKILL)
            raise
    report(failure="The hook's check died.")


def _send(pipe: int, facts: Facts) -> None:
    """Report from the fork. Once it outlives the hook, the client neither awaits nor ends it."""
    if facts.get("outlives"):
        with suppress(PermissionError):  # It has left already.
            os.setsid()
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        os.dup2(nowhere, 2)
    with suppress(BrokenPipeError), open(pipe, "wb", closefd=False) as reports:
        reports.write(json.dumps(facts).encode() + b"\n")
