"""The server that set-up keeps, and taking everything back."""

import os
import re
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.admin import terminal
from agent_mail_adapter.backends.access import port_of, token_saved_in
from agent_mail_adapter.backends.mcp import projects
from agent_mail_adapter.backends.ownership import python_servers
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.project import installed_guard
from agent_mail_adapter.sandbox.environment import install
from agent_mail_adapter.state import bindings, setups
from tests.admin.setup_support import User
from tests.hooks.sessions import Session
from tests.support.running import eventually
from tests.support.team import AMA, ama, ends, parsed_receipt

pytestmark = pytest.mark.slow

FORK_ADJECTIVES = "Red Orange Pink Black Purple Blue Brown White Green Chartreuse Lilac Fuchsia"
FORK_NOUNS = "Stone Lake Dog Creek Pond Cat Bear Mountain Hill Snow Castle"


@pytest.fixture
def person(shared_servers, tmp_path, monkeypatch):
    """Has no server in sight, agrees to each plan, and has a download made of links."""
    installed = install().parent.parent
    download = tmp_path / "cache" / "servers" / installed.name
    download.mkdir(parents=True)
    for entry in installed.iterdir():
        (download / entry.name).symlink_to(entry)
    user = User(shared_servers("upstream"), tmp_path, monkeypatch).unfired()
    monkeypatch.setenv("AMA_CACHE", str(tmp_path / "cache"))
    user.servers, user.download, user.shown = [], download, []
    user.kept = KeptServer(str(user.team.home))
    monkeypatch.setattr(terminal, "opened", lambda *_: open(os.devnull))  # noqa: SIM115
    monkeypatch.setattr(terminal, "ask", lambda lines, *_, **__: user.shown.extend(lines) or "yes")
    return user


def processes(kept):
    return [s.pid for s in python_servers() if s.storage_root == str(kept.storage_root)]


def kill(kept):
    [pid] = processes(kept)
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not kept.is_ready())


def test_a_kept_server_comes_back_once_and_goes_with_everything_else(person, monkeypatch):
    kept, home, before = person.kept, str(person.team.home), person.files()
    monkeypatch.setenv("MODEL_API_KEY", "not for the server")
    shop, yard = person.other_repository("shop"), person.other_repository("yard")
    ends(shop.setup(clients=["claude"], yes=True), "unavailable", "no_server")
    ends(shop.setup(clients=["claude"], own_server=True, url="http://127.0.0.1:1/"), "invalid")
    ends(person.set_up("claude", own_server=True), "refused", "already_bound")
    assert not kept.directory.exists()
    ends(person.admin.do("unbind"))

    url = ends(shop.setup(clients=["claude"])).binding.url
    assert "keep a server in the background" in " ".join(person.shown)
    assert installed_guard.guarded_hooks(str(shop.project))
    blue = Client(project=shop.project, home=home, agent="BlueLake")
    ends(blue.register(program="test", model="none"))
    ends(blue.reserve(["a.py"], ttl="15m", exclusive=True, reason="r"))
    token, server = token_saved_in(str(kept.env_file)), psutil.Process(*processes(kept))
    assert "MODEL_API_KEY" not in server.environ()
    assert token not in " ".join(server.cmdline()) + kept.log.read_text()
    assert kept.env_file.stat().st_mode & 0o077 == 0
    assert {each.laddr.ip for each in server.net_connections("tcp")} == {"127.0.0.1"}
    stranger = Client(project=yard.project, home=Path(home).with_name("stranger"))
    ends(stranger.bind(storage_root=kept.storage_root, url=url), "refused", "unauthorized")
    detail = ends(blue.doctor()).checks[0].detail
    assert str(kept.log) in detail and f"end process {server.pid}," in detail

    server.suspend()
    try:
        ends(Client(project=shop.project, home=home, timeout=0.5).agents(), "degraded", "timeout")
        assert processes(kept) == [server.pid]
    finally:
        kill(kept)
    with monkeypatch.context() as patch:
        patch.setenv("CODEX_SANDBOX", "1")
        ends(blue.agents(), "unavailable", "sandboxed")
    assert processes(kept) == []

    with socket.create_server(("127.0.0.1", port_of(url))) as squatter:
        with ThreadPoolExecutor(6) as pool:
            clients = [Client(project=shop.project, home=home) for _ in range(6)]
            for receipt in pool.map(Client.reservations, clients):
                assert [each.path for each in ends(receipt).reservations] == ["a.py"]
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()
    assert len(processes(kept)) == 1
    assert bindings.load(home)[0].url == kept.url() != url
    assert ends(yard.setup(clients=["gemini"], yes=True)).binding.url == kept.url()
    assert "goes on running" in " ".join(ends(yard.do("setup", undo=True)).observed)
    ends(blue.agents())

    receipt = ends(yard.do("setup", undo=True, all=True))
    assert str(kept.storage_root) in receipt.summary and kept.database.exists()
    assert processes(kept) == bindings.load(home) == setups.load(home) == []
    assert not installed_guard.installed_scripts(installed_guard.Repository(str(shop.project)))
    assert person.files() == before and not person.download.exists()
    assert "`ama resident start`" in ends(ama("resident", "status"), "unavailable").summary
    assert "change nothing" in ends(yard.preview("setup", undo=True, all=True)).observed[0]


def test_a_session_starts_it_undoing_stops_it_and_a_failed_start_says_why(person):
    kept, shop = person.kept, person.other_repository("shop")
    ends(shop.setup(clients=["claude"], own_server=True, no_resident=True, yes=True))
    client = Client(project=shop.project, home=person.team.home)
    ends(shop.setup(yes=True), code="already_set_up")
    kill(kept)
    with kept.held_down():  # As during a backup.
        brief = Client(project=shop.project, home=person.team.home, timeout=0.3)
        ends(brief.agents(), "unavailable", "unreachable")
        checks = {each.name: each.result for each in brief.doctor().checks}
        assert (checks["server"], checks["endpoint"]) == ("failed", "unknown")
    assert processes(kept) == []
    with Session(SimpleNamespace(repo=shop.project, home=person.team.home), "one") as session:
        session.fire("SessionStart", source="startup")
        eventually(kept.is_ready)
    ends(shop.do("setup", undo=True))
    assert processes(kept) == [] and kept.url() is None and kept.database.exists()

    (person.download / "lib").unlink()
    failed = shop.setup(clients=["claude"], own_server=True, no_resident=True, yes=True)
    assert "ended while starting" in ends(failed, "unavailable", "unreachable").summary
    assert "mcp_agent_mail" in kept.log.read_text()
    ends(client.agents(), "refused", "not_bound")


def test_no_session_lacks_a_name_on_the_kept_server(person):
    teams = []
    for name in ("shop", "yard"):
        admin = person.other_repository(name)
        ends(admin.setup(clients=["claude"], own_server=True, no_resident=True, yes=True))
        teams.append(SimpleNamespace(repo=admin.project, home=person.team.home))
    shop, yard = teams
    given = [(shop, "Ann"), (yard, "Ann2"), (shop, "Ann"), (yard, "Ann2")]
    for number, (team, name) in enumerate(given):
        with Session(team, f"named-{number}", AGENT_NAME="Ann") as session:
            assert session.edit(f"{number}.txt") is None
            assert parsed_receipt(session.run([*AMA, "whoami"])[1]).agent == name

    drawn = product([*FORK_ADJECTIVES.split(), "Amber"], [*FORK_NOUNS.split(), "Wren"])
    with closing(sqlite3.connect(person.kept.database)) as database, database:
        database.execute("CREATE TEMP TABLE one AS SELECT * FROM agents WHERE name = 'Ann'")
        for words in drawn:
            database.execute("UPDATE one SET id = NULL, name = ?", ["".join(words)])
            database.execute("INSERT INTO agents SELECT * FROM one")
    with Session(yard, "late") as session:
        assert session.edit("late.txt") is None
    person.patch.setattr(projects, "_ADJECTIVES", "Amber")
    person.patch.setattr(projects, "_NOUNS", "Wren")
    for team in teams:  # One has that name itself, and the other would retire it.
        client = Client(project=team.repo, home=team.home)
        made = ends(client.register(program="test", model="none", generate_name=True))
        assert re.fullmatch(r"AmberWren\d+", made.agent)
    ends(Client(project=shop.repo, home=shop.home, agent="AmberWren").whoami())


def test_admin_operations_leave_another_program_on_the_port_alone(person):
    kept, shop = person.kept, person.other_repository("shop")
    ends(shop.setup(clients=["claude"], own_server=True, no_resident=True, yes=True))
    kill(kept)
    with socket.create_server(("127.0.0.1", port_of(kept.url()))) as squatter:
        assert "start its server" not in ends(shop.do("reset", destroy=kept.storage_root)).summary
        ends(shop.do("rebind"), "refused", "binding_changed")
        ends(shop.do("rebind"), code="new_mailbox")
        squatter.setblocking(False)
        with pytest.raises(BlockingIOError):
            squatter.accept()


def test_one_roots_key_does_not_take_back_anothers_repositories(person, shared_servers):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.defpath)
        patch.delenv("HOME")
        patch.delenv("AMA_CACHE")
        other = shared_servers("fork")
    ends(person.admin.grant("setup", by="operator", undo=True, all=True))
    assert person.shown == []
    second = Client(project=person.other_repository().project, home=person.team.home)
    ends(second.bind(storage_root=other.storage_root, url=other.url))
    ends(person.admin.grant("setup", by="operator", undo=True, all=True))
    assert person.shown
