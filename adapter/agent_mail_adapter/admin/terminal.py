"""Asking the person at the controlling terminal. A pipe, a flag or an agent cannot answer."""

import os
import select
from collections.abc import Sequence
from io import FileIO

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.models.wording import printable


def opened(without_terminal: Verdict) -> FileIO:
    """Open the person's terminal. One that a coding client gives to its agent is not that."""
    for client in CLIENTS.values():
        for variable in (client.shell_variable, client.variable_without_hooks):
            if os.environ.get(variable):
                why = f"{variable} is set, so this counts as an agent's shell in {client.title}."
                summary = f"{without_terminal.summary} {why}"
                outcome, code = without_terminal.outcome, without_terminal.code
                raise Verdict(outcome, code, summary, **without_terminal.fields)
    try:
        terminal = FileIO(os.open("/dev/tty", os.O_RDWR), "r+")
    except OSError:
        raise without_terminal from None
    # A background job that read the terminal would be suspended.
    if os.tcgetpgrp(terminal.fileno()) != os.getpgrp():
        terminal.close()
        raise without_terminal
    return terminal


def ask(lines: Sequence[str], deadline: Deadline, *, without_terminal: Verdict) -> str:
    """Show the lines, and return the answer to the last."""
    with opened(without_terminal) as terminal:
        import termios  # Windows has neither this nor the terminal.

        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed ahead is no answer.
        terminal.write("\n".join(printable(line).replace("\n", " ") for line in lines).encode())
        if not select.select([terminal], [], [], deadline.remaining())[0]:
            terminal.write(b"\n")
            raise refused("not_confirmed", "Nobody answered in time; --timeout gives longer.")
        return terminal.read(1024).decode(errors="replace").strip()


def confirm(
    lines: Sequence[str], deadline: Deadline, *, without_terminal: Verdict, destroys: bool = False
) -> None:
    """Go on only if the person agrees. What destroys data takes the whole word."""
    answers = ("yes",) if destroys else ("y", "yes")
    question = f"{'This destroys data. ' if destroys else ''}Type {answers[0]} to confirm: "
    if ask([*lines, question], deadline, without_terminal=without_terminal).lower() not in answers:
        raise refused("not_confirmed", f"The answer was not {answers[0]}, so nothing was changed.")
