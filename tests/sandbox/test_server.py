import json
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agent_mail_adapter.sandbox.environment import SandboxError
from agent_mail_adapter.sandbox.server import Sandbox
from tests.support.servers import KINDS, RealServer, ToolError, make_repo

pytestmark = pytest.mark.slow

# Its server has not finished starting: the parent waits for it until a signal arrives.
PARENT = """
import json, threading, time
from agent_mail_adapter.sandbox.server import Sandbox

def announce():
    while not sandbox.running:
        time.sleep(0.02)
    print(json.dumps([sandbox.pid, str(sandbox.directory)]), flush=True)

sandbox = Sandbox()
threading.Thread(target=announce, daemon=True).start()
with sandbox:
    time.sleep(60)
"""


@pytest.mark.parametrize(("kind", "default_layout"), list(zip(KINDS, [False, True], strict=True)))
def test_a_server_is_private_survives_a_crash_and_leaves_nothing(
    kind, default_layout, tmp_path, monkeypatch
):
    project = str(make_repo(tmp_path / "repo"))
    server = RealServer(kind, token="secret", path="/api/", default_layout=default_layout)
    assert server.python.exists()
    monkeypatch.setenv("OPENAI_API_KEY", "mine")
    monkeypatch.setenv("http_proxy", server.url)
    with pytest.raises(ZeroDivisionError), server:
        process = psutil.Process(server.pid)
        assert not {"OPENAI_API_KEY", "http_proxy"} & set(process.environ())
        assert Path(process.environ()["HOME"]).is_relative_to(server.directory)
        assert "secret" not in " ".join(process.cmdline()) + server.log.read_text("utf-8")

        slug = server.call("ensure_project", human_key=project)["slug"]
        assert (server.storage_root / "projects" / slug).is_dir()
        assert server.database.is_relative_to(server.storage_root) != default_layout
        with pytest.raises(ToolError, match="BlueLake"):
            server.call(
                "file_reservation_paths", project_key=slug, agent_name="BlueLake", paths=["a"]
            )
        with monkeypatch.context() as patch, pytest.raises(ToolError, match="401"):
            patch.setattr(server, "token", None)
            server.call("health_check")

        url = server.url
        (server.stop if default_layout else server.kill)()
        assert not process.is_running()
        assert server.execute("UPDATE projects SET human_key = ?", "/moved") == 1
        server.start()
        process = psutil.Process(server.pid)
        assert server.url == url
        assert server.read(f"project/{slug}")["human_key"] == "/moved"
        assert server.sql("SELECT slug FROM projects") == [{"slug": slug}]
        raise ZeroDivisionError
    assert not process.is_running()
    assert not server.directory.exists()


def test_a_failed_start_gives_the_servers_own_words():
    sandbox = Sandbox(env={"GIT_PYTHON_GIT_EXECUTABLE": "no-such-git"})
    with pytest.raises(SandboxError, match="GIT_PYTHON_REFRESH"), sandbox:
        pass
    assert not sandbox.directory.exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_server_and_its_files_end_with_the_parent(ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", PARENT], **pipes) as parent:
        pid, directory = json.loads(parent.stdout.readline())
        server = psutil.Process(pid)
        parent.send_signal(ending)
    # Where nothing reaps orphans, an ended process stays listed.
    for _ in range(300):
        _, alive = psutil.wait_procs([server], timeout=0.1)
        if not alive or server.status() == psutil.STATUS_ZOMBIE:
            break
    else:
        server.kill()
        pytest.fail("The server outlived its parent.")
    assert not Path(directory).exists()
