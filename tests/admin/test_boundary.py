import os
import shutil
import subprocess
import sys

import pytest

from agent_mail_adapter.admin.command import COMMANDS as ADMIN_COMMANDS
from agent_mail_adapter.admin.table import OPERATIONS as ADMIN_OPERATIONS
from agent_mail_adapter.cli.main import dispatch
from agent_mail_adapter.cli.table import COMMANDS
from agent_mail_adapter.models.outcome import refused
from tests.support.team import CHECKOUT

LINT = "from importlinter.cli import lint_imports_command as lint; lint(['--no-cache'])"


def test_the_import_contract_holds_and_a_planted_import_breaks_it(tmp_path):
    package = shutil.copytree(
        CHECKOUT / "adapter/agent_mail_adapter",
        tmp_path / "agent_mail_adapter",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    shutil.copy(CHECKOUT / "pyproject.toml", tmp_path)

    def lint():
        env = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
        command = [sys.executable, "-c", LINT]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    assert (clean := lint()).returncode == 0, clean.stdout + clean.stderr
    (package / "mail/planted.py").write_text(
        "def later():\n    from agent_mail_adapter.admin import grants\n"
    )
    assert (broken := lint()).returncode == 1
    assert "agent_mail_adapter.mail.planted" in broken.stdout


def test_no_coordination_command_has_an_admin_operation_s_name():
    assert not set(COMMANDS) & set(ADMIN_OPERATIONS)


def refuse(project):
    """Set-up needs no grant, and would look at this machine's clients and servers."""
    raise refused("not_a_repository", project)


@pytest.mark.parametrize("name", ADMIN_OPERATIONS)
def test_each_example_is_a_valid_request(name, monkeypatch, capsys):
    monkeypatch.setenv("AMA_PROJECT", str(CHECKOUT))
    monkeypatch.setenv("AMA_OPERATOR_KEY", "a key")
    monkeypatch.setattr("agent_mail_adapter.admin.setup.install.repository_at", refuse)
    words = ADMIN_COMMANDS[name].example.replace("/srv/shop", str(CHECKOUT)).split()[1:]
    assert dispatch(words, "ama-admin", "", ADMIN_COMMANDS) == 16, capsys.readouterr().out
