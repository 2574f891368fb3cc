import json
import signal
from contextlib import ExitStack

import pytest
from hypothesis import settings

from agent_mail_adapter.cli import resident as resident_command
from agent_mail_adapter.cli import resident_link
from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.engine import run
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.models.clock import Deadline
from agent_mail_adapter.state import own_server
from tests.support.codes import CODES
from tests.support.proxy import FaultProxy
from tests.support.scripted import PROFILES, Scripted
from tests.support.servers import KINDS, RealServer

pytest.register_assert_rewrite("tests.support.team")
from tests.support import resident, seeds, variants  # noqa: E402
from tests.support.pairs import Pair  # noqa: E402
from tests.support.team import Team, receipt_validator  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

# The test run may ignore these, as under nohup. Children inherit that, but not a handler.
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_configure(config):
    config.pluginmanager.register(variants)
    config.pluginmanager.register(seeds)


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    """No test sees the developer's state or identity, or leaves a background process."""
    monkeypatch.setenv("AMA_HOME", str(tmp_path / "state"))
    for variable in ("AMA_PROJECT", "AGENT_NAME", "AMA_GRANT", "AGENTMAIL_API_KEY"):
        monkeypatch.delenv(variable, raising=False)
    for client in CLIENTS.values():  # An agent may be running the tests.
        for variable in filter(None, (client.shell_variable, client.variable_without_hooks)):
            monkeypatch.delenv(variable, raising=False)
    yield
    # Set-up leaves these running, as it should.
    for depth in ("*", "*/*"):
        for wanted in tmp_path.glob(f"{depth}/{resident_link.WANTED}"):
            resident_command.end(str(wanted.parent))
        for record in tmp_path.glob(f"{depth}/{own_server.FILE}"):
            KeptServer(str(record.parent)).stop(Deadline(30))


@pytest.fixture(scope="session")
def shared_resident(tmp_path_factory):
    home = tmp_path_factory.mktemp("resident")
    with resident.running(home) as pid:
        yield home, pid


@pytest.fixture(autouse=True)
def way(request, tmp_path):
    if getattr(request, "param", None) == "resident":
        resident.share(request.getfixturevalue("shared_resident")[0], tmp_path / "state")


@pytest.fixture(autouse=True)
def valid_receipts(monkeypatch):
    """Every receipt made in this process matches the schema, and none reports a bug."""
    journaled, receipts = run._journaled, []

    def collecting(call, receipt):
        receipts.append(journaled(call, receipt))
        return receipts[-1]

    monkeypatch.setattr(run, "_journaled", collecting)
    yield
    for receipt in receipts:
        receipt_validator().validate(json.loads(receipt.to_json()))
        assert receipt.code in (None, *CODES), "Add it to docs/codes.md."
        assert receipt.code != "internal_error", receipt.summary
        if receipt.code:
            outcomes = set(CODES[receipt.code])
            if outcomes - {"ok", "skipped"}:  # A failure that ends a larger call keeps its code.
                outcomes.add("degraded")
            assert receipt.outcome in outcomes, f"Mend docs/codes.md: {receipt.to_json()}"


@pytest.fixture(scope="session")
def running():
    """The shared servers that have been started, by kind."""
    servers = {}
    yield servers
    for server in servers.values():
        server.close()


@pytest.fixture(scope="module", autouse=True)
def tidy_servers(running):
    yield
    for server in running.values():
        server.forget_projects()


@pytest.fixture(scope="session")
def shared_servers(running):
    """Starts each real server once, on first use. A test that stops one needs its own."""

    def get(kind):
        if kind not in running:
            running[kind] = RealServer(kind, env={"WORKTREES_ENABLED": "1"}).__enter__()
        if kind == "fork":  # There a name belongs to one project, so earlier tests give theirs up.
            running[kind].read("projects")
            running[kind].execute("UPDATE agents SET is_active = 0")
        return running[kind]

    return get


@pytest.fixture
def scripted(shared_servers):
    """Starts scripted servers for one test."""
    real = shared_servers("upstream")
    with ExitStack() as scripts:
        yield lambda differences: scripts.enter_context(Scripted(real, differences))
    real.forget_projects()


@pytest.fixture
def named_server(request, shared_servers):
    def get(name):
        is_real = name in KINDS
        return (
            shared_servers(name) if is_real else request.getfixturevalue("scripted")(PROFILES[name])
        )

    return get


@pytest.fixture(params=[*KINDS, *PROFILES])
def server(request, named_server):
    return named_server(request.param)


@pytest.fixture
def team(server, tmp_path):
    return Team(server, tmp_path)


@pytest.fixture
def one_team(shared_servers, tmp_path):
    """For behaviour that does not depend on the server's release."""
    return Team(shared_servers("upstream"), tmp_path)


@pytest.fixture
def fork_team(shared_servers, tmp_path):
    return Team(shared_servers("fork"), tmp_path)


@pytest.fixture
def pair(server, tmp_path):
    return Pair(server, tmp_path)


@pytest.fixture
def upstream_pair(shared_servers, tmp_path):
    return Pair(shared_servers("upstream"), tmp_path)


@pytest.fixture
def proxy(server):
    with FaultProxy(server.url) as running:
        yield running


@pytest.fixture
def proxied(server, proxy, tmp_path):
    """A team that reaches its server through `proxy`."""
    return Team(server, tmp_path, url=proxy.url)


@pytest.fixture
def faulty(shared_servers, tmp_path):
    """A team and its proxy, for behaviour that does not depend on the server's release."""
    server = shared_servers("upstream")
    with FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        team.blue, team.green  # noqa: B018 (registers them)
        yield team, proxy
