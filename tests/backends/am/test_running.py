"""How `am` is run, and what its failures are taken to mean."""

import os
from contextlib import suppress

import psutil
import pytest

from tests.support.team import ends, hold, say


def test_every_run_is_pinned_and_text_stays_text(team, monkeypatch):
    for name in ("STORAGE_ROOT", "DATABASE_URL", "HTTP_PORT", "AGENT_MAIL_URL", "AMA_GRANT"):
        monkeypatch.setenv(name, "elsewhere")
    text = "--help $(touch x); `y` 'é\""
    ends(hold(team.blue, "--shared", "two  words.py", reason=text))
    ends(say(team.blue, "BlueLake", subject=text, body=text))
    assert [lease.reason for lease in ends(team.blue.reservations()).reservations] == [text] * 2
    assert [path for _, path in team.live()] == ["--shared", "two  words.py"]
    [message] = ends(team.blue.thread("bd-1")).messages
    assert message.subject == message.body == team.messages()[0]["body_md"] == text

    for run in team.am.calls():
        assert run["arguments"] and "serve-http" not in run["arguments"]
        assert run["env"]["STORAGE_ROOT"] == str(team.am.root)
        assert run["env"]["DATABASE_URL"].endswith(f":///{team.am.root}/storage.sqlite3")
        assert run["env"]["HTTP_PORT"].isdigit() and "elsewhere" not in run["env"].values()
        assert not os.path.exists(run["cwd"])


def test_a_body_that_am_cannot_carry_is_refused_before_anything_is_sent(team):
    for code, body in {
        "argument_too_long": "é" * 500_000 if os.uname().sysname == "Linux" else "x" * (1 << 20),
        "image_would_be_read": "![x](secret.png)",
    }.items():
        assert not ends(say(team.blue, "BlueLake", body=body), "refused", code).unresolved
    assert (team.am.runs("mail send"), team.messages()) == ([], [])


@pytest.mark.parametrize("without", [[], ["mail send --body-file"]], ids=["file", "stdin"])
def test_neither_body_nor_token_reaches_a_command_line(am_team, without):
    team = am_team("capabilities", without=without)
    body = "private\r\n" + "é" * 100_000
    ends(say(team.blue, "BlueLake", body=body))
    assert team.messages()[0]["body_md"] == body
    assert team.am.runs("mail send")[0]["env"]["AGENT_MAIL_SENDER_TOKEN"] == "secret-of-BlueLake"
    lines = str([run["arguments"] for run in team.am.calls()])
    assert "private\\r" not in lines and "secret-of" not in lines

    team.am.fail("mail send", err="error: bad token $TOKEN")
    assert "bad token [token]" in ends(say(team.blue, "BlueLake"), "refused").summary


def test_a_timeout_ends_the_whole_process_group_and_the_send_is_not_repeated(team):
    ends(say(team.blue, "BlueLake", thread="warm-up"))
    team.am.fail("mail send", done=True, hang=True)
    ends(say(team.client("BlueLake", timeout=3), "BlueLake"), "degraded", "timeout")
    for pid in map(int, (team.am.folder / "hanging").read_text().split()):
        with suppress(psutil.NoSuchProcess):
            assert psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    team.am.fail()
    ends(say(team.blue, "BlueLake"), code="already_sent")
    assert len(team.messages()) == 1


def test_a_send_that_was_queued_or_only_claimed_is_not_a_send(team):
    older = team.plain_send(team.blue, "BlueLake", thread_id="older")
    team.server.execute("UPDATE messages SET created_ts = '2020-01-01 00:00' WHERE id = ?", older)
    faults = [
        ("queued", {"out": '{"status": "queued", "id": 1}', "status": 0}),
        ("queued", {"err": "error: mailbox activity lock is busy; message queued"}),
        ("not_shown", {"out": f'{{"id": {older}}}', "status": 0}),
        ("am_crashed", {"err": "thread 'main' panicked", "status": 101}),
    ]
    for number, (code, fault) in enumerate(faults):
        team.am.fail("mail send", **fault)
        assert ends(say(team.blue, "BlueLake", body=f"{number}"), "degraded", code).unresolved
    team.am.fail()
    ends(say(team.blue, "BlueLake", body="0"), "degraded", "write_unknown")
    assert (len(team.am.runs("mail send")), team.messages()) == (len(faults), [])


def test_a_read_that_fails_on_a_linked_temporary_folder_is_tried_once_more(team, monkeypatch):
    def tries(outcome):
        before = len(team.am.runs("list-projects"))
        ends(team.client().thread("bd-1"), outcome)
        return len(team.am.runs("list-projects")) - before

    usual = tries("ok")
    (team.folder / "real").mkdir()
    (team.folder / "link").symlink_to("real")
    monkeypatch.setenv("TMPDIR", str(team.folder / "real"))
    team.am.fail("list-projects", err="error: snapshot failed")
    assert tries("degraded") == 1
    monkeypatch.setenv("TMPDIR", str(team.folder / "link"))
    assert tries("degraded") == 2
    team.am.fail("list-projects", err="error: snapshot failed", linked_tmp_only=True)
    assert tries("ok") == 2 * usual


def test_contention_that_am_reports(team):
    team.am.fail("agents register", err="error: mailbox activity lock is busy")
    register = {"program": "p", "model": "m"}
    busy = ends(team.client("BlueLake").register(**register), "degraded", "mailbox_busy")
    assert not busy.unresolved
    owned = "error: another Agent Mail process already owns the mailbox: 4711"
    team.am.fail("list-projects", err=owned)
    assert ends(team.client().reservations(), "ownership_conflict").owner.pid == 4711
