"""The skill, installed from a local clone by the real installers."""

import json
import re
import shutil
import tomllib

import pytest

from tests.support.servers import git, make_repo
from tests.support.team import CHECKOUT


def files_in(folder):
    return {f.relative_to(folder): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


SKILL = files_in(CHECKOUT / "skill/agent-mail")


@pytest.fixture
def clone(tmp_path):
    """What a clone would hold if the working tree were committed."""
    folder = tmp_path / "clone"
    names = git(CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    return folder


def test_skills_add_installs_the_whole_skill(clone, npm, tmp_path):
    project = make_repo(tmp_path / "shop")
    options = ("--skill", "agent-mail", "--agent", "claude-code", "codex", "--yes")
    npm("skills", "add", clone, *options, cwd=project)
    assert len(SKILL) > 1
    for folder in (".claude", ".agents"):
        assert files_in((project / folder / "skills/agent-mail").resolve()) == SKILL


def test_claude_code_validates_and_installs_the_plugin(clone, npm):
    for manifest in ("plugin.json", "marketplace.json"):
        npm("claude", "plugin", "validate", "--strict", clone / ".claude-plugin" / manifest)
    npm("claude", "plugin", "marketplace", "add", clone)
    npm("claude", "plugin", "install", "agent-mail@agent-mail-adapter")
    listed = json.loads(npm("claude", "plugin", "list", "--json").stdout)
    [plugin] = [entry for entry in listed if entry["id"] == "agent-mail@agent-mail-adapter"]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert (plugin["enabled"], plugin["version"]) == (True, project["version"])
    details = npm("claude", "plugin", "details", "agent-mail").stdout
    assert re.search(r"Skills \(1\)\s+agent-mail\b", details), details
