"""The report in headless Chromium, which is found on PATH or in $AMA_TEST_CHROMIUM."""

import json
import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.support import EVENING, journaled, lease, report
from tests.support.servers import RealServer
from tests.support.team import Team, ends, hold, say

MARKUP = "</script><img src=x onerror=document.title=1><b id=made>"
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("AMA_TEST_CHROMIUM") or shutil.which("chromium")
    assert chromium, "Install Chromium, or name it in AMA_TEST_CHROMIUM."
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium, args=QUIET)) as running,
    ):
        yield running


@pytest.fixture
def opened(browser):
    """Opens a report. No page may raise an error, break its policy or ask for anything else."""
    faults = []
    with closing(browser.new_page(viewport={"width": 1400, "height": 800})) as page:
        page.on("pageerror", faults.append)
        page.on("console", lambda message: faults.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or faults.append(r.url))

        def open_(output):
            page.goto(output.as_uri())
            expect(page.locator("#overview .window")).to_be_attached()
            return page

        yield open_
    assert not faults


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("AMA_HOME", str(tmp_path / "state"))
    (tmp_path / "shop").mkdir()
    return tmp_path / "shop"


@pytest.fixture(scope="module")
def evening(tmp_path_factory):
    """The report of a real journal, and its conflict's receipt."""
    with RealServer("fork") as server, pytest.MonkeyPatch.context() as patch:
        team = Team(server, tmp_path_factory.mktemp("evening"))
        patch.setenv("AMA_HOME", str(team.home))
        blue, green, red = team.blue, team.green, team.red
        auth = ends(hold(blue, "src/auth/**", reason=f"bd-1 {MARKUP}")).made
        ends(hold(red, "docs/<b id=made>.md", reason="bd-2"))
        conflict = ends(hold(green, "src/auth/login.py", reason="bd-3"), "conflict")
        letter = {"subject": f"\u202e{MARKUP}", "ack_required": True}
        sent = ends(say(blue, "GreenCastle", "RedStone", **letter)).message
        ends(green.ack(thread="bd-1", message=sent.id))
        ends(blue.release(auth))
        receipt, output = report(team.repo)
        ends(receipt)
    return output, conflict


def counts(page):
    kinds = ("lease", "message", "conflict")
    return [int(page.inner_text(f"[data-kind={kind}] b").replace(",", "")) for kind in kinds]


def test_the_timeline_and_its_receipts(opened, evening):
    output, conflict = evening
    page = opened(output)
    expect(page.locator(".lane text")).to_contain_text(["BlueLake", "GreenCastle", "RedStone"])
    expect(page.locator("header")).to_contain_text(str(output.parent / "state"))
    expect(page.locator("header")).to_contain_text("cannot include calls from other hosts")
    assert counts(page) == [2, 1, 1]
    for part in (".cap.released", ".link.ack", ".link.awaited", ".link.conflict"):
        expect(page.locator(f"#chart {part}")).to_have_count(1)
    page.click("#chart .mark.conflict")
    page.hover("#chart .mark.ack")
    expect(page.locator("#chart .mark.ack title")).to_contain_text("BlueLake → GreenCastle")
    assert json.loads(page.inner_text("#panel pre")) == json.loads(conflict.to_json())
    page.click("#panel .row")
    expect(page.locator("#panel")).to_contain_text("Released at")
    page.click("#chart .mark.ack")
    expect(page.locator("#panel dl")).to_contain_text("GreenCastleAcknowledged at")
    expect(page.locator("#panel dl")).to_contain_text("RedStoneNo acknowledgement on record")


def test_text_stays_text(opened, evening):
    page = opened(evening[0])
    for mark, text in ((".lease", MARKUP), (".message", f"\\u202e{MARKUP}")):
        page.locator(f"#chart .mark{mark}").first.click()
        expect(page.locator("#panel")).to_contain_text(text)
        assert page.locator("img, #made").count() == 0
    assert page.title() == "Agent Mail audit report"
    policy = page.get_attribute("meta[http-equiv=Content-Security-Policy]", "content")
    assert policy.startswith("default-src 'none';") and "unsafe" not in policy


def test_filters(opened, evening):
    page = opened(evening[0])
    for field, value, expected in (
        ("#path", "src/auth/session/new.py", [1, 0, 0]),
        ("#path", " ./SRC/ ", [1, 0, 1]),
        ("#path", "*.md", [1, 0, 0]),
        ("#thread", "bd-2", [1, 0, 0]),
        ("#thread", "bd-1", [1, 1, 1]),
        ("#thread", "bd", [0, 0, 0]),
    ):
        page.fill(field, value)
        assert counts(page) == expected, value
        expect(page.locator("#chart .mark.lease")).to_have_count(expected[0])
        expect(page.locator("#empty")).to_be_visible(visible=not any(expected))
        page.fill(field, "")
    page.select_option("#agent", label="RedStone")
    assert counts(page) == [1, 1, 0]
    page.click("[data-kind=lease]")
    expect(page.locator("#chart .mark.lease")).to_have_count(0)


def test_an_empty_journal(opened, project):
    expect(opened(report(project)[1]).locator("#empty")).to_contain_text("no such calls")


def busy_night(rounds):
    for n in range(rounds):
        agent, other, at = f"Agent{n % 12}", f"Agent{(n + 5) % 12}", n * 20
        row = lease(n + 1, agent, path=f"src/part{n}/**")
        mail = {"id": n + 1, "thread": f"bd-{n}", "sender": agent, "to": [other], "subject": "Hi"}
        mail |= {"importance": "normal", "ack_required": True, "created_at": EVENING}
        clash = {"outcome": "conflict", "conflicts": [{"path": row["path"], "reservation": row}]}
        yield at, "reserve", {"agent": agent, "reservations": [row], "made": [n + 1]}
        yield at + 2, "send", {"agent": agent, "message": mail}
        yield at + 4, "reserve", {"agent": other, **clash}
        yield (
            at + 6,
            "ack",
            {"agent": other, "acknowledged": [{"message": n + 1, "recipient": other}]},
        )
        yield at + 18, "release", {"agent": agent, "released": [row | {"ttl_seconds": 0}]}


def test_ten_thousand_receipts(opened, project):
    journaled(project, busy_night(2000))
    page = opened(report(project)[1])
    assert counts(page) == [2000, 2000, 2000]
    assert page.locator("#chart .mark").count() < 3000
    expect(page.locator("#panel .row")).to_have_count(202)

    page.locator("#chart .mark.conflict").nth(30).click()
    page.get_by_text("Zoom to these").click()
    expect(page.locator("#chart .link.ack").first).to_be_attached()
    before = page.text_content("#axis")
    page.click("#zoom-in")
    expect(page.locator("#axis")).not_to_have_text(before)
    before = page.text_content("#axis")
    page.mouse.move(800, 400)
    page.mouse.down()
    page.mouse.move(400, 400)
    page.mouse.up()
    expect(page.locator("#axis")).not_to_have_text(before)

    page.fill("#path", "src/part1234/a.py")
    page.click("#zoom-fit")
    expect(page.locator("#chart .mark.lease")).to_have_count(1)
    page.click("#chart .mark.lease")
    assert json.loads(page.inner_text("#panel pre"))["made"] == [1235]
