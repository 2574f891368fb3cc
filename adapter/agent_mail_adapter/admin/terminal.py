"""Asking the person at the controlling terminal. A pipe or a flag cannot answer."""

import os
import select
from collections.abc import Sequence

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.models.wording import printable


def ask(lines: Sequence[str], deadline: Deadline, *, without_terminal: Verdict) -> str:
    """The answer to the last line."""
    try:
        descriptor = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        raise without_terminal from None
    with open(descriptor, "r+b", buffering=0) as terminal:
        # A background job that read the terminal would be suspended.
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            raise without_terminal
        terminal.write("\n".join(printable(line).replace("\n", " ") for line in lines).encode())
        if not select.select([terminal], [], [], deadline.remaining())[0]:
            terminal.write(b"\n")
            raise refused("not_confirmed", "Nobody answered in time; --timeout gives longer.")
        return terminal.read(1024).decode(errors="replace").strip()


def confirm(lines: Sequence[str], deadline: Deadline, *, without_terminal: Verdict) -> None:
    answer = ask([*lines, "Type yes to confirm: "], deadline, without_terminal=without_terminal)
    if answer.lower() != "yes":
        raise refused("not_confirmed", "The answer was not yes, so nothing was changed.")
