import subprocess

import pytest

from tests.conftest import *  # noqa: F403
from tests_extra import programs


@pytest.fixture
def npm(tmp_path):
    """`npm("skills", "add", ...)` runs a program of package.json, and returns the ended process."""
    if not programs.npm_packages_are_installed():
        pytest.fail("The npm packages are not installed; run `python3 scripts/test_extra.py`.")
    home = tmp_path / "home"
    home.mkdir(exist_ok=True)

    def run(program, *arguments, cwd=tmp_path, env=None, check=True):
        done = subprocess.run(
            [programs.NPM_PROGRAMS / program, *map(str, arguments)],
            cwd=cwd,
            env=programs.npm_environment(home) | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=120,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    return run
