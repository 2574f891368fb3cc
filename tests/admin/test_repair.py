import sqlite3
import sys
from contextlib import closing

import pytest

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import bindings
from tests.admin.support import files
from tests.support.team import ends

pytestmark = pytest.mark.slow

EXPIRE = "UPDATE file_reservations SET expires_ts = '2020-01-01 00:00:00'"
UNRELEASED = "SELECT id FROM file_reservations WHERE released_ts IS NULL"
FAULTY_DOCTOR = """\
#!{python}
import os, sqlite3, sys
words = " ".join(sys.argv[1:])
if words == "--help":
    print("Usage: am <COMMAND>\\n\\nCommands:\\n  {offers}  Look after things")
elif words == "doctor --help":
    print("Usage: am doctor <COMMAND>\\n\\nCommands:\\n  repair  Mend")
elif words == "doctor repair --help":
    print("Usage: am doctor repair\\n\\nOptions:\\n      --yes  Do not ask")
elif words == "doctor repair --yes":
    assert not os.environ.get("TEST_OPERATOR_KEY")
    with sqlite3.connect(os.environ["DATABASE_URL"].partition(":///")[2]) as database:
        database.execute({statement!r})
"""


def sql(stopped, statement):
    with closing(sqlite3.connect(stopped.database)) as database, database:
        return database.execute(statement).fetchall()


def bound_to_am(stopped, statement="", offers="doctor"):
    am = stopped.home.parent / "am"
    am.write_text(FAULTY_DOCTOR.format(python=sys.executable, statement=statement, offers=offers))
    am.chmod(0o755)
    with bindings.editing(str(stopped.home), Deadline(5)) as bound:
        bound[0] = bound[0]._replace(mode="cli", url=None, am=str(am))


def test_the_real_doctor_previews_without_a_grant_and_repairs_with_one(stopped):
    sql(stopped, EXPIRE)
    before = files(stopped.root)
    preview = ends(stopped.admin.preview("repair", server_cli=stopped.python), code="preview")
    assert "The doctor said: Would release 1 expired reservation(s)" in preview.observed
    assert files(stopped.root) == before
    receipt = ends(stopped.admin.do("repair", server_cli=stopped.python))
    assert sql(stopped, UNRELEASED) == []
    assert "doctor: Locks" in [check.name for check in receipt.checks]


def test_repair_is_refused_where_there_is_no_doctor(stopped, shared_servers):
    for options in ({}, {"server_cli": shared_servers("fork").python}):
        ends(stopped.admin.preview("repair", **options), "refused", "no_doctor")
    bound_to_am(stopped, offers="mail")
    ends(stopped.admin.preview("repair"), "refused", "no_doctor")


@pytest.mark.parametrize(
    ("statement", "failed"),
    [
        ("UPDATE file_reservations SET released_ts = expires_ts", []),
        ("SELECT 1", ["faults"]),
        ("DELETE FROM file_reservations", ["data"]),
        ("crash", ["exit status", "faults"]),
    ],
)
def test_the_doctors_work_is_checked_whatever_it_exits_with(stopped, statement, failed):
    sql(stopped, EXPIRE)
    bound_to_am(stopped, statement)
    receipt = ends(stopped.admin.do("repair"), "degraded" if failed else "ok")
    assert sql(stopped, "SELECT id FROM file_reservations")  # A loss is undone.
    assert [check.name for check in receipt.checks if check.result == "failed"] == failed
