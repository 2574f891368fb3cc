import os
import random
import re
import sqlite3
from contextlib import closing

import pytest

from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.audit.report.timeline import ADMIN_OPERATIONS, subjects
from agent_mail_adapter.mail.reading import names_thread
from agent_mail_adapter.models.clock import moment
from agent_mail_adapter.state import database
from agent_mail_adapter.state.writes import Writes
from tests.audit.report.support import EVENING, data_in, drawn, journaled, lease, report
from tests.support.team import ama, ends, hold, say
from tests.support.workers import Worker

TAKEN = (0, "reserve", {"reservations": [lease(1)], "made": [1]})
ENDED = [lease(1, ttl=0)]
STEP = {"schema": "ama.receipt.v1", "id": "s", "operation": "reserve", "outcome": "ok"}
STEP |= {"summary": "", "started_at": EVENING, "finished_at": EVENING}


@pytest.fixture
def project(tmp_path):
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


def test_a_claim_is_a_rival_and_has_no_bar(one_team):
    Worker(one_team.blue).write("src/a.py")
    ends(hold(one_team.green, "src/**"), "conflict")
    ends(one_team.blue.status())
    data = drawn(one_team.repo)
    [call] = (each for each in data["calls"] if each["kind"] == "conflict")
    assert call["receipt"]["conflicts"][0]["reservation"]["claim"]
    assert data["reservations"] == []


def test_a_real_journal(one_team):
    team = one_team
    blue, green = team.blue, team.green
    [auth] = ends(hold(blue, "src/auth/**")).made
    [docs] = ends(hold(green, "docs/**", reason="bd-2")).made
    [readme] = ends(hold(blue, "README.md")).made
    step = {"paths": ["src/auth/login.py"], "exclusive": True, "reason": "x", "ttl_seconds": 60}
    flow = {"writers": ["BlueLake", "GreenCastle"], "reserve": step}
    ends(green.call("coordinate", **flow), "conflict")
    first = ends(say(blue, "GreenCastle", ack_required=True, body="SECRET", key="k")).message.id
    ends(say(blue, "GreenCastle", ack_required=True, body="SECRET", key="k"), "ok", "already_sent")
    second = ends(say(blue, "GreenCastle", ack_required=True)).message.id
    ends(green.ack(thread="bd-1", message=first))
    ends(blue.release([auth]))
    team.plain("release_file_reservations", agent_name="GreenCastle", file_reservation_ids=[docs])
    ends(green.call("status"))

    data = drawn(team.repo)
    assert "SECRET" not in str(data)
    ended = {row["id"]: row["end"] for row in data["reservations"]}
    assert ended == {auth: "released", docs: "lost", readme: "open"}
    assert [c["operation"] for c in data["calls"] if c["kind"] == "conflict"] == ["reserve"]
    acks = {m["id"]: [(a["recipient"], a["exact"]) for a in m["acks"]] for m in data["messages"]}
    assert acks == {first: [("GreenCastle", True)], second: []}

    # The rival's release is filtered out, and its lease must still end as it did.
    conflicts = drawn(team.repo, outcome="conflict")
    assert [(row["id"], row["end"]) for row in conflicts["reservations"]] == [(auth, "released")]
    assert not conflicts["messages"]
    assert [row["id"] for row in drawn(team.repo, path="docs/guide.md")["reservations"]] == [docs]
    assert [row["id"] for row in drawn(team.repo, thread="bd-2")["reservations"]] == [docs]
    greens = drawn(team.repo, agent="greencastle")
    assert [message["id"] for message in greens["messages"]] == [first, second]
    assert [row["id"] for row in greens["reservations"]] == [auth, docs]
    assert {c["operation"] for c in greens["calls"] if c["agent"] == "BlueLake"} == {"send"}


def test_a_thread_keeps_the_leases_whose_reason_names_it(project):
    reasons = ["fix login (bd-41)", "[BD-41] login", "Fix bd-41.", "bd-410", "bd-41.2", "x-bd-41"]
    rows = [lease(id) | {"reason": reason} for id, reason in enumerate(reasons)]
    journaled(project, [(0, "reserve", {"reservations": [row]}) for row in rows])
    data = drawn(project, thread="bd-41")
    assert [row["reason"] for row in data["reservations"]] == reasons[:3] and len(
        data["calls"]
    ) == 3


def test_the_threads_listed_for_a_reason_are_all_that_it_names():
    chance = random.Random(1)
    for _ in range(150):
        reason = "".join(chance.choices("abB1.-_ (é", k=8))
        parts = {reason[start:end] for start in range(8) for end in range(9)}
        ids = {part.lower() for part in parts if re.fullmatch(r"[abB1][abB1._-]*", part)}
        named = {thread for thread in ids if names_thread(reason, thread)}
        assert set(subjects([], reasons=[reason])["threads"]) == named, reason


@pytest.mark.parametrize(
    ("later", "end", "seen", "ended"),
    [
        ([], "expired", 0, 600),
        ([(100, "renew", {"reservations": [lease(1, ttl=900)]})], "expired", 100, 1000),
        ([(100, "release", {"released": ENDED})], "released", 100, 100),
        ([(100, "force-release", {"released": ENDED})], "force_released", 100, 100),
        ([(100, "force-release", {"released": ENDED, "code": "already_released"})], "gone", 0, 100),
        ([(100, "status", {"lost": ENDED}), (200, "status", {"lost": ENDED})], "lost", 0, 100),
        ([(100, "run", {"lost": ENDED, "steps": [STEP], **TAKEN[2]})], "lost", 0, 100),
        ([(700, "status", {"lost": ENDED})], "expired", 0, 600),
        ([(100, "status", {"released": ENDED})], "released_by", 0, 100),
        ([(100, "reservations", {}), (200, "status", {"lost": ENDED})], "lost", 0, 100),
        ([(100, "reservations", {}), (101, "release", {"released": ENDED})], "released", 101, 101),
        ([(100, "reservations", {"outcome": "degraded"})], "expired", 0, 600),
        ([(100, "release", {"left": []})], "gone", 0, 100),
        ([(100, "release", {"left": [], "agent": "RedStone"})], "expired", 0, 600),
        ([(100, "release", {"released": ENDED, "mailbox": "second"})], "expired", 0, 600),
    ],
)
def test_a_lease_ends_only_as_far_as_known(project, later, end, seen, ended):
    journaled(project, [TAKEN, *later])
    row = drawn(project)["reservations"][0]
    assert row["end"] == end
    times = [row[name] - EVENING for name in ("start", "seen", "ended")]
    assert times == pytest.approx([0, seen, ended], abs=0.01)


def test_a_lease_held_through_the_period_is_shown(project):
    journaled(project, [TAKEN, (500, "release", {"released": ENDED})])
    during = drawn(project, since=moment(EVENING + 100), until=moment(EVENING + 400))
    assert not during["calls"] and [row["end"] for row in during["reservations"]] == ["released"]
    assert not drawn(project, since="1h")["reservations"]


def test_an_id_that_a_restore_gave_out_again_names_another_message(project):
    def sent(at, subject):
        mail = {"id": 7, "thread": "bd-1", "sender": "BlueLake", "to": ["RedStone"]}
        terms = {"importance": "normal", "ack_required": True, "created_at": EVENING + at}
        return {"message": mail | terms | {"subject": subject}}

    ack = {"acknowledged": [{"message": 7, "recipient": "RedStone"}]}
    made = {"reservations": [lease(1)], "made": [1]}
    calls = [(0, "send", sent(0, "Hi")), (1, "ack", ack), (2, "send", sent(2, "Hi"))]
    calls += [(3, "send", sent(3, "Kept")), (4, "reserve", made)]
    calls += [(5, "release", {"released": [lease(1, ttl=0)]}), (6, "reserve", made)]
    restored = {"mailbox": "second"}
    calls += [(7, "thread", restored | sent(3, "Kept")), (8, "ack", restored | ack)]
    journaled(project, calls)
    data = drawn(project)
    acks = [(message["subject"], message["entries"]) for message in data["messages"]]
    assert acks == [("Hi", [1, 2]), ("Hi", [3]), ("Kept", [4, 9])]
    assert [each["end"] for each in data["reservations"]] == ["released", "expired"]


def test_a_persons_post_and_an_acknowledgement_made_elsewhere(one_team):
    team = one_team
    letter = {"thread": "bd-1", "subject": "Stop", "body": "Now.", "ack_required": True}
    sent = ends(team.client().post(by="operator", to=[team.blue.agent], **letter)).message
    team.plain("acknowledge_message", agent_name="BlueLake", message_id=sent.id)
    ends(team.blue.inbox())
    [message] = drawn(team.repo)["messages"]
    assert message["sent_here"]
    assert [(ack["recipient"], ack["exact"]) for ack in message["acks"]] == [("BlueLake", False)]


def test_every_admin_operation_is_drawn_as_one():
    """The report may not import their table."""
    assert {name.split()[0] for name in OPERATIONS} == ADMIN_OPERATIONS


def test_admin_degraded_and_killed_calls_stand_out(project):
    failed = {"outcome": "degraded"}
    journaled(project, [(0, "grant backup", {}), (1, "reset", {}), (2, "send", failed)])
    with closing(database.connect(os.environ["AMA_HOME"])) as connection:
        for call in ("call-2", "killed"):
            Writes(connection, "first").begin("send", "BlueLake", {}, call=call)
    assert [(call["kind"], call["outcome"]) for call in drawn(project)["calls"]] == [
        ("admin", "ok"),
        ("admin", "ok"),
        ("degraded", "degraded"),
        ("degraded", "no receipt"),
    ]


def test_what_is_left_out_is_said(project, tmp_path):
    journaled(project, [(n, "check", {}) for n in range(4)])
    receipt, output = report(project, limit=3)
    ends(receipt, "ok", "more_entries")
    assert [call["seq"] for call in data_in(output)["calls"]] == [2, 3, 4]
    assert data_in(output)["about"]["older"] == 1
    journaled(project, [(9, "check", {"made": "nonsense"})])
    with closing(sqlite3.connect(tmp_path / "state" / database.FILE)) as connection, connection:
        connection.execute("UPDATE entries SET entry = '{' WHERE seq = 2")
    ends(report(project)[0], "degraded", "journal_damaged")
    assert data_in(output)["about"]["unreadable"] == 2


def test_text_cannot_leave_the_data(project):
    text = "</script><!--<script>$data ${style} \u2028é"
    journaled(project, [(0, "check", {"summary": text})])
    receipt, output = report(project)
    assert data_in(output)["calls"][0]["summary"] == text
    assert output.read_text("utf-8").count("<script") == 2
    assert str(output) in ends(receipt).summary


def test_the_command_replaces_only_a_report(project, tmp_path):
    def run(output):
        return ama("audit", "report", "--project", project, "--output", output, cwd=tmp_path)

    ends(run("night.html"), "refused", "no_journal")
    journaled(project, [(0, "check", {})])
    ends(run("night.html"))
    assert (tmp_path / "night.html").stat().st_mode & 0o077 == 0
    ends(report(project, output=str(tmp_path / "night.html"))[0])
    notes = tmp_path / "notes.html"
    notes.write_text("Mine")
    ends(report(project, output=str(notes))[0], "refused", "output_exists")
    assert notes.read_text() == "Mine"
    for output in ("-", str(tmp_path), str(tmp_path / "absent/x.html"), None):
        ends(report(project, output=output)[0], "invalid")
