"""`ama` as users get it: a wheel that pip installs and compiles, in an environment of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.team import AMA, CHECKOUT


@contextmanager
def installed(commit=None):
    """The folder of its programs. Without a commit, it is the checkout as it is now."""
    with tempfile.TemporaryDirectory() as folder:
        source, programs = CHECKOUT, Path(folder, "venv", "bin")
        if commit:
            source = Path(folder, "source.tar")
            archive = ["archive", "--prefix=source/", "-o", source, commit]
            subprocess.run(["git", "-C", CHECKOUT, *archive], check=True)
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        quietly = ["--quiet", "--disable-pip-version-check"]
        subprocess.run([programs / "pip", "install", *quietly, source], check=True)
        yield programs


@contextmanager
def in_use():
    """Every `ama` that a part starts is the installed one."""
    os.environ.pop("PYTHONPATH", None)
    with installed() as programs:
        AMA[:] = [str(programs / "ama")]
        yield


def program(name):
    return str(Path(AMA[0]).with_name(name))
