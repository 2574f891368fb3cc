import pytest

from tests.support.scripted import PROFILES
from tests.support.team import Team


@pytest.fixture
def playing(scripted, tmp_path):
    """A team on a scripted server. Each name is a profile or one difference."""

    def team(*names, folder="team", **binding):
        differences = {each for name in names for each in PROFILES.get(name, [name])}
        return Team(scripted(differences), tmp_path / folder, **binding)

    return team
