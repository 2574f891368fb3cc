"""`ama serve` with no project, in a folder that was not set up."""

import json
import os
import subprocess

import pytest
from mcp import StdioServerParameters
from mcp_types import _v2026_07_28 as wire

from agent_mail_adapter.serve import idle
from agent_mail_adapter.state import setups
from tests.serve.support import connected
from tests.support.servers import make_repo
from tests.support.team import AMA


@pytest.mark.parametrize("options", [[], ["--tools", "search"]])
def test_it_offers_nothing_and_writes_nothing(tmp_path, options):
    command, *arguments = *AMA, "serve", *options
    environment = os.environ | {"AMA_HOME": str(tmp_path / "state")}
    process = StdioServerParameters(command=command, args=arguments, env=environment, cwd=tmp_path)
    with connected(process) as session:
        assert (session.tools(), session.client.instructions) == ({}, None)
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("is_damaged", [False, True])
def test_it_answers_without_the_slow_imports(tmp_path, is_damaged):
    home = tmp_path / "state"
    setups.store(str(home), [setups.Setup(str(make_repo(tmp_path / "shop")), ["codex"])])
    if is_damaged:
        (home / setups.FILE).write_text("{")
    messages = [
        {"id": "probe", "method": "server/discover"},
        {"id": 1, "method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "ping"},
    ]
    done = subprocess.run(
        [*AMA, "serve"],
        input="\r\n".join(["no JSON", "", *map(json.dumps, messages)]),
        cwd=make_repo(tmp_path / "other"),
        env=os.environ | {"AMA_HOME": str(home), "PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    garbled, probe, hello, ping = map(json.loads, done.stdout.splitlines())
    assert (garbled["error"]["code"], probe["error"]["code"]) == (-32700, -32601)
    assert hello["result"]["protocolVersion"] == "2025-06-18"
    assert ping == {"jsonrpc": "2.0", "id": 2, "result": {}}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "json" in imported and not {"mcp", "pydantic", "sqlite3"} & imported
    assert (setups.FILE if is_damaged else "ama-admin setup") in done.stderr


@pytest.mark.parametrize(
    ("method", "result"),
    [
        ("tools/list", "ListToolsResult"),
        ("prompts/list", "ListPromptsResult"),
        ("prompts/get", "GetPromptResult"),
    ],
)
def test_its_answers_are_valid_under_the_protocol_without_a_handshake(method, result):
    answer = idle._answer(json.dumps({"id": 1, "method": method}).encode())
    assert getattr(wire, result).model_validate(answer["result"]).result_type == "complete"
