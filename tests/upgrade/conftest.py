import os

import pytest

from tests.admin.support import KEY, KEY_VARIABLE
from tests.upgrade.installation import Installation


@pytest.fixture
def installation(tmp_path, monkeypatch):
    """Nothing in the environment leads to this checkout or to the state folder."""
    for variable in ("PYTHONPATH", "AMA_HOME", "AGENT_MAIL_BYPASS", "AGENT_MAIL_GUARD_MODE"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    return Installation(tmp_path / "venv")
