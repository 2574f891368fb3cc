"""What set-up puts into any client's settings, and a hook's command as its shell must get it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from agent_mail_adapter.coding_clients import launcher
from agent_mail_adapter.coding_clients.base import SKILL, CodingClient, Part
from agent_mail_adapter.coding_clients.settings_files import at
from agent_mail_adapter.patterns import windows

HOOK_SECONDS = 30
_LAST_HOOK_SECONDS = 3  # Some clients allow no more.
_STATUS_WORDS = ("status", "--line")
_PACKAGE = Path(__file__).resolve().parents[1]


def is_installed(client: CodingClient) -> bool:
    """Look for the client's program, or its folder, which is all that an editor's extension has."""
    return bool(shutil.which(client.name)) or os.path.isdir(client.user_paths().folder)


def wanted(
    client: CodingClient, program: Sequence[str], home: str, tokens: Sequence[str], wakes: bool
) -> list[Part]:
    """List all that set-up writes for a client. `program` starts `ama`."""
    starter = Part("launcher", launcher.path(home), launcher.script(program, home))
    if client.has_plugin():
        group = {"hooks": [_waker_entry(client, home)]}
        waker = Part("hook", client.user_paths().hooks, group, ("hooks", client.event_name("stop")))
        return [*([starter, waker] if wakes else []), *client.server_extras()]
    server = server_part(client, program, home, tokens)
    hooks = hook_parts(client, program, home, wakes)
    entries = [*hooks, server, *client.server_extras(), *_skill(client)]
    if client.status_line:
        entries.append(_status_line(client, program, home))
    return entries if windows.IS_HOST else [starter, *entries]


def server_part(
    client: CodingClient, program: Sequence[str], home: str, tokens: Sequence[str] = ()
) -> Part:
    if windows.IS_HOST:
        return client.server_part([*program, "serve"], home, tokens)
    return client.server_part([launcher.SHELL, "-c", launcher.line(home, ["serve"])], "", tokens)


def state_folder_of(entry: Any) -> Any:
    """Return the state folder that an MCP server's entry names, itself or by its launcher."""
    named = at(entry, ("env", "AMA_HOME")) or at(entry, ("environment", "AMA_HOME"))
    return launcher.state_folder_in(str(entry)) or named


def is_own_server(entry: Any, home: str) -> bool:
    """Tell whether an MCP server's entry starts `ama` for this state folder."""
    return launcher.name(home) in str(entry) or state_folder_of(entry) == home


def _status_line(client: CodingClient, program: Sequence[str], home: str) -> Part:
    command = _command(client, program, home, _STATUS_WORDS)
    entry = {"type": "command", "command": command}
    return Part("status line", client.user_paths().hooks, entry, (client.status_line,))


def is_own_status_line(entry: Any, client: CodingClient, home: str) -> bool:
    """Tell whether a status line runs only set-up's command, whichever `ama` that starts."""
    start, _, end = _command(client, ["PROGRAM"], home, _STATUS_WORDS).partition("PROGRAM")
    command = str(at(entry, ["command"]))
    return command.startswith(start) and command.endswith(end) if end else command == start


def _skill(client: CodingClient) -> list[Part]:
    # A wheel has the skill inside the package, and a checkout at its top.
    source = next(filter(Path.is_dir, (top / "skill" for top in (_PACKAGE, _PACKAGE.parents[1]))))
    folder = Path(client.user_paths().skill)
    return [
        Part("skill", str(folder / file.relative_to(source / SKILL)), file.read_text("utf-8"))
        for file in sorted((source / SKILL).rglob("*"))
        if file.is_file()
    ]


def hook_words(client: CodingClient, program: Sequence[str]) -> list[str]:
    return [*program, "hook", "event", "--client", client.name]


def hook_command(client: CodingClient, program: Sequence[str], home: str) -> str:
    return _command(client, program, home, hook_words(client, []))


def _command(client: CodingClient, program: Sequence[str], home: str, words: Sequence[str]) -> str:
    """Build the command for a client's settings that runs `ama` with these words."""
    if windows.IS_HOST:
        return shell_line(client, [*program, *words], home)
    return launcher.line_if_there(home, words)


def _waker_command(client: CodingClient, home: str) -> str:
    return launcher.line_if_there(home, ["hook", "wait", "--client", client.name])


def _waker_entry(client: CodingClient, home: str) -> dict[str, object]:
    return {"type": "command", "command": _waker_command(client, home), **client.waker_options}


def hook_entry(client: CodingClient, command: str, seconds: int) -> dict[str, object]:
    timeout = seconds * client.timeout_units_per_second
    return {"type": "command", "command": command, "timeout": timeout}


def hook_parts(client: CodingClient, program: Sequence[str], home: str, wakes: bool) -> list[Part]:
    """Build the hooks, or the plugin. `wakes`: some repository has the client's agents woken."""
    paths, command = client.user_paths(), hook_command(client, program, home)
    awaits = wakes and client.waker == "awaited"
    if windows.IS_HOST:
        script = client.hook_script(hook_words(client, program), [], home)
    else:
        waker = [launcher.SHELL, "-c", _waker_command(client, home)] if awaits else []
        script = client.hook_script([launcher.SHELL, "-c", command], waker, "")
    if script:
        return [Part("plugin", paths.hooks, script)]
    parts = []
    tools = "|".join([*client.edit_tools, *client.shell_tools, client.mcp_tools])
    for event, moment in client.events.items():
        is_brief = moment == "end" or event in client.final_stops
        hook = hook_entry(client, command, _LAST_HOOK_SECONDS if is_brief else HOOK_SECONDS)
        hook |= {"name": client.hook_name} if client.hook_name else {}
        matcher = {"matcher": f"^({tools})$"} if moment == "before" else {}
        has_waker = awaits and event == client.event_name("stop")
        group = {**matcher, "hooks": [hook, _waker_entry(client, home)] if has_waker else [hook]}
        parts.append(Part("hook", paths.hooks, group, ("hooks", event), paths.syntax))
    return parts


def own_hooks(groups: Any, client: CodingClient, home: str) -> list[tuple[int, int]]:
    """Find the group and place of each hook for this state folder, whichever `ama` it runs.

    On Windows, and as release 0.2.0 wrote it, a hook names both itself.
    """
    start, _, end = shell_line(client, hook_words(client, ["PROGRAM"]), home).rpartition("PROGRAM")
    return [
        (group, place)
        for group, place, command in commands_in(groups)
        if command == _waker_command(client, home)
        or (command.endswith(end) and (command.startswith(start) or launcher.name(home) in command))
    ]


def commands_in(groups: Any) -> Iterator[tuple[int, int, str]]:
    """Yield the group, the place in it and the command of each hook that an event has."""
    for group, entry in enumerate(groups if isinstance(groups, list) else ()):
        hooks = at(entry, ["hooks"])
        for place, hook in enumerate(hooks if isinstance(hooks, list) else ()):
            if isinstance(command := at(hook, ["command"]), str):
                yield group, place, command


def shell_of(client: CodingClient) -> str:
    return client.windows_shell if windows.IS_HOST else "sh"


def shell_line(client: CodingClient, words: Sequence[str], home: str | None) -> str:
    """Quote a command for the client's shell, with `home` as AMA_HOME if there is one."""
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
