"""Asking the person at the controlling terminal. A pipe, a flag or an agent cannot answer."""

import os
import re
import select
import textwrap
from collections.abc import Sequence
from io import FileIO
from pathlib import Path

from agent_mail_adapter.admin.plan import all_local_contexts
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import Deadline, with_local_times
from agent_mail_adapter.models.outcome import Verdict, refused
from agent_mail_adapter.models.wording import printable
from agent_mail_adapter.project import sessions
from agent_mail_adapter.state import process_table

_ANSWER_SECONDS = 600.0


def shortened(sentence: str) -> str:
    """Write the home folder as `~` in the paths of a sentence."""
    return re.sub(rf"(?<!\S){re.escape(str(Path.home()))}(?=[/\\])", "~", sentence)


def wrapped(line: str, width: int) -> str:
    """Break a line for a screen, but never inside a path or a quoted command."""
    line = with_local_times(printable(line))
    bullet = re.match(r" +\S+ |", line)
    assert bullet
    return textwrap.fill(
        re.sub(r"`[^`]*`| $", lambda whole: whole[0].replace(" ", "\0"), line),
        width,
        subsequent_indent=" " * bullet.end(),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")


def sign_of_agent(call: Call) -> str | None:
    """Say what shows that this call comes from an agent's shell, if anything does."""
    for client in CLIENTS.values():
        for variable in (client.shell_variable, client.variable_without_hooks):
            if os.environ.get(variable):
                return f"{variable} is set, so this counts as an agent's shell in {client.title}."
    # An agent may unset the variable. The hooks have noted its client's process.
    for above in process_table.lineage():
        for local in (
            all_local_contexts(call) if any(name in above.command for name in CLIENTS) else ()
        ):
            if session := sessions.latest_in(local, above.identity):
                title = CLIENTS[session.client].title
                return f"This runs under {title}, so it counts as an agent's shell."
    return None


def opened(call: Call, without_terminal: Verdict) -> FileIO:
    """Open the person's terminal. One that a coding client gives to its agent is not that."""
    if sign := sign_of_agent(call):
        outcome, code = without_terminal.outcome, without_terminal.code
        summary = f"{without_terminal.summary} {sign}"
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


def ask(lines: Sequence[str], call: Call, *, without_terminal: Verdict) -> str:
    """Show the lines, and return the answer to the last. The wait is not the call's time."""
    is_limited = call.request and "timeout_seconds" in call.request.model_fields_set
    patience = call.deadline if is_limited else Deadline(_ANSWER_SECONDS)
    with opened(call, without_terminal) as terminal:
        import termios  # Windows has neither this nor the terminal.

        width = os.get_terminal_size(terminal.fileno()).columns or 80
        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed ahead is no answer.
        try:
            terminal.write("\n".join(wrapped(shortened(line), width) for line in lines).encode())
            is_answered = select.select([terminal], [], [], patience.remaining())[0]
        except KeyboardInterrupt:
            terminal.write(b"\n")
            raise refused("not_confirmed", "You stopped at the question.") from None
        if not is_answered:
            terminal.write(b"\n")
            raise refused("not_confirmed", "Nobody answered in time; --timeout gives longer.")
        call.deadline.restart(call.deadline.seconds)
        answer = terminal.read(1024)
        if not answer.endswith(b"\n"):  # Ctrl-D
            terminal.write(b"\n")
        return answer.decode(errors="replace").strip()


def confirm(
    lines: Sequence[str], call: Call, *, without_terminal: Verdict, destroys: bool = False
) -> None:
    """Go on only if the person agrees. What destroys data takes the whole word."""
    answers = ("yes",) if destroys else ("y", "yes")
    question = f"{'This destroys data. ' if destroys else ''}Type {answers[0]} to confirm: "
    if ask([*lines, question], call, without_terminal=without_terminal).lower() not in answers:
        raise refused("not_confirmed", f"The answer was not {answers[0]}, so nothing was changed.")


def accepts(offer: Sequence[str], call: Call) -> bool:
    """Make an offer to a person who has confirmed a plan, and tell whether they take it."""
    nobody = refused("not_confirmed", "There is no terminal.")
    return ask(["", *offer], call, without_terminal=nobody).lower() in ("y", "yes")


def choose(
    question: str, choices: Sequence[str], hint: str, call: Call, unanswered: Verdict
) -> int | str:
    """Show numbered choices, and return the index of the one picked, or else what was typed."""
    numbers = [str(index + 1) for index in range(len(choices))]
    rows = (f"  {number}. {each}" for number, each in zip(numbers, choices, strict=True))
    answer = ask([question, *rows, hint], call, without_terminal=unanswered)
    return numbers.index(answer) if answer in numbers else answer.lower()
