"""SIGKILL before each change that a restore, reset, repair or recovery makes to a folder."""

import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.admin import grants
from agent_mail_adapter.admin.mailbox import layout as stopped_root
from agent_mail_adapter.admin.table import OPERATIONS
from agent_mail_adapter.overview import doctor
from agent_mail_adapter.state import bindings, unfinished
from tests.admin.support import dump, files
from tests.admin.test_files import rebound
from tests.admin.test_repair import bound_to_am
from tests.support import doomed
from tests.support.team import ends

pytestmark = pytest.mark.slow

doomed.processes.set_forkserver_preload([doomed.__name__, __name__])
for _name in ("restore", "reset", "repair", "recover"):
    OPERATIONS[_name].request.model_rebuild()


def _doomed(admin, operation, fields, fatal_step, only=""):
    steps, removals = itertools.count(), itertools.count()

    def watch(event, arguments):
        path = str(arguments[0]) if arguments else ""
        in_tree = event in ("os.remove", "os.rmdir") and not os.path.isabs(path)
        is_step = event == "os.rename" or (
            event in ("os.remove", "shutil.rmtree") and ".ama-" in path
        )
        # Deleting a work folder is a hundred like steps, of which one stands for all.
        is_step = is_step or (in_tree and next(removals) == 5)
        if is_step and only in str(arguments) and next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    grants.require_stopped = lambda call: None
    sys.addaudithook(watch)
    admin.call(operation, **fields).raise_for_outcome()


def killed(admin, step, operation, only="", **options):
    fields = options | {"grant": admin.token(operation, **options)}
    process = doomed.start(_doomed, admin, operation, fields, step, only)
    process.join(60)
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


@pytest.fixture
def scene(stopped, monkeypatch, tmp_path):
    """The database lies outside the root, and both have changed since the backup."""
    monkeypatch.setattr(grants, "require_stopped", lambda call: None)  # It reads every process.
    (outside := tmp_path.resolve() / "data").mkdir()
    for path in stopped.root.glob("storage.sqlite3*"):
        path.rename(outside / path.name)
    stopped.database = outside / "storage.sqlite3"
    rebound(stopped, database=str(stopped.database))
    monkeypatch.setattr(doctor, "CHECKS", [step for step in doctor.CHECKS if step.name != "owner"])
    for bulk in ("hooks", "objects"):  # Each step copies the root several times.
        shutil.rmtree(stopped.root / ".git" / bulk, ignore_errors=True)
    (stopped.root / ".git/objects").mkdir()
    ends(stopped.admin.do("backup", to=stopped.backup))
    stopped.backed_up = mailbox(stopped)
    next(stopped.root.rglob("*.md")).write_text("Written since.")
    with closing(sqlite3.connect(stopped.database)) as database, database:
        database.execute("UPDATE agents SET model = 'since'")
    stopped.before = mailbox(stopped)
    folders = (stopped.root, outside, stopped.home)
    for folder in folders:
        shutil.copytree(folder, tmp_path / "saved" / folder.name)

    def again():
        for folder in folders:
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / "saved" / folder.name, folder)

    stopped.again, stopped.url = again, bindings.load(str(stopped.home))[0].url
    return stopped


def mailbox(scene):
    archive = {path: data for path, data in files(scene.root).items() if "/.ama-" not in str(path)}
    return archive, dump(scene.database) if scene.database.exists() else None


def is_tidy(scene):
    left = [*scene.root.glob(".ama-re*"), *scene.database.parent.glob(".ama-re*")]
    return not left and not unfinished.load(str(scene.root))


def mailbox_name(scene):
    return bindings.load(str(scene.home))[0].mailbox


def assert_it_is_named(scene, operation):
    client = Client(project=scene.admin.project, home=scene.home)
    fresh = Client(project=scene.admin.project, home=scene.home / "fresh")
    url = scene.url
    for receipt in (client.doctor(), client.agents(), fresh.bind(storage_root=scene.root, url=url)):
        assert operation in ends(receipt, "degraded", "mailbox_unfinished").summary
        assert "rebind" not in receipt.to_json()
    ends(scene.admin.preview("rebind"), "degraded", "mailbox_unfinished")
    ends(scene.admin.preview("backup", to=scene.backup.with_name("b")), "degraded")


@pytest.mark.parametrize("operation", ["restore", "reset"])
@pytest.mark.parametrize("remedy", ["recover", "again"])
def test_from_any_step_it_is_undone_or_finished(scene, operation, remedy):
    options = {"destroy": scene.root} | ({"backup": scene.backup} if operation == "restore" else {})
    after = scene.backed_up if operation == "restore" else ({}, None)
    name, endings = mailbox_name(scene), []
    for step in itertools.count():
        if not killed(scene.admin, step, operation, **options):
            break
        if step == 0:  # The record was not in place yet.
            assert mailbox(scene) == scene.before
            continue
        if remedy == "recover":
            assert_it_is_named(scene, operation)
        receipt = scene.admin.do(operation, **options) if remedy == "again" else None
        endings.append(ends(receipt or scene.admin.do("recover")).code)
        is_undone = endings[-1] == "undone"
        assert mailbox(scene) == (scene.before if is_undone else after), step
        assert (mailbox_name(scene) == name) == (is_undone or operation == "reset")
        assert is_tidy(scene)
        scene.again()
    assert len(endings) >= 10
    assert set(endings) == ({None} if remedy == "again" else {"undone", "finished"})


def test_the_recovery_can_be_killed_too(scene):
    options = {"destroy": scene.root, "backup": scene.backup}
    for step in itertools.count():
        assert killed(scene.admin, 2, "restore", only=unfinished.FILE, **options)
        assert mailbox(scene) == scene.backed_up
        if not killed(scene.admin, step, "recover"):
            break
        ends(scene.admin.do("recover"), code="undone")
        assert mailbox(scene) == scene.before
        assert is_tidy(scene)
        scene.again()
    assert step >= 10
    ends(scene.admin.preview("recover"), "refused", "nothing_unfinished")


def test_a_repair_that_is_killed_before_its_check_is_undone(scene):
    bound_to_am(scene, "UPDATE agents SET model = 'mended'")
    endings = []
    for step in itertools.count(1):
        if not killed(scene.admin, step, "repair", only=".ama-"):
            break
        assert_it_is_named(scene, "repair")
        endings.append(ends(scene.admin.do("recover")).code)
        assert (mailbox(scene) == scene.before) == (endings[-1] == "undone")
        assert is_tidy(scene)
        scene.again()
        bound_to_am(scene, "UPDATE agents SET model = 'mended'")
    assert endings[:3] == ["undone", "undone", "finished"]


def test_work_that_runs_under_another_state_folder_is_left_to_it(scene):
    assert killed(scene.admin, 3, "reset", destroy=scene.root)
    with stopped_root.alone_on(str(scene.root)):
        ends(scene.admin.do("recover"), "degraded", "mailbox_busy")


def test_what_the_first_release_left_is_named_and_does_not_stop_a_restore(scene):
    (old := scene.root / ".ama-restore-x1y2z3" / "old").mkdir(parents=True)
    (scene.root / ".git").rename(old / ".git")
    receipt = Client(project=scene.admin.project, home=scene.home).doctor()
    assert str(old.parent) in ends(receipt, "degraded", "mailbox_unfinished").to_json()
    ends(scene.admin.do("restore", backup=scene.backup, destroy=scene.root))
    assert mailbox(scene) == scene.backed_up


def write_and_crash(database, statement):
    """As a server does that is killed: the row is only in the log."""
    script = (
        "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1], isolation_level=None); "
        "c.execute('PRAGMA journal_mode = WAL'); c.execute(sys.argv[2]); os._exit(0)"
    )
    subprocess.run([sys.executable, "-S", "-c", script, database, statement], check=True)


@pytest.mark.parametrize("before_moving", ["/new/", "/new/storage"])
def test_what_is_written_to_half_a_mailbox_is_set_aside(scene, before_moving):
    write_and_crash(scene.database, "UPDATE agents SET model = 'logged'")
    assert killed(scene.admin, 0, "restore", before_moving, backup=scene.backup, destroy=scene.root)
    write_and_crash(scene.database, "CREATE TABLE meanwhile (id)")
    (scene.root / ".gitattributes").write_text("Meanwhile.")
    receipt = ends(scene.admin.do("recover"), code="undone")
    [kept] = scene.database.parent.glob(".ama-displaced-*")
    assert str(kept) in receipt.observed[-1]
    assert list(dump(kept / "files/storage.sqlite3")) == ["meanwhile"]
    assert b"Meanwhile." in files(*scene.root.glob(".ama-displaced-*")).values()
    assert mailbox(scene)[0] == scene.before[0]
    assert all("logged" in agent for agent in dump(scene.database)["agents"][1])
