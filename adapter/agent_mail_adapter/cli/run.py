"""`ama run`. Standard output is the command's, so the receipt goes to standard error or a file."""

import os
import shutil
import signal
import sys
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from agent_mail_adapter.cli.arguments import ENVIRONMENT, Parser, with_environment
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.cli.output import show
from agent_mail_adapter.cli.processes import ProcessTree
from agent_mail_adapter.engine.run import record
from agent_mail_adapter.models.outcome import Outcome, Verdict, degraded, invalid
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.reservations.holding import NOTICE_SECONDS, Holding, HoldRequest
from agent_mail_adapter.storage.home import state_home
from agent_mail_adapter.storage.operator_keys import key_variables

_GRACE_SECONDS = NOTICE_SECONDS / 2
_GRACE_AFTER_SIGNAL_SECONDS = 5.0
_TICK_SECONDS = 0.1
_CANNOT_START, _NOT_FOUND = 126, 127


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
        stream = sys.stderr
        try:
            fields = with_environment(parser(command).fields(options), HoldRequest)
            if (path := fields.pop("receipt", None)) is not None:
                try:
                    stream = opened.enter_context(open(path, "w", encoding="utf-8"))
                except OSError as error:
                    raise invalid("receipt", f"cannot write {path}: {error.strerror}") from None
            if not program:
                raise invalid("command", "is required, after --")
            receipt, status = _run(fields, program)
        except Verdict as refusal:
            receipt, status = record(command.name, refusal), refusal.outcome.exit_status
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


def _catch_signals() -> deque[int]:
    caught: deque[int] = deque()
    for number in _ENDING | _FROM_KEYS | _PASSED_ON:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, lambda number, _: caught.append(number))
    return caught


def _run(fields: Mapping[str, Any], program: Sequence[str]) -> tuple[Receipt, int]:
    home = state_home()
    environment = _environment(fields, home)
    if not shutil.which(program[0]):
        missing = invalid("command", f"{program[0]} is not a program that can be run")
        return record("run", missing), _CANNOT_START if os.path.exists(program[0]) else _NOT_FOUND
    caught, holding = _catch_signals(), Holding("run", fields, home)
    if not holding.take():
        receipt = holding.finish()
        return receipt, receipt.outcome.exit_status
    if caught:
        interrupted = degraded("interrupted", "A signal came before the command was started.")
        return holding.finish(failure=interrupted), 128 + caught[0]
    try:
        tree = ProcessTree(program, environment)
    except OSError as error:
        failure = invalid("command", f"{program[0]} did not start: {error.strerror}.")
        return holding.finish(failure=failure), _CANNOT_START
    try:
        holding.watch()
        status = _attend(tree, holding, caught)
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


def _attend(tree: ProcessTree, holding: Holding, caught: deque[int]) -> int | None:
    """The command's status, or None if it must be stopped for the lease."""
    while (status := tree.status_after(_TICK_SECONDS)) is None and not holding.lost.is_set():
        while caught:
            number = caught.popleft()
            if number in _ENDING:
                tree.stop(_GRACE_AFTER_SIGNAL_SECONDS, number)
            elif not (number in _FROM_KEYS and _is_in_foreground()):
                tree.send(number)
    return status


def _is_in_foreground() -> bool:
    """Then the terminal has sent Ctrl-C to the command too, and a second one would mean more."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
