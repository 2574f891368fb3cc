"""What a command prints: one line of JSON for programs, tables and progress for a person."""

import errno
import os
import select
import sys
import time
from collections.abc import Sequence
from typing import TextIO

from agent_mail_adapter.models.clock import spoken_span
from agent_mail_adapter.models.receipt import Receipt

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), *range(0x2028, 0x202F))}


def wants_json(arguments: Sequence[str], stream: TextIO) -> bool:
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return "--json" in options or not stream.isatty()


def show(receipt: Receipt, arguments: Sequence[str], stream: TextIO | None = None) -> int:
    """Print the receipt, and return its exit status."""
    stream = stream or sys.stdout
    if wants_json(arguments, stream):
        stream.flush()
        stream.buffer.write(json_line(receipt).encode())
        stream.buffer.flush()
    else:
        from agent_mail_adapter.console.render import rendered
        from agent_mail_adapter.console.widgets import console

        console(stream).print(rendered(receipt))
    return receipt.outcome.exit_status


def json_line(receipt: Receipt) -> str:
    """Return the receipt's line. It also escapes what terminals obey or line readers split at."""
    return receipt.to_json().translate(_ESCAPES) + "\n"


def show_progress() -> None:
    """From now on, let a call that waits show what for, if standard error is a terminal."""
    from agent_mail_adapter.engine.polling import PAUSE, Rest

    began = time.monotonic()

    def pause(state: str, seconds: float, rest: Rest) -> bool:
        from rich.live import Live
        from rich.spinner import Spinner

        from agent_mail_adapter.console.widgets import console, text

        spinner = Spinner("dots")

        def draw() -> None:
            spinner.update(text=text(f"Waited {spoken_span(time.monotonic() - began)}. {state}"))
            line.refresh()

        with Live(spinner, console=console(sys.stderr), transient=True, auto_refresh=False) as line:
            return rest.take(seconds, draw)

    if sys.stderr.isatty():
        PAUSE.set(pause)


def sleep_while_read(seconds: float) -> None:
    """Sleep, but raise at once if the output loses its reader. Off Linux, only a write shows it."""
    if sys.platform != "linux":  # Windows has no poll, and that of macOS fails on terminals.
        time.sleep(seconds)
        return
    output = select.poll()
    output.register(sys.stdout, select.POLLERR | select.POLLHUP)
    if output.poll(seconds * 1000):
        raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
