import pytest

from tests.support.team import Team


@pytest.fixture
def fork_team(shared_servers, tmp_path):
    return Team(shared_servers("fork"), tmp_path)
