"""Installs a pinned Agent Mail release into a cached environment of its own."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path
from uv import find_uv_bin

from agent_mail_adapter.backends.server_folder import SELF_CONTAINED

Progress = Callable[[str], None]

# Windows has wheels for x86-64 only, which it also runs on Arm.
_WINDOWS_PYTHON = "cpython-3.13-windows-x86_64-none"
_PYTHON = "Scripts/python.exe" if os.name == "nt" else "bin/python"
_FINISHED = "finished"


class SandboxError(Exception):
    """The sandbox server could not be installed or started."""


def python_with_wheels() -> Path | str:
    """Return this Python if the pinned packages were built for it, or else a request for one."""
    if sysconfig.get_platform() in ("win32", "win-arm64"):
        return _WINDOWS_PYTHON
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        # From 3.14 on, uv would pick this very build, and it downloads nothing for "+gil".
        return "cpython>=3.11,<3.14"
    if sys.implementation.name == "cpython" and sys.version_info < (3, 15):
        return Path(os.path.realpath(sys.executable))
    return "cpython>=3.11,<3.15"


@dataclass(frozen=True)
class Release:
    """A server release: the hashes of all its packages, and the Python to run it on."""

    name: str
    requirements: Path
    interpreter: Path | str = field(default_factory=python_with_wheels)
    """A program, or a request for uv, which finds such a Python or else downloads one."""


FORK = Release("mcp-agent-mail-0.1.0", Path(__file__).with_name("requirements.txt"))


def no_progress(message: str) -> None:
    """Show nothing."""


def cache_directory() -> Path:
    chosen = os.environ.get("AMA_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return user_cache_path("agent-mail-adapter", appauthor=False)


def install(release: Release = FORK, progress: Progress = no_progress) -> Path:
    """Return the Python of the release's environment, installing it first if need be."""
    try:
        return _install_once(release, progress)
    except OSError as error:
        raise SandboxError(
            f"Cannot install {release.name} in {cache_directory()} "
            f"(AMA_CACHE names another folder): {error}"
        ) from error


def downloads() -> Path:
    """Name the folder that has an environment for each release."""
    return cache_directory() / "servers"


def _environment_of(release: Release) -> Path:
    identity = hashlib.sha256(release.requirements.read_bytes() + os.fsencode(release.interpreter))
    return downloads() / f"{release.name}-{identity.hexdigest()[:12]}"


def is_installed(release: Release) -> bool:
    return all((_environment_of(release) / name).exists() for name in (_FINISHED, _PYTHON))


def _install_once(release: Release, progress: Progress) -> Path:
    home = _environment_of(release)
    python = home / _PYTHON

    home.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{home}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress(f"Waiting for another process to install {release.name}")
        lock.acquire()
    try:
        if not is_installed(release):
            if home.exists():
                shutil.rmtree(home)
            _build(release, home, python, progress)
            (home / _FINISHED).touch()
    finally:
        lock.release()
    return python


def _build(release: Release, home: Path, python: Path, progress: Progress) -> None:
    def step(message: str, *command: str | Path) -> None:
        progress(message)
        done = subprocess.run(
            command,
            cwd=home.parent,
            env=os.environ | SELF_CONTAINED,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if done.returncode != 0:
            raise SandboxError(f"{message} failed:\n{last_lines(done.stdout + done.stderr)}")

    uv = find_uv_bin()
    step(
        f"Creating an environment in {home} with {release.interpreter}",
        *(uv, "venv", "--no-project", "--python", release.interpreter, home),
    )
    step(
        f"Installing {release.name}, checked by hash (once, about 250 MB)",
        *(uv, "pip", "sync", "--python", python, "--require-hashes", "--only-binary", ":all:"),
        release.requirements.absolute(),
    )
    # Importing proves the install, and compiles just the modules that a start needs.
    step(f"Compiling {release.name}", python, "-I", "-c", "import mcp_agent_mail.cli")


def last_lines(output: str) -> str:
    """Return the end of a program's output, where it names the cause of a failure."""
    return "\n".join(output.strip().splitlines()[-20:])
