"""Sets up `.venv` in the checkout and runs its programs, with the standard library alone."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
VENV = CHECKOUT / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")


def install(dev):
    """Install the project, unless this pyproject.toml is installed here already."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Python 3.11 or later is needed, and this is {sys.version.split()[0]}.")
    project = (CHECKOUT / "pyproject.toml").read_bytes()
    digest = hashlib.sha256(project + bytes(CHECKOUT)).hexdigest()
    stamp = VENV / "installed"
    wanted = f"{digest} dev" if dev else digest
    if stamp.exists() and stamp.read_text().startswith(wanted):
        return

    stamp.unlink(missing_ok=True)
    _set_up(f"Creating {VENV}", sys.executable, "-m", "venv", VENV)
    _set_up(
        "Installing the project and its dependencies",
        *(PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"),
        *("--editable", ".[dev]" if dev else "."),
    )
    # Where Python may not write bytecode, every `ama` that a test starts would compile it anew.
    _set_up("Compiling", PROGRAMS / "python", "-m", "compileall", "-q", "adapter", "tests/support")
    stamp.write_text(wanted)


def _set_up(message, *command):
    print(message, file=sys.stderr, flush=True)
    try:
        if subprocess.call(command, cwd=CHECKOUT) != 0:
            sys.exit(f"{message} failed.")
    except KeyboardInterrupt:
        sys.exit(130)


def keep_scratch_in_memory():
    """The servers sync every commit to disk, which would be a third of the tests' time."""
    memory = "/dev/shm"
    if "TMPDIR" not in os.environ and os.access(memory, os.W_OK):
        disk = os.statvfs(memory)
        if disk.f_bavail * disk.f_frsize > 4 << 30 and not disk.f_flag & os.ST_NOEXEC:
            os.environ["TMPDIR"] = memory


def run(program, *arguments):
    """Become a program of `.venv`, so that it gets the signals and gives the exit status."""
    os.chdir(CHECKOUT)
    os.environ["PATH"] = os.pathsep.join([str(PROGRAMS), *os.get_exec_path()])
    command = [str(PROGRAMS / program), *arguments]
    if os.name == "nt":  # There, exec returns to the shell at once.
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
