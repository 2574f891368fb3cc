"""A virtual environment whose copy of the adapter is replaced in place, as by a reinstall."""

import io
import shutil
import subprocess
import sysconfig
import tomllib
import venv
import zipfile

import pytest

from tests.support.team import CHECKOUT

RELEASED = "765fc57"
PACKAGE = "agent_mail_adapter"
SCRIPT = "#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"


def released_source(folder):
    done = subprocess.run(
        ["git", "archive", "--format=zip", RELEASED], cwd=CHECKOUT, capture_output=True
    )
    if done.returncode != 0:
        pytest.fail(
            f"This test needs the released commit {RELEASED}. Run it in a clone with the whole "
            f"history (git fetch --unshallow). Git said: {done.stderr.decode()}",
            pytrace=False,
        )
    zipfile.ZipFile(io.BytesIO(done.stdout)).extractall(folder)
    return folder


class Installation:
    """Laid out as pip would, without a build. The dependencies are those of the test run."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.programs = folder / "bin"
        self.python = self.programs / "python"
        [self.packages] = folder.glob("lib/*/site-packages")
        (self.packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def install(self, source):
        settings = tomllib.loads((source / "pyproject.toml").read_text("utf-8"))
        wheel = settings["tool"]["hatch"]["build"]["targets"]["wheel"]
        shutil.rmtree(self.packages / PACKAGE, ignore_errors=True)
        for origin, target in ({f"adapter/{PACKAGE}": PACKAGE} | wheel["force-include"]).items():
            shutil.copytree(source / origin, self.packages / target)
        for name, entry_point in settings["project"]["scripts"].items():
            module, function = entry_point.split(":")
            script = self.programs / name
            script.write_text(SCRIPT.format(python=self.python, module=module, function=function))
            script.chmod(0o755)
