"""`ama run`. Standard output is the command's, so the receipt goes to standard error or a file.

The command stays in this process group, so it keeps the terminal and job control as they are. Its
descendants are found by ancestry instead, which also finds those that leave the group.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import psutil

from agent_mail_adapter.console.caller import ENVIRONMENT, with_caller
from agent_mail_adapter.console.command import Command, Parser
from agent_mail_adapter.console.output import show, show_progress
from agent_mail_adapter.engine.call import Names
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, invalid
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.reservations.holding import NOTICE_SECONDS, Holding, HoldRequest
from agent_mail_adapter.state.home import private_file, state_home
from agent_mail_adapter.state.operator_keys import key_variables
from agent_mail_adapter.state.process_table import UNREADABLE, descendants

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_SCAN_SECONDS = 1.0
_STOP_POLL_SECONDS = 0.05
_KILL_SECONDS = 1.0
_GRACE_SECONDS = NOTICE_SECONDS / 2
_GRACE_AFTER_SIGNAL_SECONDS = 5.0
_TICK_SECONDS = 0.1
_CANNOT_START, _NOT_FOUND = 126, 127


def _adopt_orphans() -> Callable[[], object] | None:
    """On Linux, keep orphans as children, and return what makes a child end with this process."""
    if sys.platform != "linux":
        return None
    import ctypes

    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0)


def _exists(process: psutil.Process) -> bool:
    """Tell whether a process exists. One that cannot be read has not been seen to end."""
    with suppress(*UNREADABLE):
        return process.is_running()
    return True


def _has_ended(process: psutil.Process) -> bool:
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except UNREADABLE as error:
        return isinstance(error, psutil.NoSuchProcess)


class ProcessTree:
    """A running command, with all that it starts.

    Make it before any thread: it runs Python code between fork and exec.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command, env=environment, close_fds=False, preexec_fn=_adopt_orphans()
        )
        self._known: set[psutil.Process] = set()
        self._ended: set[psutil.Process] = set()
        self._next_scan = Deadline(0)

    def status_after(self, seconds: float) -> int | None:
        """Return the command's status as a shell gives it, if it ends within this time."""
        try:
            status = self._child.wait(seconds)
        except subprocess.TimeoutExpired:
            if not self._next_scan.remaining():
                self._reap()
                self._next_scan = Deadline(_SCAN_SECONDS)
            return None
        return 128 - status if status < 0 else status

    def send(self, number: int) -> int:
        """Signal every process, and return how many there were."""
        others = self._others()
        is_running = self._child.poll() is None
        # The command itself is reached even where psutil cannot read it.
        with suppress(OSError, ValueError):
            self._child.send_signal(number)
        for process in others:
            with suppress(*UNREADABLE, ValueError):
                process.send_signal(number)
        return is_running + len(others)

    def stop(self, grace: float, number: int = signal.SIGTERM) -> int:
        """Ask every process to end, kill those that do not, and return how many were asked."""
        asked, patience = self.send(number), Deadline(grace)
        while asked and (self._others() or self._child.poll() is None) and patience.remaining():
            time.sleep(_STOP_POLL_SECONDS)
        patience = Deadline(_KILL_SECONDS)
        while asked and self.send(getattr(signal, "SIGKILL", number)) and patience.remaining():
            time.sleep(_STOP_POLL_SECONDS)
        return asked

    def _others(self) -> list[psutil.Process]:
        """List the running processes beside the command itself."""
        # Where orphans are not adopted, only having seen one earlier finds it again.
        found = set(descendants(os.getpid()))
        for orphan in filter(_exists, self._known - found):
            found |= {*descendants(orphan.pid), orphan}
        self._known = {p for p in found if p.pid != self._child.pid and _exists(p)}
        return [process for process in self._known if not _has_ended(process)]

    def _reap(self) -> None:
        """Collect adopted orphans. One that ended only just now may have a waiter of its own."""
        running = self._others()
        ended = self._known.difference(running)
        for process in ended & self._ended if sys.platform == "linux" else ():
            with suppress(ChildProcessError):
                os.waitpid(process.pid, os.WNOHANG)
        self._ended = ended


def _signals(*names: str) -> set[int]:
    return {getattr(signal, name) for name in names if hasattr(signal, name)}


_ENDING = _signals("SIGTERM", "SIGHUP")
_FROM_KEYS = _signals("SIGINT", "SIGQUIT")
_PASSED_ON = _signals("SIGUSR1", "SIGUSR2")


def parser(command: Command) -> Parser:
    built = Parser(f"ama {command.name}", command.summary, command.example)
    built.usage = (
        "%(prog)s --path PATH... --ttl D (--exclusive | --shared) --reason TEXT [options] "
        "-- COMMAND..."
    )
    built.add_model(HoldRequest, omit=["withdraw_if_beaten"])
    built.add_argument(
        "--receipt", metavar="FILE", help="Write the receipt here, not to standard error."
    )
    return built


def main(command: Command, arguments: Sequence[str]) -> int:
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    options, program = arguments[:cut], arguments[cut + 1 :]
    with ExitStack() as opened:
        line, stream = parser(command), sys.stderr
        try:
            fields = with_caller(line.fields(options), "needed")
            if (path := fields.pop("receipt", None)) is not None:
                try:
                    stream = opened.enter_context(open(path, "w", encoding="utf-8"))
                except OSError as error:
                    raise invalid("receipt", f"cannot write {path}: {error.strerror}") from None
            if not program:
                raise invalid("command", "is required, after --")
            heartbeat = opened.enter_context(_heartbeat_file(fields))
            receipt, status = _run(fields, line.names, program, heartbeat)
        except Verdict as refusal:
            receipt = record(command.name, refusal, names=line.names)
            status = refusal.outcome.exit_status
        # After a hang-up, or on a full disk, the status and the journal are all there is.
        with suppress(OSError), opened:
            show(receipt, options, stream)
    return status


def _environment(fields: Mapping[str, Any], home: str) -> dict[str, str]:
    withheld = {name.upper() for name in (*key_variables(home), "AMA_GRANT")}
    kept = {name: value for name, value in os.environ.items() if name.upper() not in withheld}
    # A git guard or an `ama` inside the command must act as the holder.
    return kept | {
        variable: fields[name] for name, variable in ENVIRONMENT.items() if name in fields
    }


@contextmanager
def _heartbeat_file(fields: Mapping[str, Any]) -> Iterator[str | None]:
    if "heartbeat_seconds" not in fields:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="ama-", ignore_cleanup_errors=True) as folder:
        yield private_file(folder, "heartbeat")


def _modified_at(path: str | None) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns if path else None
    return None


def _catch_signals() -> deque[int]:
    caught: deque[int] = deque()
    for number in _ENDING | _FROM_KEYS | _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: caught.append(number))
    return caught


def _run(
    fields: Mapping[str, Any], names: Names, program: Sequence[str], heartbeat: str | None
) -> tuple[Receipt, int]:
    home = state_home()
    environment = _environment(fields, home) | ({"AMA_HEARTBEAT": heartbeat} if heartbeat else {})
    if not shutil.which(program[0]):
        missing = invalid(
            "command", f"{program[0]} is not a program that can be run; check its name"
        )
        return record("run", missing), _CANNOT_START if os.path.exists(program[0]) else _NOT_FOUND
    caught, holding = _catch_signals(), Holding("run", fields, home, names)
    show_progress()
    if not holding.take(lambda: bool(caught)):
        receipt = holding.finish()
        return receipt, 128 + caught[0] if caught else receipt.outcome.exit_status
    if caught:
        interrupted = degraded("interrupted", "A signal came before the command was started.")
        return holding.finish(failure=interrupted), 128 + caught[0]
    environment["AMA_BEHIND"] = _tell_what_is_behind(holding)
    try:
        tree = ProcessTree(program, environment)
    except OSError as error:
        failure = invalid("command", f"{program[0]} did not start: {error.strerror}.")
        return holding.finish(failure=failure), _CANNOT_START
    try:
        holding.watch()
        status = _wait_for(tree, holding, caught, heartbeat)
    finally:
        stopped = tree.stop(_GRACE_SECONDS)
    # Only the program is named: its arguments may hold secrets.
    name = printable(os.path.basename(program[0]))
    if status is None:
        receipt = holding.finish(f"{name} was stopped.")
        return receipt, receipt.outcome.exit_status
    rest = ", and what it left running was stopped" if stopped else ""
    receipt = holding.finish(f"{name} ended with status {status}{rest}.")
    lost = receipt.outcome is Outcome.NOT_HELD
    return receipt, status or (receipt.outcome.exit_status if lost else 0)


def _tell_what_is_behind(holding: Holding) -> str:
    """Tell a person of work that this worktree lacks, and return the commits that have it."""
    taken = holding.taken
    if taken and (taken.behind or taken.not_observed) and sys.stderr.isatty():
        print(taken.summary, file=sys.stderr)
    return " ".join(dict.fromkeys(each.commit for each in holding.behind if each.commit))


def _wait_for(
    tree: ProcessTree, holding: Holding, caught: deque[int], heartbeat: str | None
) -> int | None:
    """Pass on signals and heartbeats. Return the status, or None if the reservation was lost."""
    touched = _modified_at(heartbeat)
    while (status := tree.status_after(_TICK_SECONDS)) is None and not holding.lost.is_set():
        if (now := _modified_at(heartbeat)) != touched:
            touched = now
            holding.show_life()
        while caught:
            number = caught.popleft()
            if number in _ENDING:
                tree.stop(_GRACE_AFTER_SIGNAL_SECONDS, number)
            elif not (number in _FROM_KEYS and _is_in_foreground()):
                tree.send(number)
    return status


def _is_in_foreground() -> bool:
    """Tell whether the terminal sends Ctrl-C to the command too. A second one would mean more."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


COMMAND = Command(
    "run",
    "Reserve paths, run a command while the reservation lasts, and release what was reserved.",
    "ama run --path 'src/**' --ttl 10m --exclusive --reason bd-42 -- make format",
    parser,
    main,
)
