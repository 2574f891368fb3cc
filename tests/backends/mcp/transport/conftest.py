import pytest

from tests.support.proxy import FaultProxy
from tests.support.team import Team


@pytest.fixture
def server(shared_servers):
    """Most faults lie in front of the server, so one release is enough."""
    return shared_servers("upstream")


@pytest.fixture(scope="module")
def lasting(shared_servers, tmp_path_factory):
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path_factory.mktemp("lasting"), url=proxy.url)
        team.proxy = proxy
        team.blue, team.green  # noqa: B018 (registers them)
        yield team


@pytest.fixture
def faulty(lasting):
    """One team for a whole module, with a `proxy` that starts each test without faults."""
    lasting.proxy.calls.clear()
    yield lasting
    lasting.proxy.clear()
