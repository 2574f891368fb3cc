"""The errors that psutil lets out on macOS, raised here for chosen processes."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.backends.am.test_ownership import holding, obstacle
from tests.support.team import CHECKOUT, Team, ends

pytestmark = pytest.mark.slow

ERRORS = (SystemError, OSError, RuntimeError)


def break_reading(patch, read, error, is_chosen):
    # Below psutil's public classes, so that its own loops meet the error too.
    platform = psutil._psplatform
    real = getattr(platform.Process, read)

    def failing(process, *arguments, **options):
        if is_chosen(arguments[0] if read == "__init__" else process.pid):
            raise error("injected")
        return real(process, *arguments, **options)

    patch.setattr(platform.Process, read, failing)
    psutil.process_iter.cache_clear()


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("read", ["__init__", "cmdline"])
def test_other_processes_do_not_hide_the_server(one_team, tmp_path, monkeypatch, read, error):
    server = one_team.server
    break_reading(monkeypatch, read, error, lambda pid: pid != server.pid)
    assert obstacle(server.storage_root).fields["owner"]["pid"] == server.pid
    (tmp_path / "again").mkdir()
    ends(Team(server, tmp_path / "again").client().doctor())


@pytest.mark.parametrize("read", ["cmdline", "cwd", "environ", "net_connections"])
def test_a_server_that_cannot_be_read_is_still_bound(one_team, tmp_path, monkeypatch, read):
    break_reading(monkeypatch, read, SystemError, lambda pid: True)
    (tmp_path / "again").mkdir()
    ends(Team(one_team.server, tmp_path / "again").client().doctor())


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("read", ["cmdline", "environ", "net_connections", "open_files"])
def test_a_half_readable_user_of_the_database_still_owns_it(tmp_path, monkeypatch, read, error):
    database = tmp_path / "storage.sqlite3"
    with holding(database) as holder:
        break_reading(
            monkeypatch, read, error, lambda pid: (pid == holder) != (read == "open_files")
        )
        assert obstacle(tmp_path, database).fields["owner"]["pid"] == holder


def stop_a_tree(read, chosen):
    """Run in a process of its own, because a tree takes all its host's children for its own."""
    from agent_mail_adapter.cli.run import ProcessTree

    reading, writing = os.pipe()
    os.set_inheritable(writing, True)
    tree = ProcessTree(["bash", "-c", f"sleep 60 & echo $$ $! >&{writing}; wait"], os.environ)
    command, grandchild = map(int, os.read(reading, 100).split())
    tree.status_after(0)
    broken = {"stranger": 1, "command": command, "grandchild": grandchild}[chosen]
    with pytest.MonkeyPatch.context() as patch:
        break_reading(patch, read, SystemError, lambda pid: pid == broken)
        # macOS has no /proc, so there psutil asks each process for its parent.
        each = psutil._psplatform.Process
        patch.setattr(psutil, "_ppid_map", lambda: parents(each))
        assert tree.stop(0.2) == 2
    assert tree.status_after(30) == 128 + signal.SIGTERM
    os.close(writing)
    assert os.read(reading, 1) == b""  # The grandchild had the pipe too.


def parents(platform_process):
    found = {}
    for pid in psutil.pids():
        with suppress(psutil.NoSuchProcess):
            found[pid] = platform_process(pid).ppid()
    return found


@pytest.mark.parametrize(
    ("read", "chosen"), [("ppid", "stranger"), ("__init__", "command"), ("status", "grandchild")]
)
def test_a_commands_processes_are_all_stopped(read, chosen):
    script = f"from {__name__} import stop_a_tree; stop_a_tree({read!r}, {chosen!r})"
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True, timeout=45)
