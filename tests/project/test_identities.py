"""An agent has the name that it asked for, or is told that it has not."""

import time

import pytest

from tests.support import over_am
from tests.support.servers import RealServer, make_repo
from tests.support.team import Team, ends, hold

pytestmark = pytest.mark.other_servers
team = over_am.team


def register(client, **options):
    return client.register(**{"program": "pytest", "model": "none"} | options)


@pytest.mark.not_on("rust", why="tests/other_servers has its counterpart")
def test_a_replaced_name_is_refused_and_a_second_try_makes_no_second_agent(team):
    first, second = (register(team.client("alice")) for _ in range(2))
    [row] = team.rows("agents")
    if team.server.kind == "fork":
        assert (first.outcome, second.outcome, row["name"]) == ("ok", "ok", "alice")
        return
    for receipt in (first, second):
        ends(receipt, "refused", "name_replaced")
        assert receipt.agents[0].name == row["name"] != "alice"
        assert row["name"] in receipt.summary


def test_a_name_that_loses_its_hyphen_does_not_take_over_the_plain_one(team):
    ends(register(team.client("GoldHawk"), task="mine"))
    refusal = ends(register(team.client("Gold-Hawk"), task="theirs"), "refused", "name_replaced")
    assert "GoldHawk" in refusal.summary
    assert [row["task_description"] for row in team.rows("agents")] == ["mine"]

    plain = team.plain("register_agent", name="Gold-Hawk", program="p", model="m")
    assert plain["name"] == "GoldHawk"


def test_names_match_in_any_case(team):
    [lease] = ends(hold(team.blue, "src/a.py")).reservations
    shouting = team.client(" BLUELAKE ")
    assert ends(shouting.check(["src/a.py"])).agent == "BlueLake"
    ends(shouting.release([lease.id]))
    assert len(team.rows("agents")) == 1


def test_a_generated_name_is_reported(team):
    name = ends(register(team.client(), generate_name=True)).agent
    assert [row["name"] for row in team.rows("agents")] == [name]


def test_an_unregistered_agent_is_not_created(team):
    ends(hold(team.client("BlueLake"), "src/a.py"), "refused", "not_registered")
    assert team.rows("agents") == []


def test_registering_again_keeps_the_task_unless_one_is_given(team):
    ends(register(team.blue, task="auth"))
    assert ends(register(team.blue, model="next")).agents[0].task == "auth"


def test_refreshing_activity_changes_no_profile(team):
    profile = {"program": "p", "model": "m", "task_description": "t", "attachments_policy": "file"}
    team.plain("register_agent", name=team.blue.agent, **profile)
    ends(hold(team.blue, "src/a.py"))
    [lease] = team.rows("file_reservations")
    team.idle(team.blue, 20)
    [idle] = team.rows("agents")

    ends(team.blue.check(["src/a.py"]))
    [agent] = team.rows("agents")
    assert agent["last_active_ts"] > idle["last_active_ts"]
    assert profile.items() <= agent.items()
    assert team.rows("file_reservations") == [lease]


@pytest.mark.not_on("am", why="this is about one real server's own answers")
def test_a_name_is_not_taken_from_another_project(team):
    ends(hold(team.blue, "src/a.py"))
    namesake = team.client("BlueLake", project=make_repo(team.folder / "other"))
    ends(namesake.bind(**team.binding))

    receipt = register(namesake)
    assert receipt.code == ("name_in_use" if team.server.kind == "fork" else None)
    assert team.live() == [("BlueLake", "src/a.py")]
    ends(team.blue.check(["src/a.py"]))

    team.server.call(
        "register_agent", project_key=str(namesake.project), name="BlueLake", program="p", model="m"
    )
    assert bool(team.live()) == (team.server.kind != "fork")


def test_an_agent_that_only_checks_outlasts_the_idle_sweep(server, tmp_path):
    limits = {
        "FILE_RESERVATION_INACTIVITY_SECONDS": "3",
        "FILE_RESERVATION_ACTIVITY_GRACE_SECONDS": "3",
    }
    with RealServer(server.kind, env=limits) as impatient:
        team = Team(impatient, tmp_path)
        green = team.other_host(team.green.agent)
        ends(hold(green, "new/idle.py"))
        granted = ends(hold(team.blue, "new/busy.py"))
        assert (granted.idle_sweep_at - granted.finished_at).total_seconds() <= 3

        until = time.monotonic() + 5
        while time.monotonic() < until:
            ends(team.blue.check(["new/busy.py"]))
            impatient.read(f"file_reservations/{team.key.replace('/', '-')}", active_only=True)
            time.sleep(0.2)

        assert team.live() == [("BlueLake", "new/busy.py")]
        ends(green.check(["new/idle.py"]), "not_held")
        assert [lease.path for lease in ends(green.status()).lost] == ["new/idle.py"]
