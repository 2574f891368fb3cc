"""The demo and the sandbox, as installed."""

import json
import os
import signal
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from agent_mail_adapter.sandbox.environment import cache_directory
from tests.manual.pages import blocks
from tests.support.team import AMA, CHECKOUT, ama, ends, parsed_receipt

pytestmark = [pytest.mark.slow, pytest.mark.other_servers]


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The temporary folder of the commands under test."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path / "tmp"


def test_the_demo_runs_from_a_wheel_installed_outside_the_checkout(tmp_path, scratch):
    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd=tmp_path)

    uv("build", "--wheel", "--python", sys.executable, "--out-dir", "dist", CHECKOUT)
    [wheel] = tmp_path.glob("dist/*.whl")
    shipped = {"py.typed", "schemas/receipt.json", "skill/agent-mail/SKILL.md"}
    assert {f"agent_mail_adapter/{name}" for name in shipped} <= set(
        zipfile.ZipFile(wheel).namelist()
    )
    uv("venv", "--python", sys.executable, "venv")
    uv("pip", "install", "--python", "venv", wheel)
    before = set(os.listdir(scratch))

    demo = [tmp_path / "venv/bin/ama", "demo", "--json"]
    played = subprocess.run(demo, cwd=tmp_path, stdout=subprocess.PIPE, text=True, check=True)
    story = [(r.operation, r.outcome) for r in map(parsed_receipt, played.stdout.splitlines())]
    assert story == [
        ("saved restore", "ok"),
        ("conflicts", "conflict"),
        ("reserve", "ok"),
        ("reserve", "conflict"),
        ("send", "ok"),
        ("gate", "ack_pending"),
        ("ack", "ok"),
        ("gate", "ok"),
        ("release", "ok"),
        ("demo", "ok"),
    ]
    assert not [name for name in set(os.listdir(scratch)) - before if name.startswith("ama-")]


def test_the_demo_tells_what_the_manual_quotes_and_leaves_the_users_home_alone(tmp_path, scratch):
    (home := tmp_path / "user").mkdir()
    env = os.environ | {"HOME": str(home), "AMA_CACHE": str(cache_directory())}
    env["CLAUDE_CONFIG_DIR"] = str(home / "claude")
    played = subprocess.run([*AMA, "demo"], env=env, stdout=subprocess.PIPE, text=True, check=True)
    story = " ".join(played.stdout.split())
    for page in ("agents.md", "conflicts.md"):
        assert " ".join(blocks(CHECKOUT / "docs" / page, "text")[0].split()) in story
    assert 'BlueLake is told: Your uncommitted changes to "src/auth/login.py"' in story
    assert str(scratch) not in story
    assert list(home.iterdir()) == []


def test_ctrl_c_ends_the_demo_with_a_receipt_and_leaves_nothing(scratch):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*AMA, "demo", "--json"], **pipes) as demo:
        assert any(line.startswith("Starting") for line in demo.stderr)
        demo.send_signal(signal.SIGINT)
        ends(parsed_receipt(demo.communicate()[0]), "degraded", "interrupted")
    assert not list(scratch.glob("ama-*"))


def test_the_sandbox_serves_a_bound_project_until_ctrl_c(scratch):
    with subprocess.Popen([*AMA, "sandbox", "--json"], stdout=subprocess.PIPE) as sandbox:
        try:
            places = json.loads(sandbox.stdout.readline())
            env = {"AMA_HOME": places["home"], "AMA_PROJECT": places["project"]}
            ends(ama("register", "--generate-name", "--program=p", "--model=m", env=env))
        finally:
            sandbox.send_signal(signal.SIGINT)
    assert sandbox.returncode == 0
    assert not list(scratch.glob("ama-*"))
