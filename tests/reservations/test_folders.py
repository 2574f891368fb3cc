"""A whole folder is stored so that the server's sweep does not visit each of its files."""

import os
import time

import pytest

from agent_mail_adapter.backends.protocol import slug_of
from tests.support.faults import LISTING, RESERVE, ids
from tests.support.proxy import drop_reply
from tests.support.team import Team, ends, hold, say

FILES = dict.fromkeys(["src/a.py", "pkg/src/deep/b.py", "web/src/c.py", "app/[id]/page.tsx"], "")
STORED = {
    "src/**": "/src/",
    "pkg/src/**": "pkg/src/",
    "new/**": "/new/",
    "pkg/v1.2/**": "pkg/v1.2/",
    "app/[id]/**": "app/[id]/**",
    "src/*.py": "src/*.py",
}
PROBES = (
    *FILES,
    *("src", "src/", "src/**", "pkg/src", "pkg/src/**", "pkg/src/*.py", "pkg/srcs/a.py"),
    *("new", "new/a.py", "lib/new/a.py", "pkg/v1.2", "pkg/v1.2/a", "app/i/a.py"),
)


@pytest.fixture
def shop(shared_servers, tmp_path):
    return Team(shared_servers("upstream"), tmp_path, files=FILES)


def test_plain_clients_and_other_hosts_see_what_the_glob_would_show_them(shop):
    far = shop.other_host(shop.green.agent)

    def views():
        verdicts = [far.check([path], require="unclaimed").outcome for path in PROBES]
        objected = shop.plain_reserve(shop.red, *PROBES)["conflicts"]
        for client in (shop.red, shop.blue):
            shop.plain("release_file_reservations", agent_name=client.agent)
        return verdicts, [conflict["path"] for conflict in objected]

    shop.plain_reserve(shop.blue, *list(STORED)[:-1])
    as_globs = views()
    assert "src/a.py" in as_globs[1] and "web/src/c.py" not in as_globs[1]
    receipt = ends(hold(shop.blue, *STORED))
    assert [each.path for each in receipt.reservations] == list(STORED)
    assert [path for _, path in shop.stored()] == list(STORED.values())
    assert views() == as_globs


def test_the_sweep_looks_at_the_folder_and_not_at_its_files(shop):
    ends(hold(shop.blue, "src/**", "pkg/src/**"))
    for name in FILES:
        os.utime(shop.repo / name, (0, 4e9))
    rows = shop.server.read(f"file_reservations/{slug_of(shop.key)}", active_only=True)
    assert [row["last_filesystem_activity_ts"] < "2090" for row in rows] == [True, True]


def test_the_fork_keeps_the_glob_which_alone_protects_there(fork_team):
    ends(hold(fork_team.blue, "src/auth/**"))
    assert fork_team.stored() == [("BlueLake", "src/auth/**")]


def test_the_callers_spelling_is_shown_also_after_a_lost_reply(faulty):
    team, proxy = faulty
    asked = ["src/auth/**", "docs/**"]
    proxy.inject(RESERVE, drop_reply)
    made = ends(hold(team.blue, *asked)).made
    assert [each.path for each in ends(team.blue.status()).reservations] == asked
    [conflict] = ends(hold(team.green, "src/auth/login.py"), "conflict").conflicts
    assert conflict.reservation.path == "src/auth/**"
    assert [each.path for each in ends(team.blue.release(made)).released] == asked
    entries = ends(team.blue.call("audit list", path="src/auth/x")).entries
    assert {path for entry in entries for path in entry.paths} == {*asked}
    assert ends(hold(team.blue, "src/auth/")).reservations[0].path == "src/auth/"
    proxy.calls.clear()
    ends(hold(team.green, "docs/**"))
    ends(team.blue.check(["lib/x.py"], require="unclaimed"))
    assert not any(name.startswith(LISTING) for name in proxy.calls)


def test_each_spelling_of_a_folder_finds_the_one_reservation(shop):
    shop.plain_reserve(shop.blue, "web/src/**", ttl_seconds=600)  # As the last release stored it.
    ends(hold(shop.blue, "src", "src/", "src/**", "pkg/src/**"))
    rows = shop.stored()
    assert len(rows) == 3
    for client in (shop.blue, shop.other_host("BlueLake")):
        for ending in ("", "/", "/**"):
            again = ends(hold(client, *(each + ending for each in ("web/src", "src", "pkg/src"))))
            assert (len(again.reservations), again.made, shop.stored()) == (3, (), rows)


def test_another_host_releases_a_folder_by_the_callers_spelling(shop):
    made = ends(hold(shop.blue, "src/**", "pkg/src/**")).made
    far = shop.other_host("BlueLake")
    assert ids(ends(far.release(paths=["src/**", "pkg/src/**"])).released) == list(made)


def test_a_folder_that_blocks_mail_is_named_and_one_like_a_mailbox_blocks_none(shop):
    ends(hold(shop.blue, "inbox/**"))
    ends(say(shop.green, "BlueLake"))
    ends(hold(shop.blue, "agents/**"), code="blocks_mail")
    [conflict] = ends(say(shop.green, "BlueLake"), "conflict", "mail_blocked").conflicts
    assert conflict.reservation.path == "agents/**"


def test_a_folder_named_like_the_start_of_the_projects_path_is_not_the_whole_project(shop):
    first = shop.repo.parts[1]
    ends(hold(shop.blue, f"{first}/**"))
    far = shop.other_host(shop.green.agent)
    ends(far.check(["src/a.py"], require="unclaimed"))
    ends(far.check([f"{first}/a.py"], require="unclaimed"), "conflict")


def test_an_idle_holder_is_spared_and_its_edits_still_stop_a_forced_release(shop):
    [held] = ends(hold(shop.blue, "pkg/src/**")).made
    long_ago = time.time() - 7200
    for folder in ("pkg/src", "pkg/src/deep"):
        os.utime(shop.repo / folder, (long_ago, long_ago))
    (shop.repo / ".git").rename(shop.folder / "away")  # The first commit would count as activity.
    ends(shop.green.status())
    shop.idle(shop.blue, 40)
    taking = {"holder": "BlueLake", "note": "It seems dead."}
    ends(shop.green.call("force-release", id=held, **taking), "refused", "holder_active")
    assert shop.stored() == [("BlueLake", "pkg/src/")]
    os.utime(shop.repo / "pkg/src/deep/b.py", (long_ago, long_ago))
    assert ids(ends(shop.green.call("force-release", id=held, **taking)).released) == [held]
