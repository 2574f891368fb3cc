"""The guard, and commits that have an agent's uncommitted work."""

import pytest

from agent_mail_adapter.work import claims
from agent_mail_adapter.work.agents import Agents
from agent_mail_adapter.work.disk import File
from tests.hooks.guard.support import passes, stopped
from tests.support.servers import git
from tests.support.team import ends
from tests.support.workers import Worker

FILE = "README.md"


@pytest.fixture
def red(checkout):
    checkout.install(prepush=True)
    return Worker(checkout.team.red).write(FILE)


def test_a_claim_stops_an_agent_and_work_stops_it_once(checkout, red):
    for _ in range(2):
        assert f"{FILE}: RedStone is working on it" in stopped(checkout.commit("--all"))
    red.end_turn()
    assert f'work of RedStone in "{FILE}"' in stopped(checkout.commit("--all"))
    assert "ama guard" not in passes(checkout.commit("--all"))


def test_what_the_hook_has_stopped_once_passes(checkout, red):
    red.end_turn()
    green = Worker(checkout.team.green)
    with green.local() as local:
        parts = claims.others_parts(
            local, Agents(local), green.key, [File(str(checkout.top), FILE)], commits=True
        )
        assert claims.not_yet_warned(local, green.key, "commit", parts)
    passes(checkout.commit("--all"))


def test_a_person_is_warned_and_the_commit_ends_the_claim(checkout, red):
    git(checkout.top, "add", FILE)
    said = passes(checkout.commit(AGENT_NAME=""))
    assert f'warning: This commit takes the uncommitted work of RedStone in "{FILE}"' in said
    ends(checkout.team.green.check([FILE], require="unclaimed"))
    checkout.edit("src/a.py")
    assert "BlueLake holds" in stopped(checkout.commit(AGENT_NAME=""))


def test_the_author_commits_in_silence_and_a_push_meets_no_claim(checkout, red):
    checkout.add_remote()
    assert "ama guard" not in passes(checkout.commit("--all", AGENT_NAME="RedStone"))
    red.write(FILE)
    assert "ama guard" not in passes(checkout.git("push", "origin", "HEAD"))
