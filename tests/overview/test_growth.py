"""Requests and receipts stay small in a large project."""

import subprocess

from tests.hooks.firing import fire, patch
from tests.support.crowds import add_crowd
from tests.support.team import ends, hold, say


def test_status_asks_only_about_the_agents_that_the_caller_wrote_to(proxied, proxy):
    team, blue = proxied, proxied.blue
    add_crowd(team, 200, 2000)
    proxy.calls.clear()
    assert ends(blue.status()).pending == ()
    assert len(proxy.calls) <= 10, proxy.calls
    asked = team.plain_send(blue, "GreenCastle", bcc=[team.red.agent], ack_required=True)
    owed = team.plain_send(team.red, "BlueLake", "GreenCastle", ack_required=True)
    proxy.calls.clear()
    status = ends(blue.status())
    pending = {(pair.message, pair.recipient) for pair in status.pending}
    assert pending == {(asked, "GreenCastle"), (asked, "RedStone")}
    assert [pair.message for pair in status.owed] == [owed]
    assert len(proxy.calls) <= 12, proxy.calls


def test_status_in_a_small_team_does_not_read_each_message(faulty):
    team, proxy = faulty
    add_crowd(team, 1, 50)
    asked = ends(say(team.blue, "GreenCastle", ack_required=True)).message.id
    for _ in range(2):
        proxy.calls.clear()
        assert [pair.message for pair in ends(team.blue.status()).pending] == [asked]
        assert len(proxy.calls) <= 10, proxy.calls


def test_a_conflict_over_many_files_is_cut_counted_and_still_found_by_path(one_team):
    team = one_team
    ends(hold(team.green, "big/**"))
    ends(hold(team.red, "zone/last.py"))
    names = [*(f"big/{n % 3}/{n:03}.py" for n in range(900)), "zone/last.py"]
    for name in names:
        (team.repo / name).parent.mkdir(parents=True, exist_ok=True)
        (team.repo / name).touch()
    subprocess.run(["git", "add", "."], cwd=team.repo, check=True)
    receipt = ends(team.blue.call("check", staged=True), "conflict")
    assert len(receipt.conflicts) + receipt.more_conflicts.count == len(names)
    assert {each.reservation.agent for each in receipt.conflicts} == {"GreenCastle", "RedStone"}
    assert len(receipt.to_json()) < 15_000
    reason = fire(team, patch(team.repo, *(f"*** Delete File: {n}" for n in names)), client="codex")
    assert f"and {len(names) - 5} more" in reason

    def audit(path):
        return ends(team.blue.call("audit list", path=path, outcome="conflict"))

    listed, cut = audit("big/0/000.py"), audit("big/2/899.py")
    assert [each.operation for each in cut.entries] == ["check", "hook"]
    assert all(len(each.paths) < 110 for each in cut.entries)
    assert (len(listed.entries), listed.not_observed, len(cut.not_observed)) == (2, (), 1)
    assert audit("docs/guide.md").entries == ()
