"""The programs that this suite needs besides Python. The standard library alone is used here."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Each program, and the Debian package that has it.
SYSTEM_PROGRAMS = {
    "bwrap": "bubblewrap",
    "chromium": "chromium",
    "fish": "fish",
    "git": "git",
    "ip": "iproute2",
    "npm": "npm",
    "socat": "socat",
    "tmux": "tmux",
    "unshare": "util-linux",
    "zsh": "zsh",
}
FOLDER = Path(__file__).resolve().parent
NPM_PROGRAMS = FOLDER / "node_modules" / ".bin"
_INSTALLED = FOLDER / "node_modules" / "installed-package.json"
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "agent-mail-adapter")
# Debian 12's git is too old for reftable.
NEW_GIT = _CACHE / "git" / "bin" / "git"


def missing_system_programs():
    return {name: package for name, package in SYSTEM_PROGRAMS.items() if not shutil.which(name)}


def npm_packages_are_installed():
    return _INSTALLED.exists() and _INSTALLED.read_bytes() == (FOLDER / "package.json").read_bytes()


def install_npm_packages():
    if npm_packages_are_installed():
        return
    print(f"Installing the packages of {FOLDER / 'package.json'}", file=sys.stderr, flush=True)
    options = ["--include=dev", "--no-package-lock", "--no-audit", "--no-fund", "--loglevel=error"]
    # The packages' install scripts run outside the checkout, whose git hooks they might change.
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(FOLDER / "package.json", scratch)
        if subprocess.call([shutil.which("npm"), "install", *options], cwd=scratch) != 0:
            sys.exit("Installing the npm packages failed.")
        if _INSTALLED.parent.exists():
            shutil.rmtree(_INSTALLED.parent)
        shutil.move(Path(scratch, "node_modules"), FOLDER)
    shutil.copyfile(FOLDER / "package.json", _INSTALLED)


def install_new_git():
    if NEW_GIT.exists():
        return
    if not shutil.which("micromamba"):
        sys.exit("These tests need micromamba, to install conda-forge's git.")
    create = ["micromamba", "create", "-y", "-q", "-p", NEW_GIT.parents[1], "--override-channels"]
    if subprocess.call([*create, "-c", "conda-forge", "git>=2.48"]) != 0:
        sys.exit("Installing conda-forge's git failed.")


def npm_environment(home):
    """Node 22 first on PATH, an empty home, no telemetry, and none of the developer's keys."""
    return {
        "PATH": os.pathsep.join([str(NPM_PROGRAMS), *os.get_exec_path()]),
        "HOME": str(home),
        "NO_COLOR": "1",
        "DO_NOT_TRACK": "1",
        "DISABLE_TELEMETRY": "1",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
