"""What a coding client's module must say: its settings, events, answers and diagnosis.

The defaults are the form of hooks that most clients share. A member without a default is abstract,
so mypy refuses a client that lacks it.
"""

import json
import os
import re
import sys
import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from agent_mail_adapter.coding_clients.events import (
    CHECK,
    WAKE,
    Edit,
    Event,
    Moment,
    RawEvent,
    ToolKind,
    text_in,
)
from agent_mail_adapter.coding_clients.settings_files import Syntax, at
from agent_mail_adapter.models.outcome import Code, Verdict, invalid
from agent_mail_adapter.state.repository import Repository

SERVER = "ama"
SKILL = "agent-mail"
SESSION_ARGUMENT = "ama_session"
"""Added to a call of an `ama serve` tool, where the client does not say who calls."""
SET_UP_AGAIN = "Run `ama-admin setup` again."
USUAL_EVENTS: dict[str, Moment] = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PreToolUse": "before",
    "PostToolUse": "after",
    "Stop": "stop",
    "SubagentStop": "sub-agent stop",
    "SessionEnd": "end",
}

Kind = Literal[
    "hook",
    "server",
    "permission",
    "wait",
    "verbosity",
    "status line",
    "plugin",
    "skill",
    "launcher",
]
Settings = dict[str, Any]


class Part(NamedTuple):
    """One thing that set-up puts into a client's settings."""

    kind: Kind
    file: str
    value: Any
    """An entry in settings, or the text of a whole file."""
    keys: Sequence[str] = ()
    """Lead to the entry, or to the list that has a hook or a permission."""
    syntax: Syntax = "json"


class UserPaths(NamedTuple):
    """A client's files at the user's level, where alone hooks fire in every folder."""

    folder: str
    hooks: str
    servers: str
    skill: str
    syntax: Syntax = "json"
    """Of the JSON files."""


class ManualStep(NamedTuple):
    """Something that a person may have to do after set-up."""

    name: str
    detail: str
    remedy: str


class HooksOff(Exception):
    """A client does not run its hooks, for this cause."""

    def __init__(
        self, cause: str, remedy: str = SET_UP_AGAIN, code: Code = "protection_off"
    ) -> None:
        self.cause, self.remedy, self.code = cause, remedy, code


class Unconfirmed(HooksOff):
    """The hooks are installed, and it is not known whether they run."""


class CodingClient(Protocol):
    name: str
    """As typed after `--client`. It is also the client's command."""
    title: str
    program: str
    """As its agents are registered."""
    mcp_name: str
    """As it greets an MCP server."""
    tested_version: str

    # Settings

    project_settings: str
    """Where `ama hook settings` belong. It is empty for a client without hook commands."""
    windows_shell: Literal["sh", "cmd", "powershell"] = "sh"
    timeout_units_per_second: int = 1
    failing_closed: Mapping[str, str] = {}
    """What makes the client block a tool whose hook fails."""
    hook_name: str = ""
    """For a client that would otherwise show a hook's whole command with each of its lines."""
    status_line: str = ""
    """The setting that takes a command for the status line, if there is one."""
    approval_step: str = ""
    """How a person approves a hook, if one must. An approval is for a place in the list."""
    steps_after_set_up: Sequence[ManualStep] = ()

    @abstractmethod
    def user_paths(self) -> UserPaths:
        """Find the user's settings."""

    @abstractmethod
    def server_part(self, command: Sequence[str], home: str, tokens: Sequence[str]) -> Part:
        """Build the entry that starts `ama serve`. `tokens` name the variables that it needs."""

    def server_extras(self) -> list[Part]:
        """List the other settings that the MCP server or the hooks need."""
        return []

    def users_choices(self, entry: Settings, wanted: Settings) -> Settings:
        """Pick the values of the server's entry that a new set-up must not put back."""
        return {}

    def hook_script(self, command: Sequence[str], waker: Sequence[str], home: str) -> str | None:
        """Write the plugin that runs the hook and any waker, for a client without hook commands."""
        return None

    def has_plugin(self) -> bool:
        """Tell whether a plugin from a marketplace brings the hooks, the server and the skill."""
        return False

    # Events

    events: Mapping[str, Moment]
    final_stops: Sequence[str] = ()
    """The events that end a turn and take no reminder."""
    source_variable: str = ""
    """Its value differs between two copies of a hook, as of a plugin and of the settings."""
    edit_tools: Sequence[str]
    shell_tools: Sequence[str]
    ama_tools: str
    """A regular expression for the names of the tools of `ama serve`."""
    mcp_tools: str = "mcp__.*"
    """A regular expression for the names of every MCP server's tools."""
    runs_git_hooks: bool = True

    def event_name(self, moment: Moment) -> str:
        return next(name for name, meaning in self.events.items() if meaning == moment)

    def has_sent(self, raw: RawEvent) -> bool:
        """Tell whether the event is this client's, as other programs may load its hooks too."""
        return True

    def lacks_tool(self, tool: object) -> bool:
        """Tell whether only other clients have an edit tool of this name."""
        return tool not in self.edit_tools and any(tool in c.edit_tools for c in CLIENTS.values())

    @abstractmethod
    def edits(self, tool: str, raw: RawEvent) -> list[Edit]:
        """Find the files that one of the `edit_tools` is about to change."""

    def parse(self, raw: RawEvent) -> Event:
        """Turn what the client sent into an event. What is wrong with it is the event's `fault`."""

        def text(*keys: str) -> str:
            return str(at(raw, keys) or "")

        name, tool, given = text("hook_event_name"), text("tool_name"), raw.get("tool_input")
        moment, kind, folder = self.events.get(name), self._kind(tool), text("cwd") or os.getcwd()
        command = at(given, ["command"])
        is_made_up = raw.get("is_synthetic") or text("prompt").startswith("<task-notification>")
        event = Event(
            id=digest(raw),
            name=name,
            moment=moment,
            session=text("session_id"),
            sub_agent=text("agent_id"),
            folder=folder,
            model=text("model"),
            start=(text("source") or "startup") if moment == "start" else "",
            tool=kind,
            tool_name=tool,
            tool_use=text("tool_use_id") or (digest(tool, given) if tool else ""),
            tool_input=given if isinstance(given, dict) else {},
            tool_response=raw.get("tool_response"),
            command=command if kind == "shell" and isinstance(command, str) else "",
            command_folder=os.path.normpath(os.path.join(folder, text("tool_input", "dir_path"))),
            was_kept=bool(raw.get("stop_hook_active")) or name in self.final_stops,
            is_check=bool(raw.get(CHECK)),
            prompter="wake" if WAKE in text("prompt") else "client" if is_made_up else "person",
        )
        try:
            return event._replace(edits=self._edits_before(raw)) if moment == "before" else event
        except Verdict as fault:
            return event._replace(fault=fault)

    def _kind(self, tool: str) -> ToolKind:
        if tool in self.edit_tools:
            return "edit"
        if tool in self.shell_tools:
            return "shell"
        if re.fullmatch(self.ama_tools, tool):
            return "ama"
        return "mcp" if re.fullmatch(self.mcp_tools, tool) else "other"

    def _edits_before(self, raw: RawEvent) -> list[Edit]:
        if (tool := text_in(raw, "tool_name")) in self.edit_tools:
            return self.edits(tool, raw)
        if self.lacks_tool(tool):
            cause = f"has the tool {tool}, which --client {self.name} does not have"
            raise invalid("event", cause)
        return []

    # Answers. A client ignores one that has a key too many.

    def denial(self, reason: str) -> str:
        """Word the answer that blocks a tool."""
        decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
        return hook_output(self.event_name("before"), **decision)

    def context(self, event: Event, text: str) -> str:
        """Word the answer that tells the model something."""
        return hook_output(event.name, additionalContext=text)

    def keep_working(self, event: Event, reason: str) -> str:
        """Word the answer that keeps an agent from stopping."""
        return json.dumps({"decision": "block", "reason": reason})

    def with_line(self, answer: str | None, line: str) -> str:
        """Add a line for the person to an answer, or make an answer of it."""
        return json.dumps(json.loads(answer or "{}") | {"systemMessage": line})

    def named_call(self, event: Event) -> str | None:
        """Word the answer that tells a tool of `ama serve` who calls it, where a hook must."""
        return None

    # Waking an idle agent

    waker: Literal["awaited", "detached"] | None = None
    """How its waker starts: by the client, which awaits its end, or by the hook at a turn's end."""
    waker_options: Mapping[str, object] = {}
    """What makes the client await a hook in the background."""
    wake_variables: Sequence[str] = ()
    """Those that `wake` needs."""

    def has_a_prompt(self) -> bool:
        """Tell whether the client that fires this hook stays after the turn."""
        return True

    def loaded_sessions(self, since: float) -> frozenset[str]:
        """List the terminals' sessions that a shared server, started at `since`, has loaded."""
        return frozenset()

    def wake(self, session: str, words: str, process: str) -> int:
        """Have the client with this process begin a turn, and return the waker's exit status."""
        print(words, file=sys.stderr, flush=True)
        return 2

    # Whose shell, and whose call of an MCP tool

    shell_variable: str
    """The client sets it in an agent's shell."""
    shell_variable_is_session: bool = True
    """Otherwise only the client's process tells the session."""
    sub_agents_look_alike: bool = False
    """That variable does not name a sub-agent in its shell."""
    sandbox_variables: Sequence[str] = ()
    """One is set in a sandbox that keeps `ama` from its state folder."""
    own_arguments: Sequence[str] = ()
    """The client adds these to the arguments of an MCP tool."""
    sends_every_schema: bool = True
    """Each request to its model has every MCP tool's schema, so it gets a short listing."""
    calls_name_tool_use: bool = False
    """`caller` gives the id of a tool's use, which a hook has seen, and not a session's."""

    @abstractmethod
    def caller(self, meta: Mapping[str, object], arguments: Mapping[str, object]) -> object:
        """Return the session's id that a call of an MCP tool carries, or None."""

    def shares_process(self, command_line: str) -> bool:
        """Tell whether the client's process with this command line serves several terminals."""
        return False

    def needs_a_prompt(self, hello: Mapping[str, object]) -> bool:
        """Tell whether this greeting is the client's, and it takes an empty server for broken."""
        return False

    # Diagnosis

    usual_causes: str = ""
    """Sentences on what is known to keep its hooks off, and cannot be seen from outside."""
    own_notes: Mapping[tuple[str, ...], type] = {}
    """Settings that the client rewrites in ordinary use. With this type they leave hooks alone."""
    variable_without_hooks: str = ""
    """The client sets it in an agent's shell, where it takes a hook to set `shell_variable`."""

    def settings_in(self, repository: Repository) -> list[str]:
        """List the settings files that apply in a repository, each outranking those after it."""
        return [os.path.join(repository.top, self.project_settings), self.user_paths().hooks]

    def syntax_of(self, file: str) -> Syntax:
        return "toml" if file.endswith(".toml") else self.user_paths().syntax

    def bearing_on_hooks(self, file: str, settings: Settings, top: str) -> Settings:
        """Pick what can decide, in one of `settings_in`, whether hooks fire in this worktree."""
        for keys, kind in self.own_notes.items():
            if isinstance(at(settings, keys), kind):
                settings = _without(settings, keys)
        return settings

    def require_enabled(self, levels: Mapping[str, Settings], command: str) -> None:
        """Raise `HooksOff` if the content of `settings_in` turns off the hook with this command."""
        return

    def require_approved(self, folder: str, command: str, seconds: float) -> None:
        """Raise `HooksOff` if the client will not run this hook until a person allows it."""
        return


CLIENTS: dict[str, CodingClient] = {}


def register(client: CodingClient) -> None:
    CLIENTS[client.name] = client


def bears_a_mark(raw: RawEvent) -> bool:
    """Tell whether an event has a mark of one of the programs that load others' hooks.

    Those are Copilot CLI and VS Code, Cursor, and Codex. A client that vouches for an event is
    believed first, so that a field which it gains one day cannot turn its hooks off.
    """
    transcript = raw.get("transcript_path", "")
    is_rollout = transcript is None or os.path.basename(str(transcript)).startswith("rollout-")
    return is_rollout or any(key in raw for key in ("timestamp", "cursor_version", "turn_id"))


def _without(settings: Settings, keys: Sequence[str]) -> Settings:
    """Take out an entry, and each object that this leaves empty."""
    rest = {key: value for key, value in settings.items() if key != keys[0]}
    inner = _without(settings[keys[0]], keys[1:]) if keys[1:] else None
    return rest | ({keys[0]: inner} if inner else {})


def digest(*values: object) -> str:
    """Make a short id for something that the client gives none."""
    return f"{zlib.crc32(json.dumps(values, sort_keys=True).encode()):08x}"


def hook_output(event_name: str, **fields: object) -> str:
    """Word an answer in the form that most clients share."""
    return json.dumps({"hookSpecificOutput": {"hookEventName": event_name, **fields}})


def as_code(line: str) -> str:
    """Keep a client that reads Markdown from making links or emphasis of another agent's text."""
    return f"`{line.replace('`', '')}`"


def user_folder(variable: str = "", *usual: str) -> str:
    """Return the folder that a variable names, or else the usual one below the user's home."""
    folder = os.environ.get(variable) or os.path.join("~", *usual)
    return os.path.abspath(os.path.expanduser(folder))


def skill_in(folder: str) -> str:
    return os.path.join(folder, "skills", SKILL)


def shared_skill() -> str:
    """Return the skill's place in the folder that several clients read."""
    return skill_in(user_folder("", ".agents"))


def server_entry(command: Sequence[str], home: str) -> Settings:
    """Build an MCP server's entry in the usual form."""
    return {"command": command[0], "args": [*command[1:]], "env": variables_for(home)}


def variables_for(home: str) -> dict[str, str]:
    """Name the state folder to `ama`. `home` is empty where the launcher names it."""
    return {"AMA_HOME": home} if home else {}


def turned_off(file: str, *keys: str) -> HooksOff:
    return HooksOff(f"`{'.'.join(keys)}` in {file} turns the hooks off.", "Take that setting out.")


def require_switch(levels: Mapping[str, Settings], *keys: str, off: bool) -> None:
    """Raise `HooksOff` if the highest level that has this setting gives it the value `off`."""
    for file, settings in levels.items():
        if (value := at(settings, keys)) is off:
            raise turned_off(file, *keys)
        if value is not None:
            return
