"""Here `team` is also bound to the stand-in `am`, so that one set of tests holds both surfaces to
the same rules."""

import pytest

from tests.core.over_am import is_run
from tests.support.am import DIALECTS
from tests.support.scripted import PROFILES
from tests.support.servers import KINDS
from tests.support.team import AmTeam, Team

AM = {f"am-{dialect}": dialect for dialect in DIALECTS}


@pytest.fixture(params=[*KINDS, *PROFILES, *AM])
def team(request, shared_servers, named_server, tmp_path):
    if request.param in AM:
        return AmTeam(shared_servers("upstream"), tmp_path, AM[request.param])
    return Team(named_server(request.param), tmp_path)


def pytest_collection_modifyitems(config, items):
    def is_left_out(item):
        team = item.callspec.params.get("team") if hasattr(item, "callspec") else None
        return team in AM and not is_run(item.originalname, AM[team])

    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item)])
    items[:] = [item for item in items if not is_left_out(item)]
