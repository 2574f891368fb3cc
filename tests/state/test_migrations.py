"""Each kind of value of format 1 reaches the right columns. `tests/upgrade` runs the releases."""

import json
import sqlite3
from contextlib import closing

import pytest

from agent_mail_adapter.state import database, tokens

STAY = ["s1", "Blue", ["/w", "/g", "/c", [1]], None, "main", 1.0, 2.0, {"a": [None, []]}, [], {}]
OLD = {
    "waiters": (
        ("waiting", "w1", ["Blue", ["a"], True, 60, "r", "w1", 2, 1.0, 9.0, [[4, "Red"]], [], []]),
        {"agent": "Blue", "id": "w1", "order": 2, "until": 9.0, "holders": '[[4, "Red"]]'},
    ),
    "tenures": (("stay", "s1", STAY), {"top": "/w", "branch": "main", "last_held": 2.0}),
    "sent_copies": (("copies", "7", [["/b", 12]]), {"write": 7, "project": "/b", "message": 12}),
    "sent_messages": (("7", "12", "1.500"), {"write": 7, "message": 12, "stamp": "1.500"}),
    "threads_abroad": (("thread_abroad", "t", ["/b"]), {"thread": "t", "project": "/b"}),
    "contact_answers": (("answer", "a b", [False, 3.0]), {"accepted": 0, "at": 3.0}),
    "absences": (("gone", "Blue", ["ended", "1.0", 4.0]), {"why": "ended", "session_seen": 4.0}),
    "emails": (("email", "7", {"sent": {}}), {"write": 7, "result": '{"sent": {}}'}),
    "unlabelled_stand_ins": (("unlabelled_stand_in", "B@/b", ["p", "m", "t"]), {"task": "t"}),
    "folder_globs": (("folder_globs", "abc", True), {"digest": "abc"}),
    "ledger_facts": (("ledger_first_seen", "", "1:2"), {"first_seen": "1:2", "zone_shift": None}),
    "kept_active": (("kept", "Blue", [1.0, 2.0]), {"active": 1.0, "kept": 2.0}),
    "replaced_names": (("replaced_name", "al", "Blue"), {"asked": "al", "given": "Blue"}),
    "broadcasts": (("sent to all", "d", ["Red"]), {"digest": "d", "to": '["Red"]'}),
    "told": (("reminded", "Blue", ["message 3"]), {"subject": "Blue message 3"}),
    # As 0.1.0 stored it, with fewer fields.
    "tracked": (
        ("holdings:blue", "4", [[4, "a", "Blue", True, "r", 9.0, None], False, 5.0]),
        {"id": 4, "expires": 9.0, "respelled": "", "unswept_until": 5.0, "loss": None},
    ),
}


def migrated(home, *rows):
    with closing(sqlite3.connect(home / database.FILE)) as old, old:
        old.executescript("CREATE TABLE memory (mailbox, kind, name, value); PRAGMA user_version=1")
        stored = [(*row[:3], json.dumps(row[3])) for row in rows]
        old.executemany("INSERT INTO memory VALUES (?, ?, ?, ?)", stored)
    connection = database.connect(str(home))
    connection.row_factory = sqlite3.Row
    return closing(connection)


@pytest.mark.parametrize("table", OLD)
def test_a_value_reaches_its_columns_unless_its_mailbox_was_retired(tmp_path, table):
    value, expected = OLD[table]
    with migrated(tmp_path, ("m", *value), ("m until 0a", *value)) as connection:
        [row] = connection.execute(f"SELECT * FROM {table}")
    assert {name: row[name] for name in ("scope", *expected)} == {"scope": "m", **expected}


def test_the_token_of_a_retired_mailbox_is_kept_nowhere(tmp_path):
    with migrated(tmp_path, ("m until 0a", "registration_token", "Blue", "a-secret")):
        for name in (database.FILE, tokens.FILE):
            assert b"a-secret" not in (tmp_path / name).read_bytes()
