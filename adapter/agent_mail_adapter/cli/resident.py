"""`ama resident`: starting, stopping and asking after the warm process."""

import os
import signal
import struct
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from agent_mail_adapter.cli import resident_link
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.clock import DEFAULT_TIMEOUT, Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.state.home import private_file, state_home

_MOST_SPAWNS = 3
_PAUSE = 0.02
_ENDING_SECONDS = 2.0
"""One that turns a caller away because it is outdated has gone by then."""
_FLOCK = struct.Struct("hhqqi4x")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    if command.name == "resident start":
        text = "Have any later command start it again, as after a reboot, until it is stopped."
        built.add_argument("--always", action="store_true", help=text)
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    fields, home = parser(command).fields(arguments), state_home()
    if command.name == "resident start":
        verdict = begin(home, always=fields.get("always", False))
    else:
        verdict = end(home) if command.name == "resident stop" else status(home)
    return show(record(command.name, verdict), arguments)


def _holder(home: str) -> int | None:
    """Find the process that has the lock, even if it is loading or hangs. It is 0 if it is out of
    sight, as from a container."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with open(os.path.join(home, resident_link.LOCK), "rb") as lock:
            found = fcntl.fcntl(lock, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    except FileNotFoundError:
        return None
    kind, *_, pid = _FLOCK.unpack(found)
    return None if kind == fcntl.F_UNLCK else max(0, int(pid))


def is_there(home: str) -> bool:
    """Tell whether a resident runs, or the next command would start one."""
    return _holder(home) is not None or os.path.exists(os.path.join(home, resident_link.WANTED))


def _serving(home: str) -> int | None:
    """Find the resident that would take this caller's commands. Asking ends an outdated one."""
    if sys.platform != "linux" or not (connection := resident_link.connect(home)):
        return None
    lifeline, holding = os.pipe()
    try:
        return (
            resident_link.peer_of(connection)[0]
            if resident_link.offer(connection, lifeline)
            else None
        )
    finally:
        connection.close()
        os.close(lifeline)
        os.close(holding)


def _of_no_use(home: str, pid: int) -> str:
    return (
        f"The resident for {home}{f', process {pid},' if pid else ''} does not take this caller's "
        "commands: it is starting, ending or hung, or has another installation or other "
        "restrictions. `ama resident stop` ends it."
    )


def status(home: str) -> Verdict:
    is_wanted = os.path.exists(os.path.join(home, resident_link.WANTED))
    if pid := _serving(home):
        later = "comes back by itself" if is_wanted else "ends for good when idle or outdated"
        return ok(f"The resident runs as process {pid}, and {later}.", owner={"pid": pid})
    if (pid := _holder(home)) is not None:
        return Verdict(Outcome.UNAVAILABLE, "no_resident", _of_no_use(home, pid))
    advice = "the next command starts it" if is_wanted else "`ama resident start` starts it"
    return Verdict(Outcome.UNAVAILABLE, "no_resident", f"No resident runs for {home}; {advice}.")


def _has_ended(child: int) -> bool:
    try:
        return bool(os.waitpid(child, os.WNOHANG)[0])
    except ChildProcessError:  # The caller ignores SIGCHLD.
        return True


def begin(home: str, *, always: bool) -> Verdict:
    if sys.platform != "linux":
        return refused("unsupported", "The resident needs Linux; commands work without it.")
    deadline, patience, children = Deadline(DEFAULT_TIMEOUT), None, list[int]()
    while not _serving(home):
        pid = _holder(home)
        if pid is None and (not children or _has_ended(children[-1])):
            if len(children) == _MOST_SPAWNS:
                break
            children.append(resident_link.spawn(home))
            patience = None
        elif (
            pid is not None
            and not children
            and os.path.exists(os.path.join(home, resident_link.SOCKET))
        ):
            patience = patience or Deadline(_ENDING_SECONDS)
        if pid is not None and not (patience or deadline).remaining():
            return degraded("no_resident", _of_no_use(home, pid))
        if not deadline.remaining():
            break
        time.sleep(_PAUSE)
    else:
        if always:
            private_file(home, resident_link.WANTED)
        return status(home)
    return degraded("no_resident", "The resident did not start; commands work without it.")


def end(home: str) -> Verdict:
    with suppress(FileNotFoundError):
        os.remove(os.path.join(home, resident_link.WANTED))
    if (pid := _holder(home)) is None:
        return ok("No resident was running.", code="no_resident")
    if not pid:
        return refused("unsupported", "The resident runs outside this container; stop it there.")
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
        os.kill(pid, signal.SIGCONT)
    deadline = Deadline(DEFAULT_TIMEOUT)
    while _holder(home) == pid:
        if not deadline.remaining():
            return degraded("timeout", f"The resident, process {pid}, did not stop.")
        time.sleep(_PAUSE)
    return ok("The resident has stopped. Commands that are under way go on.")


COMMANDS = (
    Command(
        "resident start",
        "Start a warm process that makes commands and hooks start at once.",
        "ama resident start --always",
        parser,
        main,
    ),
    Command("resident stop", "Stop that process for good.", "ama resident stop", parser, main),
    Command("resident status", "Show whether it runs.", "ama resident status", parser, main),
)
