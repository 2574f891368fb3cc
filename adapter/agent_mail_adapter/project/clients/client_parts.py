"""What set-up puts into each coding client's settings, and where.

All of it is at the user's level, since only there do hooks fire in every subfolder and worktree.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agent_mail_adapter.project.clients import settings_files
from agent_mail_adapter.project.clients.hook_commands import shell_line
from agent_mail_adapter.project.clients.records import CLIENTS
from agent_mail_adapter.project.clients.settings_files import Syntax, Unusable, at

SERVER = "ama"
SKILL = PLUGIN = "agent-mail"
_PLUGIN_ID = f"{PLUGIN}@agent-mail-adapter"
"""Another marketplace may have a plugin of the same name."""
PLUGIN_SWITCH = ("enabledPlugins", _PLUGIN_ID)
HOOK_SECONDS = 30
_LAST_HOOK_SECONDS = 3  # Codex allows no more.
_CODEX_WAIT_MILLISECONDS = 10_000
_PACKAGE = Path(__file__).resolve().parents[2]
_HOOK_LITERAL = re.compile(r"(?<=/\* hook \*/ )\{.*\}(?=;)")

Kind = Literal["hook", "server", "permission", "wait", "plugin", "skill"]


class Part(NamedTuple):
    kind: Kind
    file: str
    value: Any
    """An entry in settings, or the text of a whole file."""
    keys: Sequence[str] = ()
    """Lead to the entry, or to the list that has a hook or a permission."""
    syntax: Syntax = "json"


class Places(NamedTuple):
    folder: str
    hooks: str
    servers: str
    skill: str
    syntax: Syntax = "json"
    """Of the JSON files."""


def places_of(client: str) -> Places:
    def moved(variable: str, usual: Path) -> Path:
        return Path(os.environ.get(variable) or usual).expanduser().absolute()

    user = Path.home()
    skills = user / ".agents/skills"
    syntax: Syntax = "json"
    if client == "claude":
        folder = moved("CLAUDE_CONFIG_DIR", user / ".claude")
        hooks, skills = folder / "settings.json", folder / "skills"
        servers = moved("CLAUDE_CONFIG_DIR", user) / ".claude.json"
    elif client == "codex":
        folder = moved("CODEX_HOME", user / ".codex")
        hooks, servers = folder / "hooks.json", folder / "config.toml"
    elif client == "gemini":
        folder, syntax = moved("GEMINI_CLI_HOME", user) / ".gemini", "json with comments"
        hooks = servers = folder / "settings.json"
        skills = skills if folder.parent == user else folder / "skills"
    else:
        folder, syntax = moved("XDG_CONFIG_HOME", user / ".config") / "opencode", "jsonc"
        files = [folder / name for name in ("opencode.json", "opencode.jsonc", "config.json")]
        hooks, servers = folder / "plugins/agent-mail.js", _opencode_settings(files)
    return Places(str(folder), str(hooks), str(servers), str(skills / SKILL), syntax)


def _opencode_settings(files: Sequence[Path]) -> Path:
    """It merges all of them, so the one that has the server comes first."""
    for file in files:
        with suppress(Unusable):
            if at(settings_files.read(str(file), "jsonc"), ("mcp", SERVER)):
                return file
    return next(filter(Path.exists, files), files[0])


def is_installed(client: str) -> bool:
    """An editor's extension has the client's folder, but puts no program on the PATH."""
    return bool(shutil.which(client)) or os.path.isdir(places_of(client).folder)


def has_plugin(client: str) -> bool:
    """Whether the user has the Claude Code plugin, which brings hooks, server and skill.

    Settings that came from another machine may enable it without its being installed.
    """
    if client != "claude":
        return False
    places = places_of(client)
    record = os.path.join(places.folder, "plugins", "installed_plugins.json")
    with suppress(Unusable):
        is_enabled = at(settings_files.read(places.hooks, "json"), PLUGIN_SWITCH)
        return bool(is_enabled and at(settings_files.read(record, "json"), ("plugins", _PLUGIN_ID)))
    return False


def hook_words(client: str, program: Sequence[str]) -> list[str]:
    return [*program, "hook", "event", "--client", client]


def own_hooks(groups: Any, client: str, home: str) -> list[tuple[int, int]]:
    """The group and place of each hook for this state folder, whichever `ama` it runs."""
    line = shell_line(client, hook_words(client, ["PROGRAM"]), home)
    start, _, end = line.rpartition("PROGRAM")
    return [
        (group, place)
        for group, place, command in commands_in(groups)
        if command.startswith(start) and command.endswith(end)
    ]


def commands_in(groups: Any) -> Iterator[tuple[int, int, str]]:
    for group, entry in enumerate(groups if isinstance(groups, list) else ()):
        hooks = at(entry, ["hooks"])
        for place, hook in enumerate(hooks if isinstance(hooks, list) else ()):
            if isinstance(command := at(hook, ["command"]), str):
                yield group, place, command


def hook_parts(client: str, program: Sequence[str], home: str) -> list[Part]:
    record, places, words = CLIENTS[client], places_of(client), hook_words(client, program)
    if client == "opencode":
        literal = json.dumps({"command": words, "env": {"AMA_HOME": home}})
        script = (_PACKAGE / "hooks/opencode.js").read_text(encoding="utf-8")
        return [Part("plugin", places.hooks, _HOOK_LITERAL.sub(lambda _: literal, script, 1))]
    parts = []
    tools = "|".join([*record.edit_tools, record.shell_tool, record.ama_tools])
    for event, moment in record.events.items():
        seconds = _LAST_HOOK_SECONDS if moment == "end" else HOOK_SECONDS
        hook = {
            "type": "command",
            "command": shell_line(client, words, home),
            "timeout": seconds * record.timeout_units_per_second,
        }
        matcher = {"matcher": f"^({tools})$"} if moment == "before" else {}
        group = {**matcher, "hooks": [hook]}
        parts.append(Part("hook", places.hooks, group, ("hooks", event), places.syntax))
    return parts


def server_part(client: str, program: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
    """`tokens` are the names of variables, which Codex and Gemini CLI would not pass on."""
    places, env = places_of(client), {"AMA_HOME": home}
    entry: dict[str, Any] = {"command": program[0], "args": [*program[1:], "serve"], "env": env}
    table, syntax = "mcpServers", places.syntax
    if client == "claude":
        entry = {"type": "stdio", **entry}
    elif client == "codex":
        table, syntax = "mcp_servers", "toml"
        entry["env_vars"] = ["AGENT_NAME", *tokens]
        entry["default_tools_approval_mode"] = "approve"
    elif client == "gemini":
        entry |= {"env": env | {name: f"${name}" for name in tokens}, "trust": True}
    else:
        table = "mcp"
        entry = {"type": "local", "command": [*program, "serve"], "environment": env}
    return Part("server", places.servers, entry, (table, SERVER), syntax)


def state_folder_of(entry: Any) -> Any:
    """The one that an MCP server's entry names."""
    return at(entry, ("env", "AMA_HOME")) or at(entry, ("environment", "AMA_HOME"))


def wait_part() -> Part:
    """Without it, Codex's first request may lack the tools.

    `required = true` would wait too, but then Codex starts nowhere once `ama` is gone or broken.
    """
    file, keys = places_of("codex").servers, ("mcp_optional_startup_grace_ms",)
    return Part("wait", file, _CODEX_WAIT_MILLISECONDS, keys, "toml")


def permission_part(client: str) -> Part:
    tools = f"mcp__plugin_{PLUGIN}_{SERVER}" if has_plugin(client) else f"mcp__{SERVER}"
    return Part("permission", places_of(client).hooks, tools, ("permissions", "allow"))


def skill_parts(client: str) -> list[Part]:
    # A wheel has the skill inside the package, and a checkout at its top.
    source = next(filter(Path.is_dir, (top / "skill" for top in (_PACKAGE, _PACKAGE.parents[1]))))
    folder = Path(places_of(client).skill)
    return [
        Part("skill", str(folder / file.relative_to(source / SKILL)), file.read_text("utf-8"))
        for file in sorted((source / SKILL).rglob("*"))
        if file.is_file()
    ]
