"""`ama wait`: an operation like any other, with a line of progress on a terminal."""

import sys
import time
from collections.abc import Sequence

from agent_mail_adapter.cli import operation
from agent_mail_adapter.cli.command import Command
from agent_mail_adapter.engine.polling import PAUSE
from agent_mail_adapter.models.clock import spoken_span

parser = operation.parser
_FRAME_SECONDS = 0.1


def main(command: Command, arguments: Sequence[str]) -> int:
    if not sys.stderr.isatty():
        return operation.main(command, arguments)
    from rich.live import Live
    from rich.spinner import Spinner

    from agent_mail_adapter.cli.widgets import console, text

    began, terminal, spinner = time.monotonic(), console(sys.stderr), Spinner("dots")

    def pause(state: str, seconds: float) -> None:
        end = time.monotonic() + seconds
        with Live(spinner, console=terminal, transient=True, auto_refresh=False) as line:
            while (now := time.monotonic()) < end:
                spinner.update(text=text(f"Waited {spoken_span(now - began)}. {state}"))
                line.refresh()
                time.sleep(min(_FRAME_SECONDS, end - now))

    PAUSE.set(pause)
    return operation.main(command, arguments)
