"""A hook's command line, as the shell that its client starts must be given it."""

import re
import shlex
from collections.abc import Sequence

from agent_mail_adapter.hooks.clients import CLIENTS, denial, unchecked
from agent_mail_adapter.patterns import windows


def command_line(client: str, words: Sequence[str], home: str | None) -> str:
    """Runs `words`, with `home` as AMA_HOME if there is one."""
    if not windows.IS_HOST:
        return _for_sh(client, words, home)
    # Git Bash drops a bare backslash, and Windows takes either separator.
    words = [word.replace("\\", "/") for word in words]
    home = home and home.replace("\\", "/")
    shell = CLIENTS[client].windows_shell
    if shell == "sh":
        return _for_sh(client, words, home)
    return _for_powershell(words, home) if shell == "powershell" else _for_cmd(words, home)


def _for_sh(client: str, words: Sequence[str], home: str | None) -> str:
    setting = f"AMA_HOME={shlex.quote(home)} " if home else ""
    last_resort = denial(CLIENTS[client].event, unchecked("ama did not run."))
    return f"{setting}{shlex.join(words)} || echo {shlex.quote(last_resort)}"


def _for_powershell(words: Sequence[str], home: str | None) -> str:
    def quoted(word: str) -> str:
        # Curly quotes end a string too.
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"

    setting = f"$env:AMA_HOME = {quoted(home)}; " if home else ""
    return f"{setting}& {' '.join(map(quoted, words))}"


def _for_cmd(words: Sequence[str], home: str | None) -> str:
    setting = f'set "AMA_HOME={home}" && ' if home else ""
    return setting + " ".join(w if re.fullmatch(r"[\w./:-]+", w) else f'"{w}"' for w in words)
