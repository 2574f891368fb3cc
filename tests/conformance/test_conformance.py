import json
import subprocess
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from agent_mail_adapter.cli.main import dispatch
from agent_mail_adapter.conformance.guarantees import CHECKS
from tests.support import proxy as faults
from tests.support.am import StandIn
from tests.support.proxy import FaultProxy
from tests.support.servers import git, make_repo
from tests.support.team import AMA, Team, ends, parsed_receipt

pytestmark = pytest.mark.slow

LISTING = "file_reservations/"


@pytest.fixture
def upstream(shared_servers):
    return shared_servers("upstream")


@pytest.fixture
def liar(upstream):
    with FaultProxy(upstream.url) as running:
        yield running


@pytest.fixture
def conformance(capsys):
    def run(*arguments):
        status = dispatch(["conformance", *map(str, arguments)])
        receipt = parsed_receipt(capsys.readouterr().out)
        assert status == receipt.outcome.exit_status
        return receipt

    return run


@pytest.fixture
def through_liar(conformance, upstream, liar):
    # The server's archive is not seen here, as for a remote root, so every look asks the liar.
    return lambda *only: conformance(
        "--url", liar.url, "--storage-root", upstream.directory / "remote", "--only", *only
    )


def results(receipt):
    return {check.name: check.result for check in receipt.checks}


def rows(server, receipt, table):
    query = f"SELECT t.* FROM {table} t JOIN projects p ON p.id = project_id WHERE human_key = ?"
    return server.sql(query, receipt.project)


def test_every_guarantee_holds_and_only_what_was_announced_is_left(server, tmp_path, monkeypatch):
    own = make_repo(tmp_path / "own")
    objects = git(own, "count-objects")
    monkeypatch.setenv("GIT_DIR", str(own / ".git"))
    monkeypatch.setenv("AMA_PROJECT", str(own))
    monkeypatch.setenv("AGENT_NAME", "BlueLake")
    command = [*AMA, "conformance", "--url", server.url, "--storage-root", server.storage_root]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)

    receipt = ends(parsed_receipt(done.stdout))
    assert (done.returncode, results(receipt)) == (0, dict.fromkeys(CHECKS, "passed"))
    assert f"leaves behind on the server the project {receipt.project} " in done.stderr
    assert len(rows(server, receipt, "agents")) == 3
    assert 5 <= len(rows(server, receipt, "messages")) <= 10
    reservations = rows(server, receipt, "file_reservations")
    assert 10 <= len(reservations) <= 20
    assert all(row["released_ts"] for row in reservations)
    assert not Path(receipt.project).parent.exists()
    assert not server.sql("SELECT id FROM projects WHERE human_key = ?", str(own))
    assert git(own, "count-objects") == objects


def edit_request(change):
    def fault(exchange):
        request = json.loads(exchange.body)
        change(request["params"]["arguments"])
        exchange.body = json.dumps(request).encode()
        faults.relay(exchange)

    return fault


def twice(exchange):
    exchange.forward()
    faults.relay(exchange)


def each_row(change):
    return faults.rewrite_payload(lambda listing: [row | change(row) for row in listing])


def a_day_later(row):
    return {"expires_ts": (datetime.fromisoformat(row["expires_ts"]) + timedelta(1)).isoformat()}


def emptied(field):
    return faults.rewrite_payload(lambda payload: payload | {field: [], "count": 0})


def with_newcomer():
    """Another agent in the project at each look."""
    names = (f"Ghost{number}" for number in range(100))

    def change(project):
        ghosts = [agent | {"name": next(names)} for agent in project.get("agents", [])[:1]]
        return project | {"agents": [*project.get("agents", []), *ghosts]}

    def fault(exchange):
        reply = exchange.forward()
        exchange.forward = lambda: reply
        (faults.relay if b'"error"' in reply.body else faults.rewrite_payload(change))(exchange)

    return fault


NOTHING = faults.rewrite_payload(lambda listing: [])
LIES = {
    "one-ledger": (LISTING, NOTHING, "not seen through"),
    "exact-name": ("register_agent", edit_request(lambda a: a.pop("name", 0)), "replaced"),
    "overlap-conflicts": (LISTING, faults.rewrite_payload(lambda rows: rows[1:]), "not conflict"),
    "conflict-writes-nothing": (LISTING, NOTHING, "changed the ledger"),
    "one-winner": (LISTING, each_row(lambda row: {"exclusive": False}), "0 winners"),
    "ttl": (LISTING, each_row(a_day_later), "s left"),
    "renew": (
        "renew_file_reservations",
        edit_request(lambda arguments: arguments.pop("file_reservation_ids")),
        "renewed too",
    ),
    "release-by-id": (
        "release_file_reservations",
        edit_request(lambda arguments: arguments.pop("file_reservation_ids")),
        "released too",
    ),
    "message-as-given": ("fetch_inbox", each_row(lambda row: {"body_md": "?"}), "another body"),
    "send-once": ("send_message", twice, "2 stored messages"),
    "unknown-recipient": ("project/", with_newcomer(), "was created"),
    "search": ("search_messages", NOTHING, "found []"),
    "gate-shut": ("views/ack-required", emptied("messages"), "`gate` was ok"),
    "reply-is-no-ack": ("views/ack-required", emptied("messages"), "`gate` was ok"),
    "gate-opens": ("acknowledge_message", faults.status(403), "`ack` was refused"),
}
# These begin after the check's first reservation, so that it is the guarantee itself that fails.
LATE = {
    "one-ledger": {"skip": 2},
    "overlap-conflicts": {"skip": 2},
    "conflict-writes-nothing": {"skip": 3, "times": 1},
}


@pytest.mark.parametrize("name", CHECKS)
def test_each_check_fails_on_a_server_that_breaks_its_guarantee(name, liar, through_liar):
    call, fault, words = LIES[name]
    liar.inject(call, fault, **{"times": None} | LATE.get(name, {}))
    receipt = ends(through_liar(name), "degraded", "guarantee_failed")
    assert results(receipt) == {name: "failed"}
    assert words in receipt.checks[0].detail
    assert name in receipt.summary


def test_a_failure_ends_neither_the_run_nor_the_cleaning(upstream, liar, through_liar):
    liar.inject(LISTING, each_row(a_day_later), times=None)
    receipt = ends(through_liar("search", " TTL"), "degraded", "guarantee_failed")
    assert results(receipt) == {"ttl": "failed", "search": "passed"}
    [row] = rows(upstream, receipt, "file_reservations")
    assert row["released_ts"]


def test_a_server_that_goes_away_ends_the_run_and_proves_nothing(liar, through_liar):
    liar.inject(LISTING, faults.drop_request, times=None)
    receipt = through_liar("ttl", "search")
    ends(receipt, "degraded", "incomplete")
    assert results(receipt) == {"ttl": "unknown", "search": "unknown"}
    assert any("release of the scratch" in note for note in receipt.not_observed)


def test_the_token_is_sent_and_a_refusal_is_passed_on(conformance, upstream, liar, monkeypatch):
    monkeypatch.setenv("MAIL_TOKEN", "s3cret")
    liar.inject("", faults.status(401), times=None)
    target = ("--url", liar.url, "--storage-root", upstream.storage_root)
    receipt = ends(conformance(*target, "--token-env", "MAIL_TOKEN"), "refused", "unauthorized")
    assert "Bearer s3cret" in dict(liar.headers[0]).values()
    assert not receipt.checks
    assert "s3cret" not in receipt.to_json()


def test_a_root_bound_to_another_endpoint_is_left_alone(conformance, upstream, liar, tmp_path):
    Team(upstream, tmp_path)
    receipt = conformance("--url", liar.url, "--storage-root", upstream.storage_root)
    assert ends(receipt, "ownership_conflict").owner.url == upstream.url
    assert liar.calls == []


def test_bad_requests_reach_nothing(conformance, liar, tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    url, root = ("--url", liar.url), ("--storage-root", tmp_path)
    for arguments, words in [
        ((), "either --url or --am"),
        (url, "--storage-root: is required"),
        (("--am", tmp_path / "am", *root), "scratch root"),
        ((*url, *root, "--only", "speed"), "one-ledger"),
        ((*url, *root, "--project", tmp_path), "no option --project"),
    ]:
        assert words in ends(conformance(*arguments), "invalid").summary
    assert (liar.calls, list(scratch.iterdir())) == ([], [])


def test_am_is_checked_on_a_scratch_root(conformance, upstream, tmp_path):
    am = StandIn(upstream, tmp_path)
    am.fail("mail search", out="[]", status=0)
    receipt = conformance("--am", am.path, "--only", "message-as-given", "search")
    assert results(receipt) == {"message-as-given": "passed", "search": "failed"}
    assert "image link was refused" in receipt.checks[0].detail
    root = Path(receipt.project).with_name("root")
    assert {run["env"]["STORAGE_ROOT"] for run in am.calls()} == {str(root)}
    assert not root.exists()
