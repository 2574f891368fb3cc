"""`ama status --watch`: the board, kept up to date."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.segment import SegmentLines

from agent_mail_adapter.console.output import show, sleep_while_read, wants_json
from agent_mail_adapter.console.render import rendered
from agent_mail_adapter.console.widgets import console, text
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.models.receipt import Receipt

_REFRESH_SECONDS = 2.0
_REST_PER_LOOK = 4
"""The board may take at most a fifth of the server's time, however slow a look is."""
_CHANGE_WITH_TIME = ("ttl_seconds", "last_active_at", "idle_sweep_at")

Look = Callable[[Callable[[Receipt], bool]], Receipt]
"""Runs `status`, and journals the receipt only if that passes the given test."""


def board(receipt: Receipt) -> Group:
    """Draw one look. Nothing of an earlier one stays, as it would pass for the present."""
    seen = f"{receipt.finished_at.astimezone():%H:%M:%S} (Ctrl-C ends) {receipt.project}"
    return Group(text(seen, "dim"), rendered(receipt))


def _fitted(screen: Console, content: Group) -> Group:
    """Cut what the screen has no room for, and say so."""
    lines = screen.render_lines(content, pad=False)
    if len(lines) <= screen.height:
        return content
    rest = text(f"{len(lines) - screen.height + 1} more lines; `ama status` prints all.", "dim")
    return Group(SegmentLines(lines[: screen.height - 1], new_lines=True), rest)


def _content(receipt: Receipt) -> object:
    """Give the receipt without what changes by the passing of time, or by mere activity."""

    def lasting(record: dict[str, Any]) -> dict[str, Any]:
        # Each event of an agent puts off the end of its claims.
        passing = (*_CHANGE_WITH_TIME, "expires_at") if record.get("claim") else _CHANGE_WITH_TIME
        return {name: value for name, value in record.items() if name not in passing}

    content = json.loads(receipt.to_json(), object_hook=lasting)
    # A failure's summary may count seconds, and a loss is told in only one.
    return content | dict.fromkeys(("id", "summary", "started_at", "finished_at"))


def _evidence(receipt: Receipt) -> object:
    """Give what the journal may learn from no other call: an outage, a loss, a settled write."""
    return receipt.outcome, receipt.code, [each.id for each in receipt.lost], receipt.observed


def watch(look: Look, arguments: Sequence[str]) -> int:
    """Look until Ctrl-C. A program gets one line of JSON at each change.

    The journal gets each of those lines. Of a live board, which changes at nearly every look while
    agents work, it gets only the first look and those with new evidence.
    """
    as_json = wants_json(arguments, sys.stdout)
    gist = _content if as_json else _evidence
    known: object = None

    def is_news(receipt: Receipt) -> bool:
        return gist(receipt) != known

    receipt = look(is_news)
    if receipt.outcome in (Outcome.INVALID, Outcome.REFUSED):
        return show(receipt, arguments)
    live = Live(console=console(sys.stdout), screen=True, auto_refresh=False)
    with suppress(KeyboardInterrupt), nullcontext() if as_json else live:
        while True:
            if not as_json:
                live.update(_fitted(live.console, board(receipt)), refresh=True)
            elif is_news(receipt):
                show(receipt, arguments)
            known = gist(receipt)
            took = (receipt.finished_at - receipt.started_at).total_seconds()
            sleep_while_read(max(_REFRESH_SECONDS, took * _REST_PER_LOOK))
            receipt = look(is_news)
    return receipt.outcome.exit_status if as_json else show(receipt, arguments)
