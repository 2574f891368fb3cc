"""Pressing Tab in a real shell, on a pseudo-terminal."""

import os
import pty
import re
import select
import shutil
import subprocess
from contextlib import contextmanager

from tests.support.team import AMA

# What is typed, and the line after one Tab.
CASES = {
    "ama force-r": "ama force-release",
    "ama aud": "ama audit",
    "ama audit ver": "ama audit verify",
    "ama audit verify --hea": "ama audit verify --head",
    "ama reserve src --excl": "ama reserve src --exclusive",
    "ama reserve not": "ama reserve notes.md",
    "ama reserve --reason not": "ama reserve --reason not",
    "ama reserve --ack": "ama reserve --ack",
    "ama check --require unc": "ama check --require unclaimed",
    "ama check --require=unc": "ama check --require=unclaimed",
    "ama send --body-file not": "ama send --body-file notes.md",
    "ama send --subject audit --imp": "ama send --subject audit --importance",
    "ama serve --email": "ama serve --email-tools",
    "ama completion z": "ama completion zsh",
}
_START = {
    "bash": (["--norc", "--noprofile", "-i"], "source ../script"),
    "zsh": (["-f", "-i"], "fpath=(.. $fpath); autoload compinit; compinit -uD"),
    "fish": (["--no-config", "-i"], "source ../script"),
}


def generated(shell):
    return subprocess.check_output([*AMA, "completion", shell], text=True)


@contextmanager
def typing_in(shell, script, folder, program="ama", load=None):
    """Gives a function from what is typed to the line after Tab. No Python is on its PATH."""
    options, usual_load = _START[shell]
    for name in ("script", f"_{program}"):
        (folder / name).write_text(script)
    (folder / "work").mkdir()
    (folder / "work/notes.md").touch()
    (folder / "bin").mkdir()
    (folder / "bin" / program).write_text(f'#!/bin/sh\necho "RAN<{program} $*>"\n')
    (folder / "bin" / program).chmod(0o755)
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [shutil.which(shell) or shell, *options],
        cwd=folder / "work",
        env={"PATH": str(folder / "bin"), "HOME": str(folder), "TERM": "dumb"},
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: os.close(os.open(os.ttyname(0), os.O_RDWR)),  # Takes the terminal.
    )

    def enter(keys):
        os.write(ours, f"{keys}\n".encode())
        screen = b""
        while not (ran := re.search(rb"RAN<(.*?)>", screen)):
            assert select.select([ours], [], [], 30)[0], screen
            screen += os.read(ours, 65536)
        return ran[1].decode()

    try:
        enter(f"{load or usual_load}; {program} ready")
        yield lambda typed: enter(f"{typed}\t")
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
