"""On a machine with no server, set-up is all that a person runs, also after a reboot."""

import json
import signal
import subprocess

import psutil

from agent_mail_adapter.cli import resident
from agent_mail_adapter.engine.kept_server import KeptServer
from agent_mail_adapter.sandbox.environment import cache_directory
from tests.support.running import eventually
from tests.support.servers import make_repo
from tests_extra.clients.steps import Edit, Mcp
from tests_extra.clients.test_protection import TERMS


def test_two_clients_are_protected_after_set_up_and_after_a_reboot(clients, tmp_path):
    first, second = clients("claude"), clients("opencode")
    shop, home = make_repo(tmp_path.resolve() / "shop"), first.env["AMA_HOME"]
    (file := shop / "a.txt").write_text("old\n")
    done = subprocess.run(
        ["ama-admin", "setup", "--own-server", "--yes", "--client", "claude", "opencode"],
        cwd=shop,
        env=first.env | {"AMA_CACHE": str(cache_directory())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout)["outcome"] == "ok", done.stdout + done.stderr

    def is_denied():
        edit = Edit("a.txt", "old", "new")
        return "BlueLake" in second.run(shop, [edit]).result(edit) and file.read_text() == "old\n"

    reserve = Mcp("reserve", {"paths": ["a.txt"], **TERMS})
    first.run(shop, [reserve], env={"AGENT_NAME": "BlueLake"})
    assert is_denied()

    kept = KeptServer(home)
    server = psutil.Process(int((kept.directory / "running").read_text()))
    warm = psutil.Process(resident._holder(home))
    for process in [warm, *warm.children(recursive=True), server]:
        process.send_signal(signal.SIGKILL)
    eventually(lambda: not kept.is_ready())

    # Only the server knows of the reservation, and only with it can a free file be edited.
    assert is_denied()
    (free := shop / "b.txt").write_text("old\n")
    first.run(shop, [Edit("b.txt", "old", "new")])
    assert free.read_text() == "new\n"
    assert resident._holder(home) not in (None, warm.pid)
