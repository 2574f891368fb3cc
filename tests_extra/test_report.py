"""The report in headless Chromium, which is found on PATH or in $AMA_TEST_CHROMIUM."""

import json
import os
import random
import shutil
import subprocess
from contextlib import closing
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect, sync_playwright

from agent_mail_adapter.audit.report.timeline import RESERVED_BY_AN_EDIT
from agent_mail_adapter.patterns import PatternSet, Tree, normalise
from agent_mail_adapter.state import database
from agent_mail_adapter.state.home import state_home
from tests.audit.report.support import EVENING, journaled, lease, report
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
def opened(browser, request):
    """Opens a report. No page may raise an error, break its policy or ask for anything else."""
    faults = []
    settings = {"viewport": {"width": 1400, "height": 800}, "timezone_id": "UTC"}
    settings |= getattr(request, "param", {})
    with closing(browser.new_page(**settings)) as page:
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
def server():
    with RealServer("fork") as running:
        yield running


@pytest.fixture(scope="module")
def evening(server, tmp_path_factory):
    """The report of a real journal, and its conflict's receipt."""
    with pytest.MonkeyPatch.context() as patch:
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
    kinds = ("reservation", "message", "conflict")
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
    expect(page.locator("#panel dl")).to_contain_text(f"holds src/auth/**, for “bd-1 {MARKUP}”")
    page.click("#panel .row")
    expect(page.locator("#panel")).to_contain_text("Released at")
    page.click("#chart .mark.ack")
    expect(page.locator("#panel dl")).to_contain_text("GreenCastleAcknowledged at")
    expect(page.locator("#panel dl")).to_contain_text("RedStoneNo acknowledgement on record")


def test_text_stays_text(opened, evening):
    page = opened(evening[0])
    for mark, text in ((".reservation", MARKUP), (".message", f"\\u202e{MARKUP}")):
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
        ("#path", " ./src/ ", [1, 0, 1]),
        ("#path", "*.md", [2, 0, 0]),
        ("#thread", "bd-2", [1, 0, 0]),
        ("#thread", "bd-1", [1, 1, 1]),
        ("#thread", "bd", [0, 0, 0]),
    ):
        page.fill(field, value)
        assert counts(page) == expected, value
        expect(page.locator("#chart .mark.reservation")).to_have_count(expected[0])
        expect(page.locator("#empty")).to_be_visible(visible=not any(expected))
        page.fill(field, "")
    page.select_option("#agent", label="RedStone")
    assert counts(page) == [1, 1, 0]
    page.click("[data-kind=reservation]")
    expect(page.locator("#chart .mark.reservation")).to_have_count(0)


def test_the_filters_still_apply_after_a_reload_and_after_back(opened, evening):
    page = opened(evening[0])
    page.select_option("#agent", label="RedStone")
    page.fill("#thread", "bd-2")
    page.fill("#path", "docs")
    page.click("[data-kind=call]")
    page.reload()
    expect(page.locator("[data-kind=call]")).to_have_attribute("aria-pressed", "false")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#agent")).to_have_value("redstone")
    expect(page.locator("#thread")).to_have_value("bd-2")
    expect(page.locator("#chart .mark.reservation")).to_have_count(1)
    assert counts(page) == [1, 0, 0]


def test_the_page_keeps_what_the_command_keeps(opened, evening, monkeypatch, tmp_path):
    output, conflict = evening
    monkeypatch.setenv("AMA_HOME", str(output.parent / "state"))
    shown = "state.matching.map((item) => [item.kind, item.seq ?? item.id])"
    for filters in (
        *({"agent": name} for name in ("bluelake", "greencastle", "redstone")),
        *({"thread": thread} for thread in ("BD-1", "bd-2", "bd-3")),
        *({"path": path} for path in ("src/auth/login.py", "src/auth/new.py", "*.md", "docs/")),
        {"agent": "greencastle", "thread": "bd-1", "path": "src"},
    ):
        narrowed = tmp_path / "narrowed.html"
        ends(report(conflict.project, output=str(narrowed), **filters)[0])
        kept = opened(narrowed).evaluate(shown)
        page = opened(output)
        page.select_option("#agent", filters.get("agent", ""))
        for name in ("thread", "path"):
            page.fill(f"#{name}", filters.get(name, ""))
        assert page.evaluate(shown) == kept != [], filters


def held(project, paths):
    rows = [lease(id, path=path) for id, path in enumerate(paths)]
    journaled(project, [(0, "reserve", {"reservations": rows})])
    receipt, output = report(project)
    ends(receipt)
    return output


def test_a_path_finds_only_what_overlaps_it(opened, project):
    paths = ["src/**/in.py", "legacy/src/auth/login.py", "src/auth/[a-m]*.py"]
    page = opened(held(project, paths))
    page.fill("#path", "src/auth/login.py")
    expect(page.locator("#chart .mark.reservation")).to_have_count(1)
    assert page.evaluate("state.matching.flatMap((item) => item.path ?? [])") == paths[2:]
    page.fill("#path", "src/it's*")
    expect(page.locator("#empty")).to_contain_text("--path='src/it'\\''s*'")
    page.fill("#path", "login")
    expect(page.locator("#paths option")).to_have_attribute("value", paths[1])


@pytest.mark.parametrize("ignore_case", [False, True])
def test_the_path_filter_agrees_with_the_pattern_rules(
    opened, server, tmp_path, monkeypatch, ignore_case
):
    files = dict.fromkeys(("Makefile", "src/Makefile", "v1.2/a.py", "src/[id]/a.py", "é/b.md"), "")
    team = Team(server, tmp_path, files=files)
    project = team.repo
    monkeypatch.setenv("AMA_HOME", str(team.home))
    (project / "link").symlink_to("src")
    (project / "link.py").symlink_to("v1.2/a.py")
    setting = ("core.ignorecase", str(ignore_case))
    subprocess.run(["git", "-C", project, "config", *setting], check=True)
    names = ["src", "SRC", "a", "a.py", "A.py", "b.md", "Makefile", "v1.2", "é", "É", "e\u0301"]
    names += ["link", "link.py", "i", "a b", "x.é", ".env"]
    wild = ["*", "**", "*.py", "a*", "?", "??", "[a-m]*.py", "[!a]*", "[id]", "{a,src}", "\\[id\\]"]
    chance = random.Random(12)

    def some(parts, count):
        made = ("/".join(chance.choices(parts, k=chance.randint(1, 3))) for _ in range(count))
        return sorted({path + chance.choice(["", "", "", "/"]) for path in made})

    paths = [
        *some(names + wild, 150),
        "../outside/a.py",
        "a**b",
        "{a,i}/v1.2/*",
        f"{project}/src/a.py",
    ]
    plain = [*some(names, 700), "a/v1.2"]
    typed = [*plain, "src/[id]/a.py", *paths, *some([*names, *wild, ".", ""], 300)]
    page = opened(held(project, paths))
    answers = page.evaluate("(all) => all.map(overlapping).map((set) => set && [...set])", typed)

    def roots():
        return [str(project)]

    stored = PatternSet(paths, Tree(str(project), ignore_case=ignore_case), roots=roots)
    answered = {
        text: set(found) for text, found in zip(typed, answers, strict=True) if found is not None
    }
    for text, found in answered.items():
        forms = normalise(text, roots=roots)
        assert found == {paths[o.index] for form in forms for o in stored.overlapping(form)}, text
    assert "src/[id]/a.py" in answered
    assert len(answered.keys() & plain) > len(plain) / 2


def test_an_empty_journal(opened, project):
    database.connect(state_home()).close()
    expect(opened(report(project)[1]).locator("#empty")).to_contain_text("no such calls")


def hard_night(project):
    hung, day = lease(1, "RedStone", path="db/**"), 86400
    claims = [
        lease(n, ttl=day, path=f"src/{n}.py") | {"reason": RESERVED_BY_AN_EDIT}
        for n in range(10, 310)
    ]
    clash = {"outcome": "conflict", "conflicts": [{"path": "db/a.sql", "reservation": hung}]}
    mail = {"id": 1, "thread": "bd-1", "sender": "BlueLake", "to": ["RedStone"], "subject": "Hi"}
    mail |= {"importance": "normal", "ack_required": True, "created_at": EVENING}
    evicted = {"agent": None, "released": [hung], "request": {"note": "It hung"}}
    calls = [
        (0, "reserve", {"agent": "RedStone", "reservations": [hung], "made": [1]}),
        (1, "reserve", {"reservations": [lease(2, ttl=9 * 3600)], "made": [2]}),
        (2, "reserve", clash | {"summary": "Held until 2026-03-01 22:00:00 UTC."}),
        (3, "reserve", clash | {"code": "deadlock"}),
        (4, "send", {"message": mail}),
        (5, "evict", evicted),
        (6, "renew", {"outcome": "unavailable"}),
        (7, "send", {"outcome": "refused"}),
        *((10 + n, "reserve", {"reservations": [claim]}) for n, claim in enumerate(claims)),
        (40_000, "audit verify", {}),
    ]
    journaled(project, calls)
    return report(project)[1]


@pytest.mark.parametrize("opened", [{"timezone_id": "Asia/Kolkata"}], indirect=True)
def test_it_opens_on_what_needs_a_person(opened, project):
    page = opened(hard_night(project))
    for topic, text in {
        "held": f"BlueLake · 300 reservations{RESERVED_BY_AN_EDIT}",
        "lost": "Taken from its holder by an operator",
        "expired": "BlueLake · src/**",
        "unacknowledged": "RedStone · 1 message",
        "deadlocked": "reserve: deadlock",
        "failed": "renew: unavailable",
        "refused": "send: refused",
        "contended": "db/** · 2 conflictsBlueLake wanted db/a.sql; held by RedStone.",
    }.items():
        expect(page.locator(f"#{topic} .row")).to_contain_text(text)
    expect(page.locator("#lost")).to_contain_text("Note: “It hung”")
    expect(page.locator("#chart .mark.reservation")).to_have_count(3)
    assert page.evaluate("state.to - state.from") < 400

    page.click("#contended .row")
    page.get_by_role("button", name="reserve: conflict").click()
    expect(page.locator("#panel p")).to_have_text("Held until Mar 2 03:30:00.")
    shown = json.loads(page.inner_text("#panel pre"))
    assert shown["started_at"].endswith("+05:30") and "UTC" not in page.inner_text("body")
    assert datetime.fromisoformat(shown["started_at"]).timestamp() == pytest.approx(
        EVENING + 2, abs=0.001
    )


PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}


@pytest.mark.parametrize("opened", [{}, PHONE], indirect=True, ids=["desktop", "phone"])
def test_a_receipt_comes_into_view_and_the_lists_keep_their_place(opened, project):
    page = opened(hard_night(project))
    press = "tap" if page.viewport_size == PHONE["viewport"] else "click"
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    page.click("#in-view summary")
    page.click("#in-view .more")
    rows = [page.locator(row).nth(n) for row, n in (("#in-view .row", 150), ("#panel .row", 0))]
    places = []
    for row in rows:
        row.scroll_into_view_if_needed()
        places.append(row.bounding_box())
        getattr(row, press)()
        expect(page.locator(".sheet h2").last).to_be_in_viewport()
    for row, place in zip(rows[::-1], places[::-1], strict=True):
        page.keyboard.press("Escape")
        expect(row).to_be_focused()
        assert row.bounding_box() == place
    getattr(page.locator("#chart .mark.admin"), press)()
    expect(page.locator(".sheet h2")).to_be_in_viewport()
    expect(page.locator(".sheet")).to_contain_text("It hung")


def crowded_day(project):
    agents = ("BlueLake", "GreenCastle", "RedStone", "PurpleBear")
    rows = [lease(n, agents[n % 4], 86400, f"src/{n}/**") | {"reason": f"bd-{n}"} for n in range(9)]
    wanted = [{"path": f"src/{n}/a.py", "reservation": rows[n]} for n in (1, 2)]
    clash = {"outcome": "conflict", "conflicts": wanted}
    mail = {"id": 1, "thread": "bd-1", "sender": "BlueLake", "to": agents[1:], "subject": "Hi"}
    mail |= {"importance": "normal", "ack_required": True, "created_at": EVENING}
    calls = [
        *((n, "reserve", {"agent": r["agent"], "reservations": [r]}) for n, r in enumerate(rows)),
        (100, "reserve", clash),
        (200, "reserve", clash | {"code": "deadlock"}),
        (300, "send", {"message": mail}),
        (400, "renew", {"outcome": "unavailable"}),
        (500, "send", {"outcome": "refused"}),
        (3600, "evict", {"agent": None, "released": [rows[8]]}),
    ]
    journaled(project, calls)
    return report(project)[1]


@pytest.mark.parametrize("opened", [{"viewport": {"width": 1280, "height": 800}}], indirect=True)
def test_a_day_fits_one_screen_with_the_gravest_first(opened, project):
    page = opened(crowded_day(project))
    expect(page.locator("#attention summary")).to_have_text(
        [
            "Deadlocks1",
            "Failed calls1",
            "Reservations lost or taken1",
            "Acknowledgements missing3",
            "Reservations still held8",
            "Refused calls1",
            "Most contended paths2",
        ]
    )
    expect(page.locator("#held .row")).to_have_count(8)
    expect(page.locator("#attention .row").last).to_be_in_viewport(ratio=1)
    expect(page.locator("#deadlocked")).to_contain_text(
        "Wanted src/1/a.py, held by GreenCastle; src/2/a.py, held by RedStone."
    )
    evicted = datetime.fromtimestamp(EVENING + 3600, UTC)
    expect(page.locator("#lost time")).to_contain_text(f"{evicted:%H:%M:%S}")


def test_an_agents_counts_are_its_own(opened, project):
    page = opened(crowded_day(project))
    page.select_option("#agent", label="BlueLake")
    assert counts(page) == [3, 1, 2]
    expect(page.locator("#held summary b")).to_have_text("2")
    page.select_option("#agent", label="RedStone")
    expect(page.locator("#unacknowledged .row b")).to_have_text(["RedStone · 1 message"])
    expect(page.locator("#contended .row b")).to_have_text(["src/2/** · 2 conflicts"])


def test_no_filter_hides_anything_silently(opened, project):
    page = opened(crowded_day(project))
    page.fill("#path", "src/1/[ab]*.py")
    expect(page.locator("#attention h2")).to_have_text("Unknown for this path")
    expect(page.locator("[data-kind=conflict] b")).to_have_text("?")
    page.fill("#path", "src/1/*.py")
    expect(page.locator("#held .row")).to_contain_text(["src/1/**"])
    page.fill("#path", "")
    for _ in range(4):
        page.click("#zoom-in")
    page.fill("#thread", "bd-1")
    expect(page.locator("#chart .mark.message")).to_have_count(1)


@pytest.mark.parametrize("opened", [PHONE], indirect=True)
def test_on_a_phone_the_timeline_stays_put_and_back_closes_a_receipt(opened, project):
    page = opened(crowded_day(project))
    page.tap("#in-view summary")
    for _ in range(4):
        page.tap("#zoom-in")
    expect(page.locator("#in-view summary b")).to_have_text("9")
    page.evaluate("byId('timeline').scrollIntoView({ block: 'end' })")
    place = page.locator("#timeline").bounding_box()
    page.tap("#zoom-fit")
    expect(page.locator("#in-view summary b")).to_have_text("24")
    assert page.locator("#timeline").bounding_box() == place

    page.locator("#contended .row").first.tap()
    page.locator("#panel .row").first.tap()
    for left in (1, 0):
        page.go_back()
        expect(page.locator(".sheet")).to_have_count(left)
    page.tap("#failed .row")
    page.tap(".close")
    page.evaluate("history.back()")
    expect(page).to_have_url("about:blank")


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
    expect(page.locator("#list .row")).to_have_count(127)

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
    expect(page.locator("#chart .mark.reservation")).to_have_count(1)
    page.click("#chart .mark.reservation")
    assert json.loads(page.inner_text("#panel pre"))["made"] == [1235]
