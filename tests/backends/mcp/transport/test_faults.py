"""Each fault on a read and on a write. A fault that never ends proves the deadline by returning."""

import json
import os
import resource
import sqlite3
import subprocess
import time
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from agent_mail_adapter.backends.mcp.backend import McpBackend
from agent_mail_adapter.models.clock import Deadline
from tests.support import proxy as faults
from tests.support.proxy import FaultProxy, Reply
from tests.support.team import AMA, Team, ends, hold, parsed_receipt, say

pytestmark = pytest.mark.slow

SHORT = 0.7


def raw(data):
    return lambda exchange: exchange.write(data)


def endless(head, piece):
    def fault(exchange):
        exchange.write(head)
        while not exchange.closing.wait(0.01 if len(piece) < 100 else 0):
            exchange.write(piece)

    return fault


def answer(body):
    return lambda exchange: exchange.send(Reply(200, {"content-type": "application/json"}, body))


STREAM = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
# The fault, the outcome and code, and whether the server stores the message.
FAULTS = {
    "hang": (faults.hang_before, "degraded", "timeout", False),
    "drip": (faults.drip, "degraded", "timeout", True),
    "endless 100s": (endless(b"", b"HTTP/1.1 100 Go\r\n\r\n"), "degraded", "timeout", False),
    "endless events": (endless(STREAM, b": ping\n\n"), "degraded", "timeout", False),
    "dropped": (faults.drop_request, "degraded", "reply_lost", False),
    "cut": (faults.cut_reply, "degraded", "reply_lost", True),
    "not http": (raw(b"SSH-2.0-x\r\n\r\n"), "degraded", "reply_lost", False),
    "oversized": (faults.oversized, "degraded", "reply_too_large", True),
    "oversized, unannounced": (
        endless(b"HTTP/1.1 200 OK\r\n\r\n", b" " * 2**20),
        "degraded",
        "reply_too_large",
        False,
    ),
    "html": (faults.html, "degraded", "bad_reply", False),
    "empty": (answer(b""), "degraded", "bad_reply", False),
    "nested": (answer(b"[" * 100_000), "degraded", "bad_reply", False),
    "another id": (faults.rewrite(lambda m: m | {"id": 999}), "degraded", "bad_reply", True),
    "303": (faults.status(303, forward=True), "degraded", "redirected", True),
    "307": (faults.status(307), "unavailable", "redirected", False),
    "401": (faults.status(401), "refused", "unauthorized", False),
    "403": (faults.status(403), "refused", "forbidden", False),
    "404": (faults.status(404), "unavailable", "wrong_endpoint", False),
    "413": (faults.status(413), "refused", "request_too_large", False),
    "429": (faults.rate_limit(3600), "refused", "rate_limited", False),
    "500": (faults.status(500, forward=True), "degraded", "http_error", True),
    "502": (faults.status(502), "degraded", "http_error", False),
    "503": (faults.status(503), "degraded", "http_error", False),
}


def client_for(team, code):
    return team.client("BlueLake", timeout=SHORT if code == "timeout" else 30)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_on_a_read(faulty, name):
    fault, outcome, code, _ = FAULTS[name]
    faulty.proxy.inject("thread", fault)
    receipt = ends(client_for(faulty, code).thread("bd-1"), outcome, code)
    assert not receipt.unresolved
    ends(faulty.blue.thread("bd-1"))


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_on_a_write(faulty, name):
    fault, outcome, code, lands = FAULTS[name]
    thread = f"t-{list(FAULTS).index(name)}"
    faulty.proxy.inject("send_message", fault)
    first = say(client_for(faulty, code), "GreenCastle", thread=thread, key=thread)
    if first.outcome == "ok":  # It went and looked.
        assert lands
    else:
        ends(first, outcome, code)
        assert bool(first.unresolved) == (outcome == "degraded")

    again = say(faulty.blue, "GreenCastle", thread=thread, key=thread)
    unknown = outcome == "degraded" and not lands
    ends(again, "degraded" if unknown else "ok")
    assert len(faulty.messages(thread)) == (0 if unknown else 1)
    assert faulty.proxy.calls.count("send_message") == (1 if outcome == "degraded" else 2)
    if unknown:
        ends(faulty.blue.abandon(key=thread))


def test_a_refused_connection(server, tmp_path):
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        blue = team.blue
    for receipt in (blue.reservations(), hold(blue, "src/a.py"), say(blue, "BlueLake")):
        assert not ends(receipt, "unavailable", "unreachable").unresolved


def test_a_redirect_is_not_followed(faulty):
    with FaultProxy(faulty.server.url) as elsewhere:
        faulty.proxy.inject("", faults.redirect(elsewhere.url), times=None)
        ends(faulty.blue.reservations(), "unavailable", "redirected")
    assert elsewhere.connections == []


@pytest.mark.parametrize("kind", ["fork", "upstream"])
def test_a_wrong_path_on_a_real_server(shared_servers, kind, tmp_path):
    server = shared_servers(kind)
    team = Team(server, tmp_path, url=server.url.replace("/mcp/", "/nowhere/"), bind=False)
    receipt = ends(team.client().bind(**team.binding), "unavailable", "wrong_endpoint")
    assert "/mcp/ or /api/" in receipt.summary


def test_time_running_out_after_a_write_is_not_called_nothing_sent(faulty, monkeypatch):
    release = McpBackend.release

    def last_in_time(*arguments):
        count = release(*arguments)
        faulty.plain_reserve(faulty.green, "meanwhile.py")  # So the ledger must be read again.
        monkeypatch.setattr(Deadline, "remaining", lambda _: 0.0)
        return count

    [lease] = ends(hold(faulty.blue, "late.py")).reservations
    monkeypatch.setattr(McpBackend, "release", last_in_time)
    ends(faulty.blue.release(paths=[lease.path]), "degraded", "timeout")
    assert ("BlueLake", "late.py") not in faulty.live()


def test_a_replaced_mailbox_is_neither_read_nor_written(proxied, proxy, shared_servers):
    blue, other = proxied.blue, shared_servers("fork")
    proxy.target = urlsplit(other.url)
    ends(blue.reservations(), "degraded", "mailbox_changed")
    other.call("ensure_project", human_key=proxied.key)
    other.call("register_agent", project_key=proxied.key, name="BlueLake", program="p", model="m")
    proxy.calls.clear()
    for receipt in (
        blue.reservations(),
        blue.thread("bd-1"),
        blue.inbox(),
        blue.gate(thread="bd-1"),
        blue.register(program="p", model="m"),
        blue.release([1]),
        hold(blue, "src/a.py"),
        say(blue, "BlueLake"),
    ):
        ends(receipt, "degraded", "mailbox_changed")
    assert {name.split("/")[0] for name in proxy.calls} <= {"project", "projects", "tools"}


@pytest.mark.parametrize("kind", ["fork", "upstream"])
@pytest.mark.parametrize("skew", [-7200, 7200])
def test_leases_are_timed_by_the_servers_clock(shared_servers, kind, tmp_path, monkeypatch, skew):
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    team = Team(shared_servers(kind), tmp_path)
    [lease] = ends(hold(team.blue, "src/a.py", ttl="10m")).reservations
    assert 590 <= lease.ttl_seconds <= 605
    assert abs(lease.expires_at.timestamp() - true_time() - 600) < 30
    ends(team.blue.check(["src/a.py"]))
    ends(hold(team.green, "src/a.py"), "conflict")
    [clock] = [check for check in ends(team.blue.doctor()).checks if check.name == "clock"]
    assert ("behind" if skew > 0 else "ahead") in clock.detail


def test_a_locked_journal_waits_no_longer_than_the_call(faulty, monkeypatch):
    monkeypatch.setattr("agent_mail_adapter.state.database._BUSY_SECONDS", 3600)
    with closing(sqlite3.connect(faulty.home / "journal.sqlite3")) as holder:
        holder.execute("BEGIN IMMEDIATE")
        receipt = say(faulty.client("BlueLake", timeout=SHORT), "GreenCastle", thread="locked")
    ends(receipt, "degraded", "journal_failed")
    assert faulty.messages("locked") == []


def on_a_full_disk(team, room, *arguments):
    """Run `ama` where no file may grow past `room` bytes."""
    done = subprocess.run(
        [*AMA, *arguments],
        env=os.environ | team.environment("BlueLake") | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return parsed_receipt(done.stdout)


def test_a_full_disk_at_any_point_loses_and_doubles_nothing(one_team):
    blue, _ = one_team.blue, one_team.green
    ends(on_a_full_disk(one_team, 0, "reservations"), "degraded", "journal_failed")
    seen = set()
    for room in (0, *range(32_768, 90_000, 12_000), 1 << 20):
        thread = f"full-{room}"
        letter = ("--thread", thread, "--to", "GreenCastle", "--subject", "Hello", "--key", thread)
        receipt = on_a_full_disk(one_team, room, "send", *letter, "--body", "Taking auth.")
        stored = len(one_team.messages(thread))
        seen.add((receipt.outcome, stored))
        assert not (stored and "nothing was sent" in receipt.summary)
        ends(say(blue, "GreenCastle", thread=thread, key=thread))
        assert len(one_team.messages(thread)) == 1
    assert seen == {("degraded", 0), ("degraded", 1), ("ok", 1)}
    ends(blue.audit_verify())


@pytest.fixture(scope="module")
def busy(lasting):
    ends(hold(lasting.green, "src/auth/**"))
    ends(say(lasting.green, "BlueLake", thread="shapes", ack_required=True))


@pytest.mark.parametrize("nothing", [{}, "", None, 0])
def test_what_is_no_list_is_not_an_empty_list(faulty, busy, nothing):
    stranger = faulty.other_host("BlueLake", f"host-{nothing}")
    faulty.proxy.inject("file_reservations", faults.rewrite_payload(lambda _: nothing), times=None)
    faulty.proxy.inject("fetch_inbox", faults.rewrite_payload(lambda _: nothing))
    faulty.proxy.inject("views", faults.rewrite_payload(lambda view: view | {"messages": nothing}))
    ends(stranger.check(["src/auth/login.py"], require="unclaimed"), "degraded", "bad_reply")
    ends(stranger.inbox(), "degraded", "bad_reply")
    ends(stranger.gate(thread="shapes"), "degraded", "bad_reply")


@pytest.mark.parametrize(
    "change",
    [
        {"subject": None},
        {"from": 5},
        {"body_md": []},
        {"ack_required": None},
        {"id": float("inf")},
        {"to": "BlueLake"},
        {"created_ts": "0001-01-01T00:00:00+23:00"},
    ],
    ids=str,
)
def test_a_message_of_the_wrong_shape_proves_nothing(faulty, busy, change):
    spoil = faults.rewrite_payload(lambda view: view | {"messages": [view["messages"][0] | change]})
    faulty.proxy.inject("thread", spoil)
    ends(faulty.blue.thread("shapes"), "degraded", "bad_reply")


@pytest.mark.parametrize("field", ["exclusive", "agent", "path_pattern"])
def test_a_reservation_of_the_wrong_shape_proves_nothing(faulty, busy, field):
    spoil = faults.rewrite_payload(lambda rows: [row | {field: None} for row in rows])
    faulty.proxy.inject("file_reservations", spoil)
    stranger = faulty.other_host("BlueLake", f"host-{field}")
    ends(stranger.check(["src/auth/login.py"], require="unclaimed"), "degraded", "bad_reply")


def test_half_a_character_does_not_hide_a_thread(faulty, busy):
    cut = faults.rewrite_payload(
        lambda view: view | {"messages": [view["messages"][0] | {"subject": "a\ud83d"}]}
    )
    faulty.proxy.inject("thread", cut)
    receipt = ends(faulty.blue.thread("shapes"))
    assert json.loads(receipt.to_json())["messages"][0]["subject"] == "a?"


def test_a_write_that_the_limit_turned_away_is_sent_again_and_lands_once(faulty):
    faulty.proxy.inject("send_message", faults.status(429), times=2)
    ends(say(faulty.blue, "GreenCastle", thread="limited"))
    assert len(faulty.messages("limited")) == 1


def test_a_wait_outlasts_a_limit_that_its_first_look_does_not(faulty):
    faulty.proxy.inject("", faults.rate_limit(3600))
    ends(faulty.blue.wait_free(["free.py"], for_="30s"))
