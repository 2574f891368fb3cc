"""Whatever goes wrong, the client gets its denial."""

import os
import subprocess

import pytest

from tests.hooks.firing import answer, edit, fire, reason_in
from tests.support import proxy as faults
from tests.support.team import AMA, Team, shadowing

pytestmark = pytest.mark.with_resident


def test_without_a_server_only_files_outside_pass(shared_servers, tmp_path):
    server = shared_servers("upstream")
    with faults.FaultProxy(server.url) as proxy:
        team = Team(server, tmp_path, url=proxy.url)
        inside = edit("claude", team.repo, "a.py")
        assert "not registered" in fire(team, inside)
        proxy.inject("", faults.hang_before, times=None)
        assert "could not be checked" in fire(team, inside, "unclaimed", "--timeout", "0.3")
    assert "(unavailable)" in fire(team, inside)
    assert fire(team, edit("claude", tmp_path, "shop-notes/a.py"), "held", agent="") is None


def test_bad_input_is_denied_in_the_shape_of_the_client_that_asks(one_team):
    team, env = one_team, one_team.environment("BlueLake")
    given = edit("gemini", team.repo, "a.py")
    assert "not JSON" in fire(team, b"\xff{")
    assert "--sure" in fire(team, given, "held", "--sure", client="gemini")
    assert "not set up" in fire(team, given, client="gemini", env={"AMA_HOME": f"{team.home}2"})
    assert "client: is required" in answer("gemini", [*AMA, "hook"], given, env)
    wrong = [*AMA, "hook", "--client=claude", "--require=held"]
    assert "--client claude" in answer("gemini", wrong, given, env)
    unknown = subprocess.run([*AMA, "hook"], input=b"", capture_output=True)
    assert (unknown.returncode, unknown.stdout) == (2, b"")


def test_input_that_never_ends_is_denied_and_journaled(one_team):
    command = [*AMA, "hook", "--client", "codex", "--require", "held", "--timeout", "2"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | one_team.environment(), **pipes) as hook:
        assert hook.wait(30) == 0
        assert "standard input" in reason_in("codex", hook.stdout.read())
    assert one_team.client().audit_list().entries[-1].operation == "hook"


@pytest.mark.parametrize(
    ("module", "source", "cause"),
    [
        ("pydantic", "print('noise'); raise ImportError('gone')", "gone"),
        ("pydantic", "import os; os.kill(os.getpid(), 9)", "died"),
        # This keeps the interpreter's lock, so no thread beside it could answer.
        ("h11", "import ctypes\nwhile True: ctypes.PyDLL(None).sleep(60)", "did not finish"),
    ],
)
def test_a_broken_installation_denies(one_team, tmp_path, module, source, cause):
    (tmp_path / f"{module}.py").write_text(source)
    given, env = edit("claude", one_team.repo, "a.py"), shadowing(tmp_path)
    assert cause in fire(one_team, given, "held", "--timeout", "1.5", env=env)
