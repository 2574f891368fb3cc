"""Runs a hook's check, which has a receipt for its caller only if it does not pass.

A pass is journaled like any other receipt, but from plain values: loading the receipt's models
would take longer than the whole check.
"""

import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_mail_adapter.engine.call import Call
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import database

if TYPE_CHECKING:
    from agent_mail_adapter.models.receipt import Receipt


def run_quietly(
    call: Call, request: dict[str, Any], work: Callable[[Call], Verdict]
) -> "Receipt | None":
    """Do the work and journal its receipt. Return that, unless it is `ok` or `skipped`.

    `request` becomes `call.plain_request`. It has `project`, `timeout_seconds` and perhaps `agent`.
    """
    started, call.plain_request = time.time(), request
    call.agent, call.timeout = request.get("agent"), request["timeout_seconds"]
    call.deadline = Deadline(call.timeout)
    with call.cleanup:
        with suppress(sqlite3.Error, OSError, Verdict):  # Its first use reports that.
            database.wait_no_longer(call.database(), call.deadline)
        ending: BaseException
        try:
            ending = work(call)
        except (Exception, KeyboardInterrupt) as error:
            ending = error
        if isinstance(ending, Verdict) and _journal_pass(call, ending, started):
            return None
        from agent_mail_adapter.engine.run import conclude

        def end(_: Call) -> Verdict:
            raise ending

        receipt = conclude(call, end, started)
        return receipt if receipt.outcome.exit_status else None


def _journal_pass(call: Call, verdict: Verdict, started: float) -> bool:
    """Journal a verdict that passes and has only text. False leaves it to the receipt's models."""
    if verdict.outcome.exit_status or verdict.fields or call.unresolved:
        return False
    content = call.receipt_content(verdict, started)
    for name in ("started_at", "finished_at"):
        content[name] = content[name].isoformat().replace("+00:00", "Z")
    try:
        json.dumps(content, ensure_ascii=False).encode()  # A receipt is valid Unicode.
        call.journal_receipt(call.plain_request, content)
    except (UnicodeError, sqlite3.Error, OSError, Verdict):
        return False
    return True
