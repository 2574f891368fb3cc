"""A file that says `team = over_am.team` also runs over the stand-in `am`, so that one set of tests
holds both surfaces to the same rules. A new test runs in the first dialect."""

import pytest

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
