"""A virtual environment whose copy of the adapter is replaced in place, as by a reinstall."""

import io
import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
import venv
import zipfile

import pytest

from tests.hooks.firing import answer, edit
from tests.support.team import CHECKOUT, ends, parsed_receipt

RELEASES = {"0.1.0": "765fc57", "0.2.0": "d210fe1"}
PACKAGE = "agent_mail_adapter"
HELD, FREE = "src/a.py", "docs/guide.md"
LETTER = ("--thread", "bd-1", "--to", "GreenCastle", "--subject", "Hello")
TERMS = ("--ttl", "1h", "--exclusive", "--reason", "bd-1")
SCRIPT = "#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"


def released_source(folder, release):
    commit = RELEASES[release]
    done = subprocess.run(
        ["git", "archive", "--format=zip", commit], cwd=CHECKOUT, capture_output=True
    )
    if done.returncode != 0:
        pytest.fail(
            f"This test needs the released commit {commit}. Run it in a clone with the whole "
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


class Host:
    """Uses the adapter only through the installed programs."""

    def __init__(self, team, installation):
        self.team, self.installation = team, installation

    def run(self, *command, env):
        return subprocess.run(
            list(map(str, command)),
            cwd=self.team.repo,
            env=os.environ | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            start_new_session=True,  # No terminal, so only the operator key can make a grant.
            timeout=120,
        ).stdout

    def ama(self, *arguments, agent="BlueLake", program="ama"):
        command = self.installation.programs / program
        return parsed_receipt(self.run(command, *arguments, env=self.team.environment(agent)))

    def admin(self, *arguments):
        return self.ama(*arguments, agent="", program="ama-admin")

    def granted(self, *arguments):
        token = ends(self.admin("grant", *arguments, "--by", "operator")).grant
        return self.admin(*arguments, "--grant", token)

    def send(self, key, body=None):
        return self.ama("send", *LETTER, "--key", key, "--body", body or key)

    def hook_command(self, *launcher):
        options = ("--client", "claude", "--require", "unclaimed")
        printed = self.run(*launcher, "hook", "settings", *options, env=self.team.environment())
        return json.loads(printed)["hooks"]["PreToolUse"][0]["hooks"][0]["command"]

    def denial(self, command, path):
        event = edit("claude", self.team.repo, path)
        return answer("claude", command, event, {"AGENT_NAME": "GreenCastle"}, shell=True)

    def commit(self, path):
        (self.team.repo / path).write_text("Changed.\n")
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        return self.git(*identity, "commit", "--message=Change", path)

    def git(self, *arguments):
        return subprocess.run(
            ["git", *arguments],
            cwd=self.team.repo,
            env=os.environ | {"AGENT_NAME": "GreenCastle"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=120,
        )
