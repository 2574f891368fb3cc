"""Set-up among other programs, other state folders, and settings that people have changed."""

import json
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from agent_mail_adapter.admin.setup import server as finding
from agent_mail_adapter.admin.setup.user_files import UserFile
from agent_mail_adapter.backends.ownership import Secret, Server
from agent_mail_adapter.coding_clients import installation, launcher, protection
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.state import bindings
from tests.admin.setup_support import ALL, User
from tests.support.team import ends, shadowing

pytestmark = pytest.mark.slow

CLAUDE, CODEX, GEMINI = ".claude/settings.json", ".codex/config.toml", ".gemini/settings.json"
WAIT = "mcp_optional_startup_grace_ms"


@pytest.fixture
def user(shared_servers, tmp_path, monkeypatch):
    return User(shared_servers("upstream"), tmp_path, monkeypatch).unfired()


def details(receipt):
    return " ".join(check.detail for check in receipt.checks)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# only a comment",
        '#:schema config.json\r\n\r\nmodel = "m" # mine\r\n',
        f"{WAIT} = 10000\n",
        'mcp_servers = { db = { command = "db" } } # mine\n[tui]\n',
        'mcp_servers.db.command = "db"\nnote = """\n[mcp_servers.ama]\nx = 1\n"""\n',
        '[mcp_servers]\ndb = {command = "db"}\n[tui]\n[mcp_servers."b c"]\ncommand = "b"\n\n\n',
    ],
)
def test_codex_waits_for_the_server_without_requiring_it(user, text):
    config = user.save(CODEX, text)
    ends(user.set_up("codex"))
    settings = tomllib.loads(config.read_text())
    assert "required" not in settings["mcp_servers"].pop("ama")
    assert settings == {"mcp_servers": {}, WAIT: 10_000} | tomllib.loads(text)
    assert config.read_text().startswith("#:") == text.startswith("#:")
    assert "was already set up" in ends(user.set_up("codex")).summary
    ends(user.undo())
    assert config.read_bytes().decode() == text


@pytest.mark.parametrize(
    "text",
    [
        "",
        "// only a comment",
        '{"hooks": {"AfterTool": [1]}, "hooks": {}, "mcpServers": {"a": {}}, "mcpServers": { }}',
        '{"ho\\u006fks": {"BeforeTool": [ /* , ] */ ]}\n, "n": 1.0e400, "s": "\\ud83d /* }"}// {',
    ],
)
def test_unusual_json_comes_back_byte_for_byte(user, text):
    settings = user.save(GEMINI, text)
    ends(user.set_up("gemini"))
    ends(user.undo())
    assert settings.read_text() == text


def test_what_the_user_changed_in_set_ups_entries_stays(user):
    ends(user.set_up("codex", "gemini"))
    config, gemini = user.home / CODEX, user.home / GEMINI
    text = config.read_text().replace('"approve"', '"prompt"').replace("10000", "500")
    tool, own = '\n[mcp_servers.ama.tools.send]\napproval_mode = "prompt"\n', "# mine\n[tui]\n"
    config.write_text(text + tool + own)
    gemini.write_text(gemini.read_text().replace('"trust": true', '"trust": false'))
    before = user.files()
    ends(user.set_up("codex", "gemini"))
    assert user.files() == before
    ends(user.undo())
    assert config.read_text() == f"{WAIT} = 500\n{own}"


def test_what_a_running_client_writes_meanwhile_is_kept(user, monkeypatch):
    user.save(".claude.json", {"starts": 0})
    save, writes = UserFile.save, []

    def overtaken(file, **options):
        if file.path.endswith(".claude.json") and writes:
            user.save(".claude.json", user.read(".claude.json") | {"starts": writes.pop()})
        save(file, **options)

    monkeypatch.setattr(UserFile, "save", overtaken)
    writes += range(10, 15)
    ends(user.set_up("claude"), "degraded", "settings_left")
    writes.append(1)
    ends(user.set_up("claude"))
    assert user.read(".claude.json")["starts"] == 1
    writes.append(2)
    ends(user.undo())
    assert user.read(".claude.json") == {"starts": 2}
    assert [path.name for path in user.files()] == [".claude.json"]


def test_an_undoing_that_is_cut_short_can_be_finished(user, monkeypatch):
    ends(user.set_up(*ALL))

    def fail(*_, **__):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, suppress(OSError):
        patch.setattr(UserFile, "save", fail)
        assert user.undo().outcome != "ok"
    ends(user.undo())
    assert user.files() == {}


@pytest.mark.parametrize("marketplace", ["elsewhere", "agent-mail-adapter"])
def test_a_plugin_that_is_not_ours_or_not_installed_brings_no_hooks(user, marketplace):
    user.install_plugin("agent-mail@elsewhere")
    user.save(CLAUDE, {"enabledPlugins": {f"agent-mail@{marketplace}": True}})
    ends(user.set_up("claude"))
    assert "PreToolUse" in user.read(CLAUDE)["hooks"]


def test_a_plugin_that_the_repository_turns_off_protects_nothing(user):
    (user.bin / "ama").symlink_to(sys.executable)
    user.install_plugin()
    user.save(CLAUDE, {"enabledPlugins": {"agent-mail@agent-mail-adapter": True}})
    ends(user.set_up("claude"))
    off = {"enabledPlugins": {"agent-mail@agent-mail-adapter": False}}
    user.save(user.repo / ".claude/settings.local.json", off)
    assert "turns the hooks off" in details(ends(user.set_up("claude"), "degraded"))


def test_a_server_entry_of_another_state_folder_is_not_called_ok(user, tmp_path):
    ends(user.set_up("claude"))
    before = user.files()
    second = type(user.admin)(project=user.other_repository().project, home=tmp_path / "second")
    receipt = ends(second.setup(clients=["claude"], yes=True), "degraded", "protection_off")
    assert f"uses the state folder {user.team.home}" in details(receipt)
    assert user.read(".claude.json") == json.loads(before[user.home / ".claude.json"])


def test_a_server_entry_whose_program_is_gone_is_not_called_ok(user):
    ends(user.set_up("claude"))
    (user.team.home / installation.FILE).unlink()
    settings = user.read(".claude.json")
    settings["mcpServers"]["ama"]["command"] = str(user.home / "moved/ama")
    user.save(".claude.json", settings)
    assert "not there" in details(ends(user.set_up("claude"), "degraded", "protection_off"))


def test_a_folder_outside_git_is_refused_before_anything_is_written(user, tmp_path):
    (tmp_path / "plain").mkdir()
    plain = type(user.admin)(project=tmp_path / "plain", home=user.team.home)
    ends(plain.setup(clients=["claude"], yes=True), "refused", "not_a_repository")
    assert user.files() == {}
    assert len(bindings.load(str(user.team.home))) == 1


def test_the_guard_is_seen_from_gemini_clis_shell(user, monkeypatch):
    ends(user.admin.do("guard-install"))
    for name, value in (("COUNT", "1"), ("KEY_0", "core.hooksPath"), ("VALUE_0", "")):
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert "guard" not in [check.name for check in ends(user.set_up("gemini")).checks]


def test_doctor_notices_a_broken_shell_reader(shared_servers, tmp_path, monkeypatch):
    user = User(shared_servers("upstream"), tmp_path, monkeypatch)
    ends(user.set_up("claude"))
    (tmp_path / "tree_sitter_bash.py").write_text("raise ImportError('gone')")
    monkeypatch.setenv("PYTHONPATH", shadowing(tmp_path)["PYTHONPATH"])
    script = Path(launcher.path(str(user.team.home)))
    script.write_text(script.read_text().replace(" -E ", " "))
    check = user.doctor("claude")
    assert check.result == "failed"
    assert "reader of shell commands is broken" in check.detail


def test_each_client_costs_one_firing(user, monkeypatch):
    fired = []
    monkeypatch.setattr(
        protection.Protection, "_fire", lambda self, *_: fired.append(self.client.name)
    )
    ends(user.set_up(*ALL))
    assert fired == ALL


@pytest.fixture
def find(monkeypatch, tmp_path):
    """Finds among servers that are only described, so nothing is contacted."""

    def among(servers, bound=(), **given):
        described = [
            Server(1, "", root, True, "", "", ports=(8765,), url=url, token=Secret("s3cret"))
            for url, root in servers.items()
        ]
        monkeypatch.setattr(finding, "python_servers", lambda: described)
        call = SimpleNamespace(home=str(tmp_path), named=str)
        return finding.find(call, given, None, bound, may_ask=False)

    return among


def test_a_token_goes_only_to_the_address_of_its_server(find):
    url = "http://127.0.0.1:8765/mcp/"
    for host, token in (("localhost", "s3cret"), ("127.0.0.2", None), ("[::1]", None)):
        assert find({url: "/a"}, url=f"http://{host}:8765/mcp/", storage_root="/a").token == token
    assert find({url: "/a"}).fields["token_file"] != find({url: "/b"}).fields["token_file"]
    assert find({"http://mail.test:8765/mcp/": "/a"}).fields["storage_root"] == "/a"


def test_a_remote_server_is_not_taken_for_a_local_one_that_is_down(find):
    local = SimpleNamespace(url="http://127.0.0.1:8765/mcp/", storage_root="/a")
    remote = SimpleNamespace(url="https://mail.test/mcp/", storage_root="/b")
    for bound, code in (([local, remote], "several_servers"), ([local], "no_server")):
        with pytest.raises(Verdict) as caught:
            find({}, bound)
        assert caught.value.code == code
