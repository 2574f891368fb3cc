"""Reports of real journals, and journal entries for what takes hours to happen for real."""

import json
import os
import re
import time
from contextlib import closing
from pathlib import Path
from unittest import mock

from agent_mail_adapter.audit.report.operation import REPORT
from agent_mail_adapter.engine.run import execute
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.state import database, journal
from tests.support.team import ends

EVENING = time.time() - 12 * 3600


def report(project, **fields):
    output = Path(project).parent / "report.html"
    return execute(REPORT, {"project": project, "output": str(output), **fields}), output


def data_in(output):
    return json.loads(re.search(r'id="data">([^<]*)</script>', output.read_text("utf-8"))[1])


def drawn(project, **fields):
    receipt, output = report(project, **fields)
    ends(receipt)
    return data_in(output)


def lease(id, agent="BlueLake", ttl=600, path="src/**"):
    """Its server's clock is a year ahead, which must not move a bar."""
    expiry = moment(EVENING + 365 * 86400).isoformat()
    terms = {"exclusive": True, "reason": "bd-1", "expires_at": expiry, "ttl_seconds": ttl}
    return {"id": id, "agent": agent, "path": path, **terms}


def journaled(project, calls):
    """Each call is (seconds after EVENING, operation, receipt fields)."""
    with closing(database.connect(os.environ["AMA_HOME"])) as connection:
        now = [EVENING]
        clock = mock.patch.object(journal, "moment", lambda _: moment(now[0]))
        with clock, database.transaction(connection):
            for number, (after, operation, fields) in enumerate(calls):
                now[0] = EVENING + after
                receipt = {
                    "schema": "ama.receipt.v1",
                    "id": f"call-{number}",
                    "operation": operation,
                    "outcome": "ok",
                    "summary": f"Call {number}.",
                    "project": str(project),
                    "agent": "BlueLake",
                    **dict.fromkeys(("started_at", "finished_at"), moment(now[0]).isoformat()),
                    **fields,
                }
                mailbox = receipt.pop("mailbox", "first")
                parts = {"request": receipt.pop("request", None), "receipt": receipt}
                journal.append(connection, "receipt", mailbox=mailbox, **parts)
