from contextlib import closing

import pytest

from tests_extra import programs
from tests_extra.clients.kinds import KINDS
from tests_extra.clients.running import RealClient
from tests_extra.clients.terminal import Desk


@pytest.fixture
def clients(tmp_path):
    """`clients("codex")` is that client. All share one home, and trust `shop` and `yard`."""
    if not programs.npm_packages_are_installed():
        pytest.fail("The npm packages are not installed; run `python3 scripts/test_extra.py`.")
    folder, made = tmp_path.resolve(), {}

    def get(name):
        if name not in made:
            made[name] = RealClient(
                KINDS[name], folder / "home", trusted=[folder / "shop", folder / "yard"]
            )
            made[name].env["AMA_HOME"] = str(folder / "state")
        return made[name]

    yield get
    for client in made.values():
        client.close()


@pytest.fixture(params=KINDS)
def client(request, clients):
    return clients(request.param)


@pytest.fixture
def desk(client):
    """The client's terminals."""
    with closing(Desk(client)) as made:
        yield made
