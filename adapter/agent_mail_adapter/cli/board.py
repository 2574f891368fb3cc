"""`ama status --watch`: the board, kept up to date."""

import json
import select
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.segment import SegmentLines

from agent_mail_adapter.console.output import show, wants_json
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console, text
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.models.receipt import Receipt

_REFRESH_SECONDS = 2.0
# The board may take at most a fifth of the server's time, however slow a look is.
_REST_PER_LOOK = 4
_PASSING = ("ttl_seconds", "last_active_at", "idle_sweep_at")
_HOPELESS = (Outcome.INVALID, Outcome.REFUSED)


def board(receipt: Receipt) -> Group:
    """Draw one look. Nothing of an earlier one stays, as it would pass for the present."""
    seen = text(f"{receipt.project} at {text(receipt.finished_at).plain}; Ctrl-C ends", "dim")
    return Group(seen, rendered(receipt))


def _fitted(screen: Console, content: Group) -> Group:
    """Cut what the screen has no room for, and say so."""
    lines = screen.render_lines(content, pad=False)
    if len(lines) <= screen.height:
        return content
    rest = text(f"{len(lines) - screen.height + 1} more lines; `ama status` prints all.", "dim")
    return Group(SegmentLines(lines[: screen.height - 1], new_lines=True), rest)


def _state(receipt: Receipt) -> object:
    """The receipt without what changes by the mere passing of time."""

    def lasting(record: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in record.items() if name not in _PASSING}

    state = json.loads(receipt.to_json(), object_hook=lasting)
    # A failure's summary may count seconds, and a loss is told in only one.
    return state | {"id": None, "summary": None, "started_at": None, "finished_at": None}


def _sleep_while_read(seconds: float) -> None:
    """A reader that has gone, as `head` does, would otherwise be noticed at the next change."""
    if sys.platform == "win32":
        time.sleep(seconds)
        return
    output = select.poll()
    output.register(sys.stdout, 0)
    if output.poll(seconds * 1000):
        raise BrokenPipeError


def watch(look: Callable[[], Receipt], arguments: Sequence[str]) -> int:
    """Look until Ctrl-C. A program gets one line of JSON at each change."""
    receipt = look()
    if receipt.outcome in _HOPELESS:
        return show(receipt, arguments)
    live = Live(console=console(sys.stdout), screen=True, auto_refresh=False)
    as_json = wants_json(arguments, sys.stdout)
    shown = None
    try:
        with suppress(KeyboardInterrupt):
            if not as_json:
                live.start()
            while True:
                if not as_json:
                    live.update(_fitted(live.console, board(receipt)), refresh=True)
                elif (state := _state(receipt)) != shown:
                    shown = state
                    show(receipt, arguments)
                took = (receipt.finished_at - receipt.started_at).total_seconds()
                _sleep_while_read(max(_REFRESH_SECONDS, took * _REST_PER_LOOK))
                receipt = look()
    finally:
        live.stop()
    return receipt.outcome.exit_status if as_json else show(receipt, arguments)
