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
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from agent_mail_adapter.cli.leaving import leave
from agent_mail_adapter.hooks.standard_input import read_event
from agent_mail_adapter.hooks.visited import Visited
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.project.clients.records import CLIENTS, DEFAULT_SECONDS, denial, unchecked
from agent_mail_adapter.state import setups
from agent_mail_adapter.state.home import state_home
from agent_mail_adapter.state.repository import Repository
from agent_mail_adapter.state.setups import Setup

_OVERTIME_SECONDS = 0.5
_JOURNAL_SECONDS = 0.5
_LAST_HOOK_SECONDS = 2.0
_LEAST_SECONDS = 3.0
"""A check has this long, however much time went to a resident that did not answer."""
_TICK_SECONDS = 0.1
_BLOCKING_STATUS = 2


Work = Callable[[Callable[..., None]], None]
"""It is given `report`, by which it tells the facts that the answer is made from."""


def _work(work: Work, report: Callable[..., None]) -> None:
    try:
        work(report)
    except KeyboardInterrupt:
        pass
    except BaseException as error:
        report(reason=unchecked(f"The hook has a bug or a broken installation: {error!r}."))


def _work_apart(work: Work, pipe: int) -> None:
    with open(pipe, "w", buffering=1, encoding="ascii") as reports:
        _work(work, lambda **facts: print(json.dumps(facts), file=reports))


def _start(work: Work, pipe: int, *, outlives: bool) -> int | None:
    if not hasattr(os, "fork"):
        threading.Thread(target=_work_apart, args=(work, pipe), daemon=True).start()
        return None
    if worker := os.fork():
        os.close(pipe)
        return worker
    try:
        if outlives:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        os.dup2(2, 1)  # Stray output would spoil the answer.
        _work_apart(work, pipe)
    finally:
        os._exit(0)


def _listen(pipe: int, facts: dict[str, Any]) -> None:
    with open(pipe, "rb") as reports:
        for line in reports:
            facts.update(json.loads(line))


def _reason(work: Work, facts: dict[str, Any], *, outlives: bool = False) -> str | None:
    """Why to deny an edit. Only work that reports `reason=None` lets it pass."""
    gone = min(facts["waited"], max(0, facts["seconds"] - _LEAST_SECONDS))
    began, worker, listener = time.monotonic() - gone, None, None
    try:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        reading, writing = os.pipe()
        worker = _start(work, writing, outlives=outlives)
        listener = threading.Thread(target=_listen, args=(reading, facts), daemon=True)
        listener.start()
        while listener.is_alive():
            if time.monotonic() > began + facts["seconds"] + _OVERTIME_SECONDS:
                why = ", because standard input did not end" if facts.get("reading") else ""
                late = f"The hook did not finish within {facts['seconds']:g} s{why}."
                return facts.get("reason") or unchecked(late)
            listener.join(_TICK_SECONDS)
    except BaseException as error:
        return unchecked(f"The hook was stopped: {error!r}.")
    finally:
        if worker and listener and listener.is_alive() and not outlives:
            os.kill(worker, signal.SIGTERM)
            listener.join(_JOURNAL_SECONDS)
            os.kill(worker, signal.SIGKILL)
    reason: str | None = facts.get("reason", unchecked("The hook's check died."))
    return reason


def _deny(client: str | None, reason: str) -> NoReturn:
    with suppress(OSError):
        if client:
            print(denial(CLIENTS[client], reason), flush=True)
            leave(0)
        print(reason, file=sys.stderr, flush=True)
    leave(_BLOCKING_STATUS)


def supervise(arguments: Sequence[str], waited: float = 0) -> NoReturn:
    """`waited` is how much of the hook's time has gone already."""
    words = [part.lower() for argument in arguments for part in argument.split("=")]
    client = next((word for word in words if word in CLIENTS), None)
    if words[:1] == ["event"] and client:
        _supervise_event(client, waited)
    facts: dict[str, Any] = {"seconds": DEFAULT_SECONDS, "client": client, "waited": waited}
    with suppress(ValueError, IndexError):  # The check reads it properly, once it has loaded.
        facts["seconds"] = min(DEFAULT_SECONDS, float(words[words.index("--timeout") + 1]))

    def work(report: Callable[..., None]) -> None:
        from agent_mail_adapter.hooks.command import decide

        report(reason=decide(arguments, report))

    if reason := _reason(work, facts):
        _deny(facts["client"], reason)
    leave(0)  # Silence, because an explicit "allow" would skip the user's own prompt.


def _named_file(event: dict[str, Any]) -> str | None:
    given = event.get("tool_input")
    path = given.get("file_path", given.get("notebook_path")) if isinstance(given, dict) else None
    return (
        os.path.join(str(event.get("cwd")), os.path.expanduser(path))
        if isinstance(path, str)
        else None
    )


def _mentions(event: dict[str, Any], chosen: Sequence[Setup]) -> bool:
    """Whether a command or a patch from elsewhere may lead into a repository that was set up."""
    given = event.get("tool_input")
    text = (
        str(given.get("command", "")) + str(given.get("dir_path", ""))
        if isinstance(given, dict)
        else ""
    )
    tops = (top for setup in chosen for top in Repository(setup.repository).worktrees())
    return any(os.path.basename(top) in text for top in tops)


def _is_guarded(client: str, event: dict[str, Any], chosen: Sequence[Setup], folder: str) -> bool:
    """Whether the tool is about to change a repository that was set up."""
    paths: list[str] = []
    if event.get("tool_name") in CLIENTS[client].edit_tools:
        paths = [_named_file(event) or os.path.join(folder, "a file")]
    elif event.get("tool_name") == CLIENTS[client].shell_tool:
        with suppress(Exception):  # What cannot be judged passes.
            from agent_mail_adapter.hooks.shell_edits import followed

            disk = followed(event)
            paths = [edit.path for edit in disk.edits]
            if not CLIENTS[client].runs_git_hooks:
                paths += (call.folder for call in disk.git_calls if call.action == "commit")
    try:
        ends = (end for path in paths for end in (os.path.dirname(path), os.path.realpath(path)))
        return any(setups.around(chosen, end) for end in ends)
    except (OSError, ValueError):  # The check names what is wrong with the path.
        return bool(setups.around(chosen, folder))


def _supervise_event(client: str, waited: float) -> NoReturn:
    """Clients fire this hook in every folder, so outside a set-up it loads nothing more."""
    home, chosen, fired = state_home(), list[Setup](), time.time() - waited
    try:
        chosen = [setup for setup in setups.load(home) if client in setup.clients]
        event = read_event()
    except (Verdict, OSError) as error:
        print(f"ama hook: {error}", file=sys.stderr, flush=True)
        leave(_BLOCKING_STATUS if setups.around(chosen, os.getcwd()) else 1)
    moment = CLIENTS[client].events.get(str(event.get("hook_event_name")))
    if not (chosen and moment):
        leave(0)
    folder = str(event.get("cwd") or os.getcwd())
    is_known = bool(Visited(home, client, event.get("session_id")).places(chosen, folder))
    is_near = moment == "before" and (is_known or _mentions(event, chosen))
    may_edit = is_near or (moment == "before" and _named_file(event) is not None)
    guards = may_edit and _is_guarded(client, event, chosen, folder)
    if not (is_known or is_near or guards):
        leave(0)

    def work(report: Callable[..., None]) -> None:
        from agent_mail_adapter.hooks.firing import Firing
        from agent_mail_adapter.hooks.session_hook import answer

        report(output=answer(Firing(client, event, home, chosen, report, fired)), reason=None)

    # A client gives its last hook a second or two, so the releases go on without it.
    seconds = _LAST_HOOK_SECONDS if moment == "end" else DEFAULT_SECONDS
    facts: dict[str, Any] = {"seconds": seconds, "guards": guards, "waited": waited}
    is_patch = is_near and event.get("tool_name") == "apply_patch"  # It may lead anywhere.
    if guards or is_patch or moment == "end":
        reason = _reason(work, facts, outlives=moment == "end")
    else:  # Nothing can be denied, so nothing needs watching.
        _work(work, facts.update)
        reason = facts.get("reason")
    if reason and facts["guards"]:
        _deny(client, reason)
    with suppress(OSError):
        if output := facts.get("output"):
            print(output, flush=True)
        elif reason and moment != "end":
            print("ama hook: this event could not be handled; run `ama doctor`.", file=sys.stderr)
    leave(0)
