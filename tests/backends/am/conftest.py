import pytest

from tests.support.team import AmTeam


@pytest.fixture
def am_team(shared_servers, tmp_path):
    """Makes a team on a stand-in of this dialect, without these commands or flags."""

    def make(dialect="help", **options):
        return AmTeam(shared_servers("upstream"), tmp_path, dialect, **options)

    return make


@pytest.fixture
def team(am_team):
    return am_team()
