"""A hook's command, quoted for the shell in which its client runs it."""

import re
import shlex
from collections.abc import Sequence

from agent_mail_adapter.patterns import windows
from agent_mail_adapter.project.clients.records import CLIENTS


def shell_of(client: str) -> str:
    return CLIENTS[client].windows_shell if windows.IS_HOST else "sh"


def shell_line(client: str, words: Sequence[str], home: str | None) -> str:
    """Runs `words`, with `home` as AMA_HOME if there is one."""
    if windows.IS_HOST:  # Git Bash drops a bare backslash, and Windows takes either separator.
        words = [word.replace("\\", "/") for word in words]
        home = home and home.replace("\\", "/")
    quoting = {"sh": _for_sh, "powershell": _for_powershell, "cmd": _for_cmd}
    return quoting[shell_of(client)](words, home)


def _for_sh(words: Sequence[str], home: str | None) -> str:
    return (f"AMA_HOME={shlex.quote(home)} " if home else "") + shlex.join(words)


def _for_powershell(words: Sequence[str], home: str | None) -> str:
    def quoted(word: str) -> str:
        # Curly quotes end a string too.
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"

    setting = f"$env:AMA_HOME = {quoted(home)}; " if home else ""
    return f"{setting}& {' '.join(map(quoted, words))}"


def _for_cmd(words: Sequence[str], home: str | None) -> str:
    setting = f'set "AMA_HOME={home}" && ' if home else ""
    return setting + " ".join(w if re.fullmatch(r"[\w./:-]+", w) else f'"{w}"' for w in words)
