from contextlib import ExitStack

import pytest

from tests.hooks.sessions import Session, set_up
from tests.support import resident
from tests.support.team import Team
from tests.work.support import FILES, IDENTITY


@pytest.fixture
def team(shared_servers, shared_resident, tmp_path):
    team = Team(shared_servers("upstream"), tmp_path, files=FILES)
    resident.share(shared_resident[0], team.home)
    set_up(team)
    return team


@pytest.fixture
def start(team):
    """Start a client, whose agent has this name."""
    with ExitStack() as running:

        def started(name, **options):
            options = IDENTITY | {"AGENT_NAME": name} | options
            return running.enter_context(Session(team, name.lower(), **options))

        yield started


@pytest.fixture
def blue(start):
    return start("BlueLake")


@pytest.fixture
def red(start):
    return start("RedStone")
