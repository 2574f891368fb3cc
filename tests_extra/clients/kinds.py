"""Each client's flags and settings, and the tool calls that its model would make for a step."""

import json
import re
from dataclasses import replace
from pathlib import Path

from tests_extra.clients import model_apis
from tests_extra.clients.steps import Call, Compact, Edit, Mcp, Shell, Write

PROMPT = "Do the task."
ASKED = ".agents/asked.txt"
"""At its prompt, each client asks before it edits this file, and before nothing else."""
_CLAUDE_SANDBOX = {"enabled": True, "failIfUnavailable": True}


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2) + "\n")


def add_settings(path, settings):
    save(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)


class Kind:
    sub_agent_ending = "done"
    folder_pattern: str  # Finds where the client tells the model that it works.
    session_pattern: str  # Finds the session's id in what the client prints.
    summary_words: str  # Only a request to summarise the conversation has them.
    ready_words: str  # On the screen once it takes a prompt.
    new_session = "/clear"

    def environment_at_prompt(self, url):
        return self.environment(url)

    def calls(self, step, request):
        match step:
            case Edit(path, old, new):
                return self.edit(self._absolute(path, request), old, new)
            case Write(path, text):
                return self.write(self._absolute(path, request), text)
            case Shell(command):
                return self.shell(command)
            case Mcp(tool, arguments, server):
                # As a model must, it goes by what this request lists.
                [direct] = self.mcp(server, tool, arguments)
                [more] = self.mcp(server, "more", {"tool": tool, **arguments})
                listed = json.dumps(request.get("tools"))
                is_folded = f'"{more.name}"' in listed and f'"{direct.name}"' not in listed
                return [more if is_folded else direct]
            case Compact():
                return [replace(call, tokens=990_000) for call in self.shell("true")]
        raise TypeError(f"Not a step: {step!r}")

    def folder(self, request):
        return Path(re.findall(self.folder_pattern, "\n".join(model_apis.texts(request)))[-1])

    def asks_for_summary(self, request):
        return any(self.summary_words in text for text in model_apis.texts(request))

    def _absolute(self, path, request):
        return str(path if Path(path).is_absolute() else self.folder(request) / path)


class Claude(Kind):
    name = "claude"
    folder_pattern = r"[Ww]orking directory: (/.*)"
    ready_words = "mode on"
    summary_words = "Your task is to create a detailed summary"
    session_pattern = r'"session_id":\s*"([^"]+)"'

    def prepare(self, home, trusted):
        (home / ".claude").mkdir(exist_ok=True)

    def prepare_prompt(self, home, trusted, url):
        first_run = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "customApiKeyResponses": {"approved": ["dummy"]},
            "projects": {str(folder): {"hasTrustDialogAccepted": True} for folder in trusted},
        }
        add_settings(home / ".claude.json", first_run)
        rules = {"allow": ["Bash", "Edit", "Write", "mcp__files"], "ask": [f"Edit({ASKED})"]}
        settings = {
            "promptSuggestionEnabled": False,
            "permissions": {"defaultMode": "default", **rules},
            "sandbox": _CLAUDE_SANDBOX,
        }
        add_settings(home / ".claude/settings.json", settings)

    def add_server(self, home, name, command):
        server = {"command": command[0], "args": command[1:]}
        add_settings(home / ".claude.json", {"mcpServers": {name: server}})

    def environment(self, url):
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "dummy",
            "DISABLE_AUTOUPDATER": "1",
            # On a busy machine it would begin without the tools of a server that starts slowly.
            "MCP_CONNECTION_NONBLOCKING": "0",
            "MCP_CONNECT_TIMEOUT_MS": "60000",
        }

    def arguments(self, url, *, resume, worktree, sandbox, unattended):
        return [
            *("-p", PROMPT, "--output-format", "json"),
            *(["--dangerously-skip-permissions"] if unattended else []),
            *(["--resume", resume] if resume else []),
            *(["--worktree", "own"] if worktree else []),
            *(["--settings", json.dumps({"sandbox": _CLAUDE_SANDBOX})] if sandbox else []),
        ]

    def edit(self, path, old, new):
        return [
            Call("Read", {"file_path": path}),
            Call("Edit", {"file_path": path, "old_string": old, "new_string": new}),
        ]

    def write(self, path, text):
        return [Call("Write", {"file_path": path, "content": text})]

    def shell(self, command):
        return [Call("Bash", {"command": command})]

    def mcp(self, server, tool, arguments):
        return [Call(f"mcp__{server}__{tool}", arguments)]

    def sub_agent(self, prompt):
        options = {"subagent_type": "general-purpose", "run_in_background": False}
        return [Call("Agent", {"description": "Help", "prompt": prompt, **options})]


class Codex(Kind):
    """Its default model reaches every tool through `exec`, which runs JavaScript."""

    name = "codex"
    folder_pattern = r"<cwd>(.*)</cwd>"
    ready_words = "for shortcuts"
    new_session = "/new"
    summary_words = "CONTEXT CHECKPOINT COMPACTION"
    session_pattern = r'"thread_id":\s*"([^"]+)"'
    settings = """\
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features.remote_plugin = false

[model_providers.mock]
name = "mock"
env_key = "MOCK_KEY"
wire_api = "responses"
"""

    def prepare(self, home, trusted):
        projects = "".join(
            f'\n[projects.{json.dumps(str(folder))}]\ntrust_level = "trusted"\n'
            for folder in trusted
        )
        save(home / ".codex/config.toml", self.settings + projects)

    def prepare_prompt(self, home, trusted, url):
        # Not by `-c`, which turns off the shared background server that a person gets.
        file, provider = home / ".codex/config.toml", "[model_providers.mock]\n"
        save(file, file.read_text().replace(provider, f'{provider}base_url = "{url}/v1"\n'))

    def add_server(self, home, name, command):
        server = f"""
[mcp_servers.{name}]
command = {json.dumps(command[0])}
args = {json.dumps(command[1:])}
required = true
default_tools_approval_mode = "approve"
env_vars = ["AMA_HOME", "PYTHONPATH"]
"""
        file = home / ".codex/config.toml"
        save(file, file.read_text() + server)

    def environment(self, url):
        return {"MOCK_KEY": "dummy"}

    def arguments(self, url, *, resume, worktree, sandbox, unattended):
        return [
            *("exec", "--json", "-c", f'model_providers.mock.base_url="{url}/v1"'),
            *("--sandbox", "workspace-write" if sandbox else "danger-full-access"),
            # This stands for a person's approval of the test's own hooks in /hooks.
            *(["--dangerously-bypass-hook-trust"] if unattended else []),
            *(["--worktree"] if worktree else []),
            *(["resume", resume] if resume else []),
            PROMPT,
        ]

    def tool(self, name, arguments):
        return [Call("exec", f"text(await tools.{name}({json.dumps(arguments)}))")]

    def patch(self, header, **lines):
        signs = {"old": "-", "new": "+"}
        body = [signs[side] + line for side, text in lines.items() for line in text.splitlines()]
        return self.tool(
            "apply_patch", "\n".join(["*** Begin Patch", header, *body, "*** End Patch\n"])
        )

    def edit(self, path, old, new):
        return self.patch(f"*** Update File: {path}\n@@", old=old, new=new)

    def write(self, path, text):
        return self.patch(f"*** Add File: {path}", new=text)

    def shell(self, command):
        return self.tool("exec_command", {"cmd": command, "login": False, "yield_time_ms": 30000})

    def mcp(self, server, tool, arguments):
        return self.tool(f"mcp__{server}__{tool}", arguments)

    def sub_agent(self, prompt):
        task = {"task_name": "sub_" + re.sub(r"\D", "", prompt), "message": prompt}
        return [
            Call("spawn_agent", task | {"fork_turns": "none"}, "collaboration"),
            Call("wait_agent", {"timeout_ms": 120000}, "collaboration"),
        ]


class Gemini(Kind):
    name = "gemini"
    folder_pattern = r"Workspace Directories:\*\*\s+- (/.*)"
    ready_words = "Type your message"
    summary_words = "<state_snapshot>"
    session_pattern = r'"session_id":\s*"([^"]+)"'
    sub_agent_ending = Call("complete_task", {"result": {"response": "done"}})

    def prepare(self, home, trusted):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "experimental": {"worktrees": True},
        }
        save(home / ".gemini/settings.json", settings)
        save(home / ".gemini/trustedFolders.json", dict.fromkeys(map(str, trusted), "TRUST_FOLDER"))

    def prepare_prompt(self, home, trusted, url):
        add_settings(home / ".gemini/settings.json", {"model": {"name": "gemini-2.5-pro"}})
        rules = f"""\
[[rule]]
toolName = "*"
decision = "allow"
allowRedirection = true
priority = 1

[[rule]]
toolName = ["write_file", "replace"]
argsPattern = "{ASKED}"
decision = "ask_user"
priority = 2
"""
        save(home / ".gemini/policies/tests.toml", rules)

    def add_server(self, home, name, command):
        server = {"command": command[0], "args": command[1:]}
        add_settings(home / ".gemini/settings.json", {"mcpServers": {name: server}})

    def environment(self, url):
        return {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_NO_RELAUNCH": "true",  # It would start itself again with a larger heap.
        }

    def arguments(self, url, *, resume, worktree, sandbox, unattended):
        assert not sandbox, "Gemini CLI's sandbox needs a container image."
        return [
            *("-m", "gemini-2.5-pro", "-p", PROMPT, "--output-format", "json"),
            *(["--yolo"] if unattended else []),
            *(["--resume", resume] if resume else []),
            *(["--worktree", "own"] if worktree else []),
        ]

    def edit(self, path, old, new):
        change = {"instruction": "Edit it.", "old_string": old, "new_string": new}
        return [Call("replace", {"file_path": path, **change})]

    def write(self, path, text):
        return [Call("write_file", {"file_path": path, "content": text})]

    def shell(self, command):
        return [Call("run_shell_command", {"command": command})]

    def mcp(self, server, tool, arguments):
        return [Call(f"mcp_{server}_{tool}", arguments)]

    def sub_agent(self, prompt):
        return [Call("invoke_agent", {"agent_name": "generalist", "prompt": prompt})]


class OpenCode(Kind):
    name = "opencode"
    folder_pattern = r"Working directory: (/.*)"
    ready_words = "Ask anything"
    new_session = "/new"
    summary_words = "context summarization"
    session_pattern = r'"sessionID":\s*"([^"]+)"'

    def prepare(self, home, trusted):
        # Without these, it waits for npm to install its plugin library there.
        folder = home / ".config/opencode"
        (folder / "node_modules").mkdir(parents=True)
        package = {"dependencies": {"@opencode-ai/plugin": "*"}}
        save(folder / "package.json", package)
        save(folder / "package-lock.json", {"packages": {"": package}})
        # This takes the place of its list of all models, which is slow to load.
        save(home / ".cache/opencode/models.json", {})

    def prepare_prompt(self, home, trusted, url):
        rules = {"edit": {"*": "allow", ASKED: "ask"}}
        add_settings(home / ".config/opencode/opencode.json", {"permission": rules})

    def add_server(self, home, name, command):
        server = {"type": "local", "command": command}
        add_settings(home / ".config/opencode/opencode.json", {"mcp": {name: server}})

    def environment_at_prompt(self, url):
        return self.environment(url, snapshot=True)

    def environment(self, url, snapshot=False):
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{url}/v1", "apiKey": "dummy"},
            "models": {"claude-sonnet-4-5": {"limit": {"context": 200_000, "output": 8000}}},
        }
        settings = {
            "model": "anthropic/claude-sonnet-4-5",
            "snapshot": snapshot,  # It runs git several times for each step.
            "provider": {"anthropic": provider},
        }
        unwanted = ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
        return {f"OPENCODE_DISABLE_{name}": "1" for name in unwanted} | {
            "OPENCODE_CONFIG_CONTENT": json.dumps(settings)
        }

    def arguments(self, url, *, resume, worktree, sandbox, unattended):
        assert not sandbox, "OpenCode has no sandbox."
        assert not worktree, "`opencode run` makes no worktree."
        return [
            *("run", "--format", "json", "--title", "Task"),
            *(["--session", resume] if resume else []),
            PROMPT,
        ]

    def edit(self, path, old, new):
        return [Call("edit", {"filePath": path, "oldString": old, "newString": new})]

    def write(self, path, text):
        return [Call("write", {"filePath": path, "content": text})]

    def shell(self, command):
        return [Call("bash", {"command": command, "description": "Run it"})]

    def mcp(self, server, tool, arguments):
        return [Call(f"{server}_{tool}", arguments)]

    def sub_agent(self, prompt):
        return [Call("task", {"description": "Help", "prompt": prompt, "subagent_type": "general"})]


class Copilot(Kind):
    name = "copilot"
    folder_pattern = r"Current working directory: (/.*)"
    ready_words = "commands"
    summary_words = "detailed summary"
    session_pattern = r'"sessionId":\s*"([^"]+)"'

    def prepare(self, home, trusted):
        save(home / ".copilot/config.json", {"trustedFolders": [*map(str, trusted)]})

    def prepare_prompt(self, home, trusted, url):
        ask = json.dumps({"permissionDecision": "ask", "permissionDecisionReason": "Is it wanted?"})
        allow = json.dumps({"permissionDecision": "allow"})
        # Its settings have no rule for one file.
        rule = f"grep -qF {ASKED} && echo '{ask}' || echo '{allow}'"
        hooks = {"PreToolUse": [{"type": "command", "command": rule}]}
        save(home / ".copilot/hooks/0-rules.json", {"version": 1, "hooks": hooks})

    def add_server(self, home, name, command):
        server = {"command": command[0], "args": command[1:], "disableToolCache": True}
        add_settings(home / ".copilot/mcp-config.json", {"mcpServers": {name: server}})

    def environment(self, url):
        return {
            "COPILOT_OFFLINE": "true",
            "COPILOT_AUTO_UPDATE": "false",
            "COPILOT_PROVIDER_TYPE": "anthropic",
            "COPILOT_PROVIDER_BASE_URL": url,
            "COPILOT_PROVIDER_API_KEY": "dummy",
            "COPILOT_MODEL": "claude-sonnet-4.5",
        }

    def arguments(self, url, *, resume, worktree, sandbox, unattended):
        assert not sandbox, "Copilot CLI's sandbox is not tested."
        return [
            *("-p", PROMPT, "--output-format", "json"),
            *(["--allow-all"] if unattended else []),
            *([f"--resume={resume}"] if resume else []),
            *(["--worktree", "own"] if worktree else []),
        ]

    def edit(self, path, old, new):
        return [Call("edit", {"path": path, "old_str": old, "new_str": new})]

    def write(self, path, text):
        return [Call("create", {"path": path, "file_text": text})]

    def shell(self, command):
        return [Call("bash", {"command": command, "description": "Run it"})]

    def mcp(self, server, tool, arguments):
        return [Call(f"{server}-{tool}", arguments)]

    def sub_agent(self, prompt):
        task = {"name": "help", "description": "Help", "agent_type": "general-purpose"}
        return [Call("task", {"prompt": prompt, "mode": "sync", **task})]


KINDS = {kind.name: kind for kind in (Claude(), Codex(), Gemini(), OpenCode(), Copilot())}
