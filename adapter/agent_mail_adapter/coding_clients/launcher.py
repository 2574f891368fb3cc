"""The script through which the clients start `ama`, on every system but Windows.

It alone knows where `ama` and the state folder are, so the entries in a client's settings hold
nothing of this machine. It is outside the state folder, which a sandboxed agent may write.
"""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
import zlib
from collections.abc import Sequence
from contextlib import suppress

from agent_mail_adapter.coding_clients.settings_files import Unusable, text_of

SHELL = "/bin/sh"
AS_MODULE = ("-E", "-P", "-m", "agent_mail_adapter")
"""Python's arguments. They keep out a project's PYTHONPATH, PYTHONHOME and current folder."""
_BY_IMPORT = ("-E", "-P", "-c", "import agent_mail_adapter.__main__")
"""The same without `-m`, whose own imports would cost each hook a third of Python's start."""
_NAME = "~/.local/share/agent-mail-adapter/launcher"
_USUAL_STATE_FOLDERS = (
    "~/.local/state/agent-mail-adapter",
    "~/Library/Application Support/agent-mail-adapter",
)
_SCRIPT = """\
# Written by `ama-admin setup`. Changes to this file are lost at the next set-up.
export AMA_HOME={home}
if [ -x {ama} ] && [ -x {python} ]; then
    exec {python} {arguments} "$@"
fi
[ "$1" = hook ] || {{ printf '%s\\n' {notice} >&2; exit 1; }}
# Some clients stop working when a hook fails, so the person is only told, once in each session.
case $(cat) in *'"SessionStart"'*) printf '%s\\n' {answer} ;; esac
"""


def own_program() -> list[str]:
    """Find the words that start this installation's `ama`."""
    is_script = os.path.basename(sys.argv[0]).startswith("ama-admin")
    folders = [os.path.dirname(os.path.abspath(sys.argv[0]))] if is_script else []
    found = shutil.which("ama", path=os.pathsep.join([*folders, sysconfig.get_path("scripts")]))
    return [found] if found else [sys.executable, *AS_MODULE]


def name(home: str) -> str:
    """Name a state folder's launcher from `~`, in the same way on each machine."""
    folder = re.sub(f"^{re.escape(os.path.expanduser('~'))}/", "~/", home)
    suffix = "" if folder in _USUAL_STATE_FOLDERS else f"-{zlib.crc32(os.fsencode(folder)):08x}"
    return f"{_NAME}{suffix}.sh"


def path(home: str) -> str:
    return os.path.expanduser(name(home))


def line(home: str, arguments: Sequence[str]) -> str:
    """Build the shell's command that runs `ama` with these arguments."""
    return f"exec {SHELL} {name(home)} {shlex.join(arguments)}"


def line_if_there(home: str, arguments: Sequence[str]) -> str:
    """Build the same command, to do nothing on a machine without the launcher."""
    return f"[ ! -f {name(home)} ] || {line(home, arguments)}"


def script(program: Sequence[str], home: str) -> str:
    """Write the launcher of this installation, whose `ama` is `program`."""
    notice = (
        f"Agent Mail protects no files, because {program[0]} is gone or cannot start. Install "
        f"agent-mail-adapter and run `ama-admin setup`, or delete {path(home)} to end this notice."
    )
    words = {"home": home, "ama": program[0], "python": sys.executable, "notice": notice}
    words["answer"] = json.dumps({"systemMessage": notice})
    quoted = {key: shlex.quote(word) for key, word in words.items()}
    return _SCRIPT.format(arguments=shlex.join(_BY_IMPORT), **quoted)


def state_folder_in(command: str) -> str | None:
    """Read the state folder from the launcher that a command runs, if this machine has it."""
    if found := re.search(rf"{re.escape(_NAME)}[-\w]*\.sh", command):
        with suppress(Unusable, ValueError):
            for word in shlex.split(text_of(os.path.expanduser(found[0])) or "", comments=True):
                if word.startswith("AMA_HOME="):
                    return word.partition("=")[2]
    return None
