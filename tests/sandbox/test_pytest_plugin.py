"""The fixtures as a user gets them: through the entry point, in a project of their own."""

import re
import subprocess
import sys

import pytest

from tests.support.team import CHECKOUT

pytestmark = pytest.mark.slow

USERS_TESTS = """
import subprocess, sys

import pytest

@pytest.mark.parametrize("round", range(3))
def test_each_test_starts_clean_under_the_same_names(ama_project, round):
    blue, green = ama_project.agent("BlueLake"), ama_project.agent("GreenCastle")
    assert ama_project.agent("BlueLake") is blue
    assert green.inbox().raise_for_outcome().messages == ()
    assert blue.reserve(["src/**"], ttl="5m", exclusive=True, reason="r").outcome == "ok"
    assert blue.send(thread="t", to=["GreenCastle"], subject="s", body="b").outcome == "ok"
    assert len(green.inbox().messages) == 1
    ama = [sys.executable, "-m", "agent_mail_adapter"]
    assert subprocess.call([*ama, "check", "src/a.py", "--agent", "GreenCastle"]) == 10
    if round == 1:
        ama_project.server.stop()
        assert blue.reservations().outcome == "unavailable"
"""


def test_a_users_tests_and_the_manuals_example_get_a_real_server(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/testing.md").read_text(), re.S)
    (tmp_path / "test_manual.py").write_text(example)
    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    command = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "temporary"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout + done.stderr


def test_loading_the_plugin_loads_no_models_and_no_sdk():
    code = "import sys, agent_mail_adapter.sandbox.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic", "mcp", "rich", "sqlite3"} & set(loaded)
