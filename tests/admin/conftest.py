import shutil
from types import SimpleNamespace

import pytest

from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import bindings
from tests.admin.support import KEY, KEY_VARIABLE, with_operator
from tests.support.servers import RealServer
from tests.support.team import ends, hold, say


@pytest.fixture(autouse=True)
def operator_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)


@pytest.fixture
def keyed(shared_servers, tmp_path):
    return with_operator(shared_servers("upstream"), tmp_path)


@pytest.fixture(scope="session")
def used_mailbox(tmp_path_factory):
    """A team whose upstream server has held mail and a reservation, and is stopped."""
    with RealServer("upstream") as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv(KEY_VARIABLE, KEY)
        team = with_operator(server, tmp_path_factory.mktemp("used"))
        ends(hold(team.blue, "src/**"))
        ends(say(team.blue, team.green.agent))
        server.stop()
        yield team


@pytest.fixture
def stopped(used_mailbox, tmp_path):
    """A private copy of that mailbox and of its state folder."""
    root, home = tmp_path.resolve() / "mail", tmp_path / "state"
    database = root / "storage.sqlite3"
    shutil.copytree(used_mailbox.server.storage_root, root)
    shutil.copytree(used_mailbox.home, home)
    keys = home / "operator-keys.json"
    keys.write_text(keys.read_text().replace(str(used_mailbox.server.storage_root), str(root)))
    with bindings.editing(str(home), Deadline(5)) as bound:
        bound[0] = bound[0]._replace(storage_root=str(root), database=str(database))
    return SimpleNamespace(
        root=root,
        database=database,
        home=home,
        backup=tmp_path / "backups" / "monday",
        python=used_mailbox.server.python,
        admin=type(used_mailbox.admin)(project=used_mailbox.repo, home=home),
        environment=lambda: used_mailbox.environment() | {"AMA_HOME": str(home)},
    )
