"""`ama status --watch`: a live board of who holds what and who owes an acknowledgement."""

import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rich.console import Group
from rich.live import Live

from agent_mail_adapter.cli.output import show, wants_json
from agent_mail_adapter.cli.render import headline, reservation_table
from agent_mail_adapter.cli.widgets import console, table, text
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.outcome import Outcome
from agent_mail_adapter.models.receipt import Receipt
from agent_mail_adapter.table import OPERATIONS

_REFRESH_SECONDS = 2.0
# The board may take at most a fifth of the server's time, however slow a look is.
_REST_PER_LOOK = 4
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


def watch(fields: Mapping[str, Any], arguments: Sequence[str]) -> int:
    """Look until Ctrl-C. A program gets one line of JSON for each look."""
    status = OPERATIONS["status"]
    receipt = execute(status, fields)
    if receipt.outcome in _HOPELESS:
        return show(receipt, arguments)
    live = Live(console=console(sys.stdout), screen=True, auto_refresh=False)
    as_json = wants_json(arguments, sys.stdout)
    try:
        with suppress(KeyboardInterrupt):
            if not as_json:
                live.start()
            while True:
                if as_json:
                    show(receipt, arguments)
                else:
                    live.update(board(receipt), refresh=True)
                took = (receipt.finished_at - receipt.started_at).total_seconds()
                time.sleep(max(_REFRESH_SECONDS, took * _REST_PER_LOOK))
                receipt = execute(status, fields)
    finally:
        live.stop()
    return receipt.outcome.exit_status if as_json else show(receipt, arguments)
