"""What set-up writes harms no other tool, wherever the settings are kept and whatever is lost."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from agent_mail_adapter.coding_clients import installation, launcher
from agent_mail_adapter.state import bindings, setups
from tests.admin.setup_support import ALL, User
from tests.support.servers import git, make_repo
from tests.support.team import ends

pytestmark = pytest.mark.slow

CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"
SAVE = """\
import os, sys
from agent_mail_adapter.admin.setup.user_files import UserFile
file = UserFile(sys.argv[1])
file.text = sys.argv[2]
{first}
file.save(expected=file.before)
"""


@pytest.fixture
def user(shared_servers, tmp_path, monkeypatch):
    return User(shared_servers("upstream"), tmp_path, monkeypatch).unfired()


def run(user, command, given="", **variables):
    env = os.environ | {"PATH": os.defpath} | variables
    options = {"cwd": user.repo, "env": env, "capture_output": True, "text": True}
    return subprocess.run(command, input=given, **options)


def fire(user, name, fields=(), **variables):
    command = user.read(GEMINI)["hooks"][name][0]["hooks"][0]["command"]
    event = {"hook_event_name": name, "cwd": str(user.repo), **dict(fields)}
    done = run(user, ["sh", "-c", command], json.dumps(event), **variables)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout or "{}")


def test_tracked_settings_get_entries_that_hold_nothing_of_this_machine(user):
    make_repo(user.home, {CLAUDE: "{}\n", ".claude.json": "{}\n", CODEX: "", GEMINI: "{}\n"})
    ends(user.set_up(*ALL))
    git(user.home, "add", "--all", "--", ".", ":!.local")
    added = git(user.home, "diff", "--cached")
    assert all(f"--client {client}" in added for client in ALL)
    assert not any(str(own) in added for own in (user.team.folder, sys.prefix))
    assert fire(user, "SessionStart", HOME=str(user.bin)) == {}  # As on another machine.


def test_the_usual_state_folder_has_one_launchers_name_on_linux_and_macos(monkeypatch):
    for home, folder in (
        ("/home/a", ".local/state"),
        ("/Users/B c", "Library/Application Support"),
    ):
        monkeypatch.setenv("HOME", home)
        name = launcher.name(f"{home}/{folder}/agent-mail-adapter")
        assert name == "~/.local/share/agent-mail-adapter/launcher.sh"


def test_once_ama_is_gone_the_hooks_pass_and_the_person_is_told(user, monkeypatch):
    program = user.bin / "ama"
    program.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "argv", [str(user.bin / "ama-admin")])
    ends(user.set_up("gemini"))
    settings = user.read(GEMINI)
    program.unlink()
    assert fire(user, "BeforeAgent") == fire(user, "BeforeTool") == {}
    assert launcher.path(str(user.team.home)) in fire(user, "SessionStart")["systemMessage"]
    ends(user.set_up("gemini"))
    assert user.read(GEMINI) == settings  # So an approval of the hooks still holds.


def test_a_projects_python_settings_reach_no_hook_server_or_command(user):
    ends(user.set_up("gemini"))
    for module in ("json", "select", "typing", "pydantic"):
        (user.repo / f"{module}.py").write_text("raise SystemExit(9)")
    project = {"PYTHONPATH": f"{user.repo}:", "PYTHONHOME": "/nowhere"}
    edit = {"session_id": "s", "tool_name": "write_file", "tool_input": {"file_path": "new.py"}}
    assert "decision" not in fire(user, "BeforeTool", edit, **project)
    server = user.read(GEMINI)["mcpServers"]["ama"]
    assert run(user, [server["command"], *server["args"]], **project).returncode == 0
    for module in ("cli.start", "admin.start"):
        start = f"from agent_mail_adapter.{module} import main; main()"
        done = run(user, [sys.executable, "-Pc", start, "--help"], PYTHONPATH=f"{user.repo}:")
        assert "usage: ama" in done.stdout


@pytest.mark.parametrize("is_upgraded", [True, False])
def test_entries_of_release_0_2_are_upgraded_and_undone(user, is_upgraded):
    home, program = str(user.team.home), os.path.join(sysconfig.get_path("scripts"), "ama")
    command = f"AMA_HOME={shlex.quote(home)} {program} hook event --client codex"
    hooks = user.save(".codex/hooks.json", {"hooks": {"Stop": [{"hooks": [{"command": command}]}]}})
    table = f'command = "{program}"\nargs = ["serve"]\nenv = {{AMA_HOME = "{home}", MINE = "1"}}\n'
    config = user.save(CODEX, f"[mcp_servers.ama]\n{table}")
    marks = [
        installation.Mark("codex", "hook", str(hooks), ["hooks", "Stop"], "json", "")._asdict(),
        installation.Mark(
            "codex", "server", str(config), ["mcp_servers", "ama"], "toml", ""
        )._asdict(),
    ]
    record = {"programs": {"codex": [program]}, "marks": marks, "blanks": {}, "folders": []}
    Path(home, installation.FILE).write_text(json.dumps({"format": 1, **record}))
    setups.store(home, [setups.Setup(str(user.repo), ["codex"])])
    if is_upgraded:
        ends(user.set_up("codex"))
        assert len(user.read(hooks)["hooks"]["Stop"]) == 1
        assert tomllib.loads(config.read_text())["mcp_servers"]["ama"]["env"] == {"MINE": "1"}
        assert program not in hooks.read_text() + config.read_text()
    ends(user.undo())
    assert ("--client" in hooks.read_text(), config.read_text()) == (False, "")


def test_a_settings_file_that_is_a_mount_point_is_written_in_place(tmp_path):
    if sys.platform != "linux" or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("This user cannot mount a file.")
    outside, inside = tmp_path / "outside", tmp_path / "inside"
    outside.write_text('{"a": 1}')
    inside.touch()
    mount = ["unshare", "-rm", "sh", "-c", 'mount --bind outside inside && exec "$@"', "sh"]
    for text in ('{"a": 1, "b": 2}', "{}"):
        save = [sys.executable, "-c", SAVE.format(first=""), inside, text]
        subprocess.run([*mount, *save], cwd=tmp_path, check=True)
        assert outside.read_text() == text
    assert not list(tmp_path.glob(".*ama-new"))


def test_a_hard_link_to_a_dotfile_stays_one(user):
    os.link(user.save(".claude.json", "{}"), user.home / "dotfile")
    ends(user.set_up("claude"))
    assert "ama" in user.read("dotfile")["mcpServers"]


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_killed_set_up_leaves_no_copy_of_a_settings_file(user, step):
    file = user.save(".claude.json", {"key": "s3cret"})
    script = SAVE.format(first=f"os.{step} = lambda *_: os.kill(os.getpid(), 9)")
    assert run(user, [sys.executable, "-c", script, file, file.read_text()]).returncode == -9
    if step == "replace" or sys.platform != "linux":  # By then the draft has a name.
        ends(user.set_up("claude"))
    assert [path for path, data in user.files().items() if b"s3cret" in (data or b"")] == [file]


def spoiled(value):
    """Yield the value with each of its parts in turn replaced by one of a wrong type."""
    yield [5] if isinstance(value, str | int | float | None) else "text"
    if isinstance(value, dict):
        for key in value if len(value) < 20 else ():
            yield from (value | {key: wrong} for wrong in spoiled(value[key]))
    elif isinstance(value, list) and value:
        yield from ([wrong, *value[1:]] for wrong in spoiled(value[0]))


@pytest.mark.parametrize("name", [setups.FILE, installation.FILE, bindings.FILE])
def test_a_damaged_document_is_named_and_kept_and_undoing_has_a_way_through(user, name):
    ends(user.set_up("gemini"))
    file, before = user.team.home / name, user.files()
    whole = file.read_text()
    for text in ("", whole[:-9], "[" * 100_000, *map(json.dumps, spoiled(json.loads(whole)))):
        file.write_text(text)
        for receipt in (user.set_up("gemini"), user.admin.preview("setup", undo=True)):
            summary = ends(receipt, "refused", "damaged_state").summary
            assert str(file) in summary and "move it away and run `ama-admin setup`" in summary
        assert file.read_text() == text
    assert user.files() == before
    file.unlink()
    if name != setups.FILE:
        ends(user.set_up("gemini"))
    ends(user.undo())
    assert not any(b"launcher" in (data or b"") for data in user.files().values())
    assert not os.path.exists(launcher.path(str(user.team.home)))
    assert not os.path.exists(setups.mark_of(str(user.team.home), str(user.repo)))


def test_a_stored_name_that_is_no_client_stops_nothing(user):
    ends(user.set_up("gemini"))
    setups.store(str(user.team.home), [setups.Setup(str(user.repo), ["vim", "gemini"])])
    assert user.doctor("gemini").result != "failed"
    ends(user.undo())
    assert user.files() == {}


@pytest.mark.parametrize("has_plugin", [False, True])
def test_the_waker_is_there_only_while_it_is_wanted(user, has_plugin):
    def has_waker():
        return "hook wait --client claude" in (user.home / CLAUDE).read_text()

    user.save(CLAUDE, {"enabledPlugins": {"agent-mail@agent-mail-adapter": has_plugin}})
    user.install_plugin()
    (user.bin / "ama").symlink_to(launcher.own_program()[0])
    before = user.files()
    ends(user.set_up("claude", "opencode"))
    without = user.files()
    assert not has_waker()
    ends(user.set_up("claude", "opencode", wake=True))
    woken = user.files()
    ends(user.set_up("claude", "opencode"))
    assert has_waker() and user.files() == woken
    assert "not yet confirmed" in user.doctor("claude").detail
    ends(user.set_up("claude", "opencode", no_wake=True))
    assert user.files() == without
    ends(user.set_up("claude", wake=True))
    assert "not yet confirmed" in user.doctor("opencode").detail
    ends(user.undo())
    assert user.files() == before


def test_a_status_line_is_added_where_there_is_none_and_taken_back(user):
    before = user.save(CLAUDE, {"model": "opus"}).read_bytes()
    ends(user.set_up("claude"))
    assert (
        run(user, ["sh", "-c", user.read(CLAUDE)["statusLine"]["command"]]).stdout
        == "ama: no agent seen\n"
    )
    ends(user.set_up("claude"))
    ends(user.undo())
    assert (user.home / CLAUDE).read_bytes() == before


@pytest.mark.parametrize("is_older", [True, False])
def test_the_users_own_status_line_stays(user, is_older):
    own = {"statusLine": {"type": "command", "command": "date; ama status --line"}}
    user.save(CLAUDE, own if is_older else {})
    ends(user.set_up("claude"))
    if not is_older:
        user.save(CLAUDE, user.read(CLAUDE) | own)
        ends(user.set_up("claude"))
    ends(user.undo())
    assert user.read(CLAUDE) == own
