"""`ama resident`: starting, stopping and asking after the warm process."""

import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from agent_mail_adapter.cli.arguments import Parser
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.commands import start
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, ok, refused
from agent_mail_adapter.models.request import DEFAULT_TIMEOUT
from agent_mail_adapter.storage.home import private_file, state_home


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


def _pid(home: str) -> int | None:
    if sys.platform != "linux" or not (connection := start.connect(home)):
        return None
    try:
        return start.peer_of(connection)[0]
    finally:
        connection.close()


def _soon(condition: Callable[[], object]) -> bool:
    deadline = Deadline(DEFAULT_TIMEOUT)
    while not condition():
        if not deadline.remaining():
            return False
        time.sleep(0.02)
    return True


def status(home: str) -> Verdict:
    is_wanted = os.path.exists(os.path.join(home, start.WANTED))
    if pid := _pid(home):
        later = "comes back by itself" if is_wanted else "ends for good when idle or outdated"
        return ok(f"The resident runs as process {pid}, and {later}.", owner={"pid": pid})
    advice = "the next command starts it" if is_wanted else "`ama resident start` starts it"
    return Verdict(Outcome.UNAVAILABLE, "no_resident", f"No resident runs for {home}; {advice}.")


def begin(home: str, *, always: bool) -> Verdict:
    if sys.platform != "linux":
        return refused("unsupported", "The resident needs Linux; commands work without it.")
    if not _pid(home):
        start.spawn(home)
    if not _soon(lambda: _pid(home)):
        return degraded("no_resident", "The resident did not start; commands work without it.")
    if always:
        private_file(home, start.WANTED)
    return status(home)


def end(home: str) -> Verdict:
    with suppress(FileNotFoundError):
        os.remove(os.path.join(home, start.WANTED))
    if not (pid := _pid(home)):
        return ok("No resident was running.", code="no_resident")
    os.kill(pid, signal.SIGTERM)
    if not _soon(lambda: not _pid(home)):
        return degraded("timeout", f"The resident, process {pid}, did not stop.")
    return ok("The resident has stopped. Commands that are under way go on.")
