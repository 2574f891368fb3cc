import json
import signal
import socket
import subprocess

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.sandbox.environment import SandboxError
from agent_mail_adapter.sandbox.server import HOST, Sandbox
from tests.support.running import eventually
from tests.support.servers import RealServer, make_repo
from tests.support.team import AMA, ends


def is_free(port):
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def test_a_kept_sandbox_outlives_a_kill_with_its_data_and_port(tmp_path):
    kept, client = tmp_path / "kept", Client(project=make_repo(tmp_path / "shop"), agent="BlueLake")
    command = [*AMA, "sandbox", "--keep", str(kept), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sandbox:
        try:
            ends(client.bind(**json.loads(sandbox.stdout.readline())))
            ends(client.register(program="pytest", model="none"))
            with pytest.raises(SandboxError, match="already running"):
                Sandbox(keep=kept)
        finally:
            sandbox.send_signal(signal.SIGKILL)
    # The server stops answering before it has let go of its port.
    eventually(lambda: is_free(int((kept / "sandbox.port").read_text())))
    with RealServer("fork", keep=kept):
        assert [agent.name for agent in ends(client.agents()).agents] == ["BlueLake"]
    assert (kept / "root/storage.sqlite3").exists()


def test_a_folder_with_other_files_or_a_port_that_is_taken_is_refused(tmp_path):
    first = Sandbox(keep=tmp_path / "kept")
    first.close()
    with socket.create_server((HOST, first.port)), pytest.raises(SandboxError, match="port"):
        Sandbox(keep=tmp_path / "kept")
    with pytest.raises(SandboxError, match="other files"):
        Sandbox(keep=tmp_path)
