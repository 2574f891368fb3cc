"""`ama status --watch`: a live board of who holds what and who owes an acknowledgement."""

import json
import select
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from rich.console import Group
from rich.live import Live

from agent_mail_adapter.cli.output import show, wants_json
from agent_mail_adapter.cli.render import headline, reservation_table
from agent_mail_adapter.cli.widgets import console, table, text
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.models.receipt import Receipt

_REFRESH_SECONDS = 2.0
# The board may take at most a fifth of the server's time, however slow a look is.
_REST_PER_LOOK = 4
_PASSING = ("ttl_seconds", "last_active_at", "idle_sweep_at")
_HOPELESS = (Outcome.INVALID, Outcome.REFUSED)


def board(receipt: Receipt) -> Group:
    """A failed look shows no tables: old rows must not pass for the present."""
    seen = text(f"{receipt.project} at {text(receipt.finished_at).plain}; Ctrl-C ends", "dim")
    if receipt.outcome is not Outcome.OK:
        return Group(seen, headline(receipt))
    owing = sorted(
        {(p.recipient, p.thread or "", p.message) for p in receipt.owed + receipt.pending}
    )
    tables = (
        reservation_table("Held", receipt.reservations),
        table(
            "Waiting",
            ("agent", "paths", "waits for", "since", "until", "reason"),
            ((w.agent, w.paths, w.waits_for, w.since, w.until, w.reason) for w in receipt.waiting),
        ),
        table("Acknowledgements owed", ("by", "thread", "message"), owing),
        reservation_table("Lost without a release", receipt.lost[-5:]),
        table(
            "Unresolved writes",
            ("id", "operation", "agent", "started"),
            ((w.id, w.operation, w.agent, w.started_at) for w in receipt.unresolved),
        ),
        table(
            "Urgent mail",
            ("id", "from", "thread", "subject"),
            ((m.id, m.sender, m.thread, m.subject) for m in receipt.messages[-5:]),
        ),
    )
    filled = (part for each in tables if each.row_count for part in ("", each))
    return Group(seen, headline(receipt), *filled)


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
                    live.update(board(receipt), refresh=True)
                elif (state := _state(receipt)) != shown:
                    shown = state
                    show(receipt, arguments)
                took = (receipt.finished_at - receipt.started_at).total_seconds()
                _sleep_while_read(max(_REFRESH_SECONDS, took * _REST_PER_LOOK))
                receipt = look()
    finally:
        live.stop()
    return receipt.outcome.exit_status if as_json else show(receipt, arguments)
