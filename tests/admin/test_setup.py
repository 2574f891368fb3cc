import json
import os
import pty
import select
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agent_mail_adapter import Client
from agent_mail_adapter.coding_clients import CLIENTS, launcher, parts, settings_files
from agent_mail_adapter.project import installed_guard
from agent_mail_adapter.state import bindings, setups
from tests.admin.setup_support import ALL, User
from tests.admin.support import AMA_ADMIN, KEY_VARIABLE, files
from tests.admin.test_grants import TAKE_TERMINAL
from tests.hooks.sessions import Session
from tests.support.servers import RealServer, git, make_repo
from tests.support.team import ama, ends

OWN_HOOK = {"hooks": [{"type": "command", "command": "notify"}]}
CLAUDE = ".claude/settings.json"
SAVED = {
    CLAUDE: json.dumps({"permissions": {"allow": ["Read"]}, "hooks": {"Stop": [OWN_HOOK]}}),
    ".claude.json": '{\r\n\t"name": "Zoë",\r\n\t"mcpServers": {}\r\n}',
    ".codex/config.toml": '\ufeff# mine\r\n[mcp_servers.db]\r\ncommand = "db" # fast\r\n\r\n[tui]',
    ".copilot/mcp-config.json": '{"mcpServers": {"db": {"command": "db"}}}',
    ".gemini/settings.json": '// mine\n{\n    "ui": {"theme": "a//b"} // dark\n}\n',
    ".config/opencode/opencode.jsonc": '{\n  /* mine */\n  "mcp": {\n    "db": {},\n  },\n}\n',
}


@pytest.fixture
def firing_user(shared_servers, tmp_path, monkeypatch):
    return User(shared_servers("upstream"), tmp_path, monkeypatch)


@pytest.fixture
def user(firing_user):
    return firing_user.unfired()


def details(receipt):
    return " ".join(f"{check.detail} {check.remedy}" for check in receipt.checks)


def test_settings_keep_their_bytes_through_a_set_up_a_second_one_and_its_undoing(user):
    for name, text in SAVED.items():
        user.save(name, text).chmod(0o640)
    dotfile = (user.home / CLAUDE).rename(user.home / "dotfile")
    (user.home / CLAUDE).symlink_to(dotfile)
    before = user.files()
    ends(user.admin.preview("setup"), "ok", "preview")
    ends(user.admin.setup(), "refused", "needs_terminal")
    assert user.files() == before

    ends(user.set_up(claim_on_edit="10m"), "ok", "awaits_approval")
    assert setups.load(str(user.team.home)) == [
        setups.Setup(str(user.repo), ALL, claims=True, declined_resident=True)
    ]
    claude = user.read(CLAUDE)
    assert claude["permissions"]["allow"] == ["Read", "mcp__ama"]
    assert claude["hooks"]["Stop"][0] == OWN_HOOK
    assert claude["hooks"]["SessionEnd"][0]["hooks"][0]["timeout"] == 3
    gemini = settings_files.read(user.home / ".gemini/settings.json", "json with comments")
    assert gemini["hooks"]["BeforeTool"][0]["hooks"][0]["timeout"] == 30_000
    assert gemini["mcpServers"]["ama"]["env"] == {}
    assert (user.home / CLAUDE).is_symlink()
    for name, text in SAVED.items():
        now = iter((user.home / name).read_bytes().decode())
        assert all(character in now for character in text), name
        assert (user.home / name).stat().st_mode & 0o777 == 0o640
    assert b"\n" not in (user.home / ".codex/config.toml").read_bytes().replace(b"\r\n", b"")
    for folder in (".claude", ".agents"):
        assert "name: agent-mail" in (user.home / folder / "skills/agent-mail/SKILL.md").read_text()
    assert git(user.repo, "status", "--porcelain", "--ignored") == ""

    installed = user.files()
    assert "was already set up" in ends(user.admin.setup()).summary
    ends(user.admin.setup(undo=True), "refused", "no_grant")
    ends(user.admin.preview("unbind"), "refused", "still_set_up")
    assert user.files() == installed
    assert setups.load(str(user.team.home))[0].claims
    ends(user.undo())
    assert user.files() == before
    assert setups.load(str(user.team.home)) == []
    ends(user.team.client().agents())


def test_undoing_keeps_what_another_repository_or_client_needs(user):
    other = user.other_repository()
    ends(user.set_up("codex", "gemini"))
    ends(other.setup(clients=["gemini"], yes=True))
    ends(user.undo())
    assert not (user.home / ".codex").exists()
    assert user.read(".gemini/settings.json").keys() == {"hooks", "mcpServers", "ui"}
    assert (user.home / ".agents/skills/agent-mail/SKILL.md").exists()
    ends(other.do("setup", undo=True))
    assert user.files() == {}
    assert [each.checkout for each in bindings.load(str(user.team.home))] == [str(user.repo)]


def test_the_plan_of_an_undoing_names_each_part_once_after_an_update(user, monkeypatch):
    ends(user.set_up("claude"))
    first, *others = parts._skill(CLIENTS["claude"])
    monkeypatch.setattr(parts, "_skill", lambda _: [first._replace(value="Newer."), *others])
    ends(user.set_up("claude"))
    plan = ends(user.admin.preview("setup", undo=True), "ok", "preview").observed
    assert sum("remove the skill" in touch for touch in plan) == 1
    ends(user.undo())
    assert user.files() == {}


def test_undoing_keeps_later_additions_and_their_places_in_codex(user):
    ends(user.set_up("codex"))
    hooks = user.read(".codex/hooks.json")
    hooks["hooks"]["Stop"].append(OWN_HOOK)
    user.save(".codex/hooks.json", hooks)
    config, added = user.home / ".codex/config.toml", "# mine\n[tui]\nx = 1\n"
    config.write_text(config.read_text() + added)
    skill = user.save(".agents/skills/agent-mail/SKILL.md", "My words.")
    assert str(skill) in details(ends(user.undo()))
    assert user.read(".codex/hooks.json") == {"hooks": {"Stop": [{"hooks": []}, OWN_HOOK]}}
    assert config.read_text() == added
    assert skill.read_text() == "My words."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": ', "cannot be parsed"),
        ("{\n// mine\n}", "comment in line 2"),
        ("[]", "JSON object"),
        ('{"hooks": {"Stop": {}}, "permissions": 1}', "not an object"),
    ],
)
def test_a_file_that_cannot_be_used_is_named_and_left(user, text, cause):
    path = user.save(CLAUDE, text)
    receipt = ends(user.set_up("claude", "gemini"), "degraded", "settings_left")
    assert path.read_text() == text
    assert str(path) in details(receipt)
    assert cause in details(receipt)
    assert "installed for Gemini CLI, and not yet confirmed." in receipt.summary
    assert user.doctor("claude").result == "failed"


def test_a_byte_order_mark_is_a_fault_only_for_the_client_that_rejects_it(user):
    for name in (CLAUDE, ".gemini/settings.json"):
        user.save(name, "\ufeff{}")
    receipt = ends(user.set_up(), "degraded", "settings_left")
    assert "installed for Claude Code, and not yet confirmed." in receipt.summary
    assert "byte order mark" in details(receipt)


def test_a_set_up_moves_with_its_repository(user):
    ends(user.set_up("gemini"))
    moved = user.repo.rename(user.repo.with_name("moved"))
    ends(type(user.admin)(project=moved).do("rebind", moved_from=user.repo))
    assert [each.repository for each in setups.load(str(user.team.home))] == [str(moved)]


def test_the_users_own_server_and_skill_stay_and_get_no_permission(user):
    own = {"mcpServers": {"ama": {"command": "something-else"}}}
    user.save(".claude.json", own)
    skill = user.save(".claude/skills/agent-mail/SKILL.md", "Mine.")
    before = user.files()
    receipt = ends(user.set_up("claude"))
    assert [check.name for check in receipt.checks].count("yours") == 2
    assert user.read(".claude.json") == own
    assert "permissions" not in user.read(CLAUDE)
    assert list(skill.parent.iterdir()) == [skill]
    ends(user.undo())
    assert user.files() == before


def test_the_plugin_takes_the_place_of_hooks_server_and_skill(user):
    ends(user.set_up("claude"))
    plugin = {"enabledPlugins": {"agent-mail@agent-mail-adapter": True}}
    user.save(CLAUDE, user.read(CLAUDE) | plugin)
    record = user.install_plugin()
    (user.bin / "ama").symlink_to(Path(sys.executable).with_name("ama"))
    assert "not yet confirmed: all 9 hooks of the plugin" in user.doctor("claude").detail
    (user.bin / "ama").unlink()
    assert "ama is not there" in details(ends(user.set_up("claude"), "degraded"))
    assert user.read(CLAUDE) == plugin | {"permissions": {"allow": ["mcp__plugin_agent-mail_ama"]}}
    assert {path.name for path in user.files()} == {
        ".claude",
        "settings.json",
        "plugins",
        record.name,
    }


def test_moved_folders_and_the_tokens_variable_are_honoured(user, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(user.home / name))
    monkeypatch.setenv("MAIL_TOKEN", "s3cret")
    ends(user.set_up(*ALL))
    ends(user.other_repository().setup(token_env="MAIL_TOKEN", yes=True))
    codex = tomllib.loads((user.home / "CODEX_HOME/config.toml").read_text())
    assert codex["mcp_servers"]["ama"]["env_vars"] == ["AGENT_NAME", "MAIL_TOKEN"]
    gemini = user.read("GEMINI_CLI_HOME/.gemini/settings.json")
    assert gemini["mcpServers"]["ama"]["env"]["MAIL_TOKEN"] == "$MAIL_TOKEN"
    server = user.read("CLAUDE_CONFIG_DIR/.claude.json")["mcpServers"]["ama"]
    assert server["args"][-1].endswith(" serve")
    assert (user.home / "XDG_CONFIG_HOME/opencode/plugins/agent-mail.js").exists()
    assert not any(b"s3cret" in (content or b"") for content in user.files().values())


def test_what_is_missing_ambiguous_or_contradicted_changes_nothing(user, shared_servers, tmp_path):
    (user.team.home / bindings.FILE).unlink()
    ends(user.set_up(), "refused", "no_client")
    wrong = user.set_up("claude", url=user.server.url, storage_root=tmp_path)
    assert str(user.server.storage_root) in ends(wrong, "refused", "wrong_root").summary
    ends(user.set_up("claude", storage_root=tmp_path), "refused", "wrong_root")
    user.servers = []
    assert "own_server" in ends(user.set_up("claude"), "unavailable", "no_server").summary
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", os.defpath)
        patch.delenv("HOME")
        user.servers = [user.server, shared_servers("fork")]
    ends(user.set_up("claude"), "refused", "several_servers")
    assert user.files() == {}
    assert bindings.load(str(user.team.home)) == setups.load(str(user.team.home)) == []
    chosen = ends(user.set_up("claude", storage_root=user.server.storage_root))
    assert chosen.binding.url == user.server.url


@pytest.fixture(scope="module")
def locked_server():
    with RealServer("upstream", token="s3cret'#token") as server:
        yield server


def test_the_servers_token_is_found_and_shown_nowhere(locked_server, user):
    user.servers, state = [locked_server], user.team.home
    other, env_file = user.other_repository(), locked_server.working_directory / ".env"
    assert "copy the token" in " ".join(other.preview("setup", clients=["claude"]).observed)
    assert not list(state.glob("token-*"))
    receipt = ends(other.setup(clients=["claude"], yes=True))
    [kept] = state.glob("token-*")
    assert kept.stat().st_mode & 0o777 == 0o600
    ends(Client(project=other.project, home=state).agents())
    ends(other.set_key(key_env=KEY_VARIABLE))
    assert "s3cret" not in receipt.to_json()
    everything = files(user.team.folder)
    assert [path for path, data in everything.items() if b"s3cret" in (data or b"")] == [kept]
    ends(other.do("setup", undo=True))
    assert not kept.exists()

    env_file.write_text(f'HTTP_BEARER_TOKEN="{locked_server.token}"\n')
    ends(other.setup(clients=["claude"], yes=True))
    assert bindings.load(str(state))[-1].token_file == str(env_file)
    assert not kept.exists()


def test_a_token_file_is_read_as_people_save_it(locked_server, tmp_path, monkeypatch):
    client, file = Client(project=make_repo(tmp_path / "shop")), tmp_path / "token"
    token, place = locked_server.token, {"storage_root": locked_server.storage_root}
    place["url"] = locked_server.url
    assert token not in ends(client.bind(**place, token_file=token), "invalid").to_json()
    ends(client.bind(**place, token_file=file), "refused", "no_token")
    file.write_text(token)
    monkeypatch.setenv("MAIL_TOKEN", token)
    ends(client.bind(**place, token_file=file, token_env="MAIL_TOKEN"))
    monkeypatch.setenv("MAIL_TOKEN", "wrong")
    assert client.agents().code == "unauthorized"
    monkeypatch.delenv("MAIL_TOKEN")
    for text in (
        f"\ufeff {token}\r\n\r\n",
        f'\ufeffHTTP_BEARER_TOKEN="{token}"\r\nHTTP_PORT=1\r\n',
        f"# HTTP_BEARER_TOKEN=old\nexport HTTP_BEARER_TOKEN = {token} # new\n",
    ):
        file.write_bytes(text.encode())
        ends(client.agents())
    for text in ("", "HTTP_PORT=8765\n", "HTTP_BEARER_TOKEN=\n", "one\ntwo\n"):
        file.write_text(text)
        ends(client.agents(), "refused", "no_token")


def test_doctor_names_each_way_in_which_protection_is_off(user):
    (user.home / ".gemini").mkdir()
    assert "not set up here: Gemini CLI" in ends(user.team.client().doctor()).summary
    ends(user.set_up("claude", "gemini", "opencode"))
    ends(user.team.client().doctor())
    older = {"hooks": [{"command": "ama hook --client claude --require held"}]}
    gemini = user.read(".gemini/settings.json")
    for client, path, content, cause in (
        ("claude", user.repo / ".claude/settings.local.json", {"disableAllHooks": True}, "turns"),
        ("claude", user.repo / CLAUDE, {"hooks": {"PreToolUse": [older]}}, "--require"),
        ("claude", user.team.folder / "managed.json", {"allowManagedHooksOnly": True}, "Managed"),
        (
            "claude",
            user.team.folder / "managed.d/a.json",
            {"allowManagedHooksOnly": True},
            "a.json",
        ),
        ("claude", CLAUDE, {}, "lacks the current hook"),
        ("claude", ".claude.json", {}, "lacks the MCP server"),
        ("gemini", ".gemini/settings.json", gemini | {"hooksConfig": {"enabled": False}}, "turns"),
        ("opencode", ".config/opencode/plugins/agent-mail.js", "// old", "current plugin"),
    ):
        before = settings_files.text_of(user.home / path)
        saved = user.save(path, content)
        check = user.doctor(client)
        assert (check.result, cause in check.detail) == ("failed", True), check
        saved.write_text(before or "{}")


def test_a_hook_that_does_not_answer_fails_the_check(firing_user, monkeypatch):
    program = firing_user.bin / "ama"
    program.write_text("#!/bin/sh\necho broken >&2\n")
    python = sys.executable
    monkeypatch.setattr(sys, "executable", str(program))
    program.chmod(0o755)
    monkeypatch.setattr(sys, "argv", [str(firing_user.bin / "ama-admin")])
    assert "broken" in details(ends(firing_user.set_up("gemini"), "degraded", "protection_off"))
    program.unlink()
    monkeypatch.setattr(sys, "executable", python)
    assert "is not there" in firing_user.doctor("gemini").detail
    ends(firing_user.unfired().set_up("gemini"))
    assert str(program) not in settings_files.text_of(launcher.path(str(firing_user.team.home)))


def test_at_a_terminal_it_asks_fires_the_hooks_and_ends_with_the_steps_left(firing_user):
    user, (keyboard, terminal) = firing_user, pty.openpty()
    (user.home / ".gemini").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-c", TAKE_TERMINAL, *AMA_ADMIN, "setup"],
        cwd=user.repo / "src",
        env=os.environ | {KEY_VARIABLE: "", "NO_COLOR": "1", "COLUMNS": "100"},
        stdin=terminal,
        stdout=terminal,
        start_new_session=True,
    )
    shown = b""
    with open(keyboard, "r+b", buffering=0) as screen, open(terminal, "rb"):
        while process.poll() is None or select.select([screen], [], [], 0)[0]:
            if select.select([screen], [], [], 0.1)[0]:
                shown += screen.read(4096)
                if shown.endswith((b"confirm: ", b"press Enter: ")):
                    screen.write(b"yes\n")
    text = shown.decode()
    assert process.returncode == 0, text
    assert text.count("add the hooks for Gemini CLI in ~/.gemini/settings.json") == 1
    assert "Run guard-install" in text
    assert "all 6 hooks" in text
    assert text.count("Restart") == 1
    assert text.rstrip().endswith("and run `ama doctor`.")
    assert "The shell of Gemini CLI runs no git hooks" in text
    assert "Codex" not in text
    assert list(installed_guard.guarded_hooks(str(user.repo))) == ["pre-commit"]
    assert user.team.client().agents().agents == ()


@pytest.mark.parametrize(("answer", "wakes"), [("Y", True), ("", False)])
def test_the_first_set_up_asks_about_waking(user, monkeypatch, answer, wakes):
    questions = []

    def reply(lines, *_, **__):
        questions.append(" ".join(lines))
        return answer if "spends tokens" in questions[-1] else "y" * ("Set up" in lines[0])

    monkeypatch.setattr("agent_mail_adapter.admin.terminal.ask", reply)
    for clients in (["claude"], ["opencode"]):
        ends(user.admin.setup(clients=clients, no_resident=True))
    assert sum("spends tokens" in question for question in questions) == 1
    assert setups.load(str(user.team.home))[0].wakes is wakes
    assert ("hook wait" in (user.home / CLAUDE).read_text()) is wakes


def test_the_resident_runs_from_a_set_up_until_it_is_declined_or_undone(user):
    def is_gone():
        return "`ama resident start`" in ends(ama("resident", "status"), "unavailable").summary

    ends(user.admin.setup(clients=["claude"], yes=True))
    assert "comes back" in ends(ama("resident", "status")).summary
    ends(user.set_up("claude", no_resident=True))
    ends(user.admin.setup(yes=True), code="already_set_up")
    assert is_gone()
    ends(user.set_up("claude", resident=True))
    assert "comes back" in ends(ama("resident", "status")).summary
    ends(user.undo())
    assert is_gone()


def test_claims_are_on_unless_declined_and_set_up_says_what_that_means(user):
    def has_claims():
        return setups.load(str(user.team.home))[0].claims

    store = str(user.team.home / "saved")
    plan = " ".join(ends(user.admin.preview("setup", clients=["claude"])).observed)
    assert "turn claims on: while an agent is at work" in plan and store in plan
    summary = ends(user.set_up("claude")).summary
    assert has_claims() and "Protection is on" not in summary and store in summary
    with Session(user.team, "one") as session:
        session.edit("new.txt")
    assert "Protection is on" in ends(user.set_up("claude")).summary
    assert "Protection is on" in user.doctor("claude").detail

    for choice in ({"no_claim_on_edit": True}, {}):
        summary = ends(user.set_up("claude", **choice)).summary
        for said in (summary, user.doctor("claude").detail):
            assert "two agents can edit one file" in said and "Protection is on" not in said
        assert not has_claims()
    line = ["setup", "--project", user.repo, "--claim-on-edit", "--client", "claude", "--yes"]
    subprocess.run([*AMA_ADMIN, *line], check=True, capture_output=True)
    assert has_claims()


@pytest.mark.parametrize("seconds", [1800, None])
def test_a_set_up_of_format_1_keeps_its_choice_until_the_next_one(user, seconds):
    home, repo = str(user.team.home), str(user.repo)
    entry = {"repository": repo, "clients": ["claude"], "claim_seconds": seconds, "resident": True}
    (user.team.home / setups.FILE).write_text(json.dumps({"format": 1, "setups": [entry]}))
    assert setups.load(home) == [setups.Setup(repo, ["claude"], bool(seconds), resident=True)]
    ends(user.set_up("claude", no_resident=False))
    assert setups.load(home) == [setups.Setup(repo, ["claude"], True, resident=True)]
