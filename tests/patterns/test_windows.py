"""Windows' spellings, with its path rules put in place of this system's."""

import json
import ntpath
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from agent_mail_adapter.admin import guard_scripts
from agent_mail_adapter.coding_clients import events
from agent_mail_adapter.hooks.settings import command_line
from agent_mail_adapter.patterns import PatternError, PatternSet, Tree, normalise, spelling, windows
from tests.hooks.firing import edits_in, event, reason_in
from tests.support.team import ends, hold

ROOTS = [r"C:\Users\Zoë B\shop", r"C:\Users\Zoë B\shop\trees\fix", r"\\nas\code\shop"]
LINKS = {r"C:\Users\ZOEB~1": r"C:\Users\Zoë B", r"Z:\shop": r"\\nas\code\shop"}


@pytest.fixture
def on_windows(monkeypatch):
    def realpath(path):
        return LINKS.get(ntpath.normpath(path), ntpath.normpath(path))

    paths = SimpleNamespace(**vars(ntpath) | {"realpath": realpath, "isdir": lambda path: True})
    monkeypatch.setattr(windows, "IS_HOST", True)
    for module in (spelling, events):
        monkeypatch.setattr(module, "os", SimpleNamespace(path=paths))


@pytest.mark.parametrize(
    ("raw", "stored"),
    [
        (r"C:\Users\Zoë B\shop\src\A.py", ["src/A.py"]),
        ("c:/users/ZOË b/SHOP/src/A.py", ["src/A.py"]),
        (r"C:/Users/Zoë B/shop\src\*.py", ["src/*.py"]),
        ("/c/Users/Zoë B/shop/src/**", ["src/**"]),
        ("/cygdrive/c/Users/Zoë B/shop/a.py", ["a.py"]),
        (r"\\?\C:\Users\Zoë B\shop\.env", [".env"]),
        (r"\\nas\code\shop\a.py", ["a.py"]),
        ("//NAS/code/shop/a.py", ["a.py"]),
        (r"\\?\UNC\nas\code\shop\a.py", ["a.py"]),
        (r"C:\Users\Zoë B\shop", ["**"]),
        ("C:\\Users\\Zoë B\\shop\\v1.2\\", ["v1.2/"]),
        (r"C:\Users\Zoë B\shop\trees\fix\x\..\a.py", ["a.py"]),
        (r"C:\Users\Zoë B\shop\{a,b}.py", ["a.py", "b.py"]),
        (r"C:\Users\Zoë B\shop\app\[id]\page.tsx", ["app/[id]/page.tsx"]),
        (r"C:\Users\Zoë B\shop/app/\[id\]/**", [r"app/\[id\]/**"]),
        (r"C:\Users\ZOEB~1\shop\a.py", ["a.py"]),
        (r"Z:\shop\a.py", ["a.py"]),
        ("c/a.py", ["c/a.py"]),
    ],
)
def test_each_spelling_is_stored_relative_to_the_project(on_windows, raw, stored):
    assert normalise(raw, roots=lambda: ROOTS) == stored


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (r"D:\Users\Zoë B\shop\a.py", "outside"),
        (r"C:\Users\Zoë B\shop2\a.py", "outside"),
        (r"C:\Users\Zoë B\shop\..\a.py", "outside"),
        (r"\\nas\other\shop\a.py", "outside"),
        ("/Users/Zoë B/shop/a.py", "outside"),
        ("C:a.py", "drive"),
        (r"src\*.py", "separate folders"),
        (r"src\__init__.py", "separate folders"),
    ],
)
def test_what_names_no_file_of_the_project_is_refused(on_windows, raw, cause):
    with pytest.raises(PatternError, match=cause):
        normalise(raw, roots=lambda: ROOTS)


def test_another_clients_drive_path_covers_its_file(on_windows, tmp_path):
    held = PatternSet(["C:/Users/Zoë B/shop/src/a.py"], Tree(str(tmp_path)), roots=lambda: ROOTS)
    assert held.overlapping("src/**") == [(0, "src/a.py")]
    assert held.overlapping("docs/**") == []


def test_elsewhere_a_windows_path_is_never_stored(one_team):
    unc = "\\" + str(one_team.repo / "_a").replace("/", "\\")
    for raw in ("C:/shop/a.py", "C://shop/a.py", r"C:\_shop\*.py", unc):
        assert "Windows path" in ends(hold(one_team.blue, raw), "invalid").summary
    assert one_team.live() == []
    ends(hold(one_team.blue, r"C\:/a.py"))
    assert one_team.live() == [("BlueLake", r"C\:/a.py")]


@pytest.mark.parametrize(
    ("cwd", "path"),
    [(r"D:\x", "/c/shop/a.py"), ("/c/shop", "a.py"), (r"D:\x", r"\\?\C:\shop\a.py")],
)
def test_an_edit_is_found_under_any_spelling(on_windows, cwd, path):
    [edit] = edits_in(event("claude", "Write", cwd, file_path=path), "claude")
    assert ntpath.normpath(edit.path) == r"C:\shop\a.py"


def program(path):
    """Prints the AMA_HOME and the arguments that it is given."""
    report = "import json, os, sys; print(json.dumps([os.environ['AMA_HOME'], *sys.argv[1:]]))"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\n{report}\n")
    path.chmod(0o755)


def test_the_hook_command_survives_git_bash(on_windows, tmp_path):
    words = [r"C:\Users\O'Neil\ama.exe", "--project", r"\\nas\R&D $x\shop"]
    command = ["bash", "-c", command_line("claude", words, r"C:\state")]
    assert "did not run" in reason_in("claude", subprocess.check_output(command, cwd=tmp_path))
    program(tmp_path / "C:/Users/O'Neil/ama.exe")
    given = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert given == ["C:/state", "--project", "//nas/R&D $x/shop"]


def test_the_hook_command_for_powershell_and_cmd(on_windows):
    words, home = [r"C:\O'Neil B\ama.exe", "--project", r"C:\R&D"], r"C:\state"
    assert command_line("gemini", words, home) == (
        "$env:AMA_HOME = 'C:/state'; & 'C:/O''Neil B/ama.exe' '--project' 'C:/R&D'"
    )
    assert command_line("codex", words, home) == (
        'set "AMA_HOME=C:/state" && "C:/O\'Neil B/ama.exe" --project "C:/R&D"'
    )


def test_the_guards_script_keeps_its_backslashes(tmp_path, monkeypatch):
    python = tmp_path / r"C:\new env\python.exe"
    program(python)
    monkeypatch.setattr(guard_scripts, "sys", SimpleNamespace(executable=str(python)))
    script = guard_scripts.guarding("pre-commit", "absent", r"\\nas\team\state")
    printed = subprocess.check_output(["sh", "-c", script], env=os.environ | {"AMA_HOME": ""})
    assert json.loads(printed)[0] == r"\\nas\team\state"
