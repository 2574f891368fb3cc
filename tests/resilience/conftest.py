import pytest

from tests.support.proxy import FaultProxy
from tests.support.team import Team


@pytest.fixture
def faulty(shared_servers, tmp_path):
    """A team and its proxy, for behaviour that does not depend on the server's release."""
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        team.blue, team.green  # noqa: B018 (registers them)
        yield team, proxy
