"""The main job, through the real command."""

import json

import pytest

from tests.support import over_am
from tests.support.team import ama, ends

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]
team = over_am.team


def request_of(team, agent="BlueLake", peer="GreenCastle", **steps):
    return {
        "project": team.key,
        "writers": ["BlueLake", "GreenCastle"],
        "identity": {"agent": agent, "program": "claude-code", "model": "opus"},
        "reserve": {
            "paths": ["src/auth/**"],
            "exclusive": True,
            "reason": "bd-42",
            "ttl_seconds": 3600,
        },
        "send": {
            "thread": "bd-42",
            "to": [peer],
            "subject": "[bd-42] Starting",
            "body": "Taking auth, café.",
            "ack_required": True,
            "key": "bd-42-start",
            "cc": None,
        },
        "read": {"thread": "bd-42"},
        "ack": None,
        "gate": {"thread": "bd-42"},
    } | steps


def coordinate(request):
    return ama("coordinate", "--file", "-", stdin=json.dumps(request))


def test_two_writers_coordinate(team):
    request = request_of(team, peer=team.green.agent)
    first = ends(coordinate(request), "ack_pending")
    assert [s.operation for s in first.steps] == ["register", "reserve", "send", "thread", "gate"]
    assert [lease.path for lease in first.left] == ["src/auth/**"]
    [pending] = first.pending

    second = ends(coordinate(request_of(team, "GreenCastle", "BlueLake")), "conflict")
    assert (second.conflicts[0].reservation.agent, second.left) == ("BlueLake", ())

    ends(team.ama("GreenCastle", "ack", "--thread", "bd-42", "--message", pending.message))
    ends(coordinate(request))
    assert team.live() == [("BlueLake", "src/auth/**")]
    assert [row["id"] for row in team.rows("messages")] == [pending.message]

    done = ends(coordinate(request_of(team, reserve=None, release={"ids": [first.left[0].id]})))
    assert (len(done.released), done.left, team.live()) == (1, (), [])


def test_the_ack_step_acknowledges_each_message(one_team):
    team = one_team
    ids = [team.plain_send(team.green, team.blue.agent, ack_required=True) for _ in range(2)]
    steps = {"ack": {"thread": "bd-1", "messages": ids}, "gate": {"thread": "bd-1"}}
    ends(team.blue.coordinate({"writers": ["BlueLake", "GreenCastle"], **steps}))
    assert [team.acknowledged(id_) for id_ in ids] == [{"BlueLake"}] * 2


def test_a_single_writer_is_skipped_even_without_a_binding(one_team):
    unbound = one_team.client(home=one_team.folder / "empty")
    ends(unbound.coordinate(request_of(one_team, writers=["BlueLake"])), "skipped")
    ends(unbound.coordinate(request_of(one_team)), "refused", "not_bound")
    assert one_team.rows("agents") == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"writers": ["BlueLake", "bluelake"]}, "distinct"),
        ({"writers": ["RedStone", "GreenCastle"]}, "include the caller"),
        ({"release": {"ids": []}}, "release.ids"),
        ({"gate": {"thread": "bd-42", "extra": 1}}, "gate.extra"),
        ({"send": {"thread": "t", "to": ["A"], "subject": "s", "body": "b"}}, "send.key"),
        ({"reserve": {"paths": ["a"], "reason": "r", "ttl_seconds": 60}}, "reserve.exclusive"),
        (
            {"reserve": {"paths": ["../a"], "exclusive": True, "reason": "r", "ttl_seconds": 60}},
            "reserve.paths",
        ),
    ],
)
def test_a_bad_step_stops_the_call_before_the_first_step(one_team, change, cause):
    receipt = ends(one_team.client().coordinate(request_of(one_team, **change)), "invalid")
    assert cause in receipt.summary
    assert one_team.rows("agents") == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_request_file_reads_as_editors_save_it(one_team, encoding):
    request = request_of(one_team, peer=one_team.green.agent, gate=None)
    file = one_team.folder / "request.json"
    file.write_text(json.dumps(request, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    assert ends(ama("coordinate", "--file", file)).message.body == "Taking auth, café."
