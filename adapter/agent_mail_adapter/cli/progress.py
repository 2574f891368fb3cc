"""A line of progress for a call that waits."""

import sys
import time

from agent_mail_adapter.engine.polling import PAUSE, Rest
from agent_mail_adapter.models.clock import spoken_span


def show_on_a_terminal() -> None:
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
