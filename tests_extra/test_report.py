"""The report in headless Chromium, which is found on PATH or in $AMA_TEST_CHROMIUM."""

import json
import os
import random
import shutil
import subprocess
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from agent_mail_adapter.patterns import PatternSet, Tree, normalise
from agent_mail_adapter.storage import database
from agent_mail_adapter.storage.home import state_home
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


def test_the_filters_still_apply_after_back(opened, evening):
    page = opened(evening[0])
    page.select_option("#agent", label="RedStone")
    page.fill("#thread", "bd-2")
    page.fill("#path", "docs")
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
    expect(page.locator("#chart .mark.reservation")).to_have_count(1)
    page.click("#chart .mark.reservation")
    assert json.loads(page.inner_text("#panel pre"))["made"] == [1235]
