"""What `ama serve` lists."""

import json
import re
import subprocess

import pytest
from jsonschema import Draft202012Validator

from agent_mail_adapter.coding_clients import CLIENTS
from agent_mail_adapter.models.outcome import Verdict
from agent_mail_adapter.serve.offer import (
    ServerOptions,
    default_tools,
    email_tools,
    offered,
    optional_tools,
)
from agent_mail_adapter.serve.server import ToolServer
from agent_mail_adapter.table import OPERATIONS
from tests.serve.support import connected
from tests.support.team import AMA, ends, parsed_receipt

DEFAULT_TOOLS = list(default_tools())


def listing(operations, **settings):
    with connected(
        ToolServer(operations, ServerOptions({"project": "/srv/shop", **settings})).protocol
    ) as session:
        return {name: t.model_dump(by_alias=True) for name, t in session.tools().items()}


def cost(tools):
    """By this measure, a default upstream server's tools cost 34,986 bytes."""
    parts = [{key: t.get(key) for key in ("name", "description", "inputSchema")} for t in tools]
    return len(json.dumps(parts, separators=(",", ":")))


def test_the_default_tools_cost_at_most_8500_bytes():
    unnamed, named = listing(offered()), listing(offered(), agent="BlueLake")
    assert list(unnamed) == list(named) == list(DEFAULT_TOOLS)
    assert cost(named.values()) < cost(unnamed.values()) <= 8500


def listed_for(name, *added, is_brief=True):
    options = ServerOptions({"project": "/srv/shop"}, by_session=True, is_brief=is_brief)
    with connected(ToolServer(offered(added), options).protocol, name=name) as session:
        return {name: t.model_dump(by_alias=True) for name, t in session.tools().items()}


@pytest.mark.parametrize("client", ["copilot", "gemini", "opencode"])
def test_a_client_that_sends_every_schema_gets_every_tool_in_few_bytes(client):
    full, short = listed_for("a-program"), listed_for(CLIENTS[client].mcp_name)
    assert cost(short.values()) + 290 * len(short) + 200 < 5000  # With what Gemini CLI adds.
    more = short.pop("more")
    signatures = dict(re.findall(r"(\w+)\((.*?)\)", more["description"]))
    assert sorted([*short, *signatures]) == sorted(DEFAULT_TOOLS)
    assert more["annotations"]["destructiveHint"] and not more["annotations"]["readOnlyHint"]
    for name, signature in signatures.items():
        schema, words = full[name]["inputSchema"], re.findall(r"[\w?]+", signature)
        assert [word for word in words if "?" not in word] == schema.get("required", [])
        for word in words:
            own = schema["properties"][word.rstrip("?")]
            own.pop("description", None)
            assert more["inputSchema"]["properties"][word.rstrip("?")] == own


def test_others_get_each_tool_under_its_name_and_so_do_added_tools():
    for name in ("a-program", CLIENTS["claude"].mcp_name, CLIENTS["codex"].mcp_name):
        assert list(listed_for(name)) == DEFAULT_TOOLS
    gemini = CLIENTS["gemini"].mcp_name
    assert list(listed_for(gemini, is_brief=False)) == DEFAULT_TOOLS
    added = listed_for(gemini, "force_release", "audit_list", "saved_forget", "wait_ack")
    assert "expect" in added["wait_ack"]["inputSchema"]["properties"]
    assert {"force_release", "audit_list", "saved_forget"} < added.keys()


def test_every_tool_has_a_plain_schema_and_all_four_hints():
    tools = listing(offered(optional_tools(), email_tools()), agent="BlueLake")
    assert len(tools) == len(OPERATIONS) - 3 and not {"bind", "agent_token", "post"} & tools.keys()
    for name, tool in tools.items():
        schema = tool["inputSchema"]
        assert tool["outputSchema"]["required"] == ["outcome", "summary"]
        Draft202012Validator.check_schema(schema)
        assert "$ref" not in json.dumps(schema) and '"null"' not in json.dumps(schema)
        assert not {"project", "all_projects", "generate_name"} & set(schema["properties"])
        assert "agent" not in schema["properties"] or name == "audit_list"
        hints = [value for key, value in tool["annotations"].items() if key.endswith("Hint")]
        assert list(map(type, hints)) == [bool] * 4

    def having(hint):
        return {name for name in DEFAULT_TOOLS if tools[name]["annotations"][hint]}

    reads = {"status", "check", "reservations", "thread", "gate"}
    reads |= {"agents", "wait_free", "saved_list", "conflicts"}
    assert having("readOnlyHint") == reads
    assert having("destructiveHint") == {"release", "abandon", "saved_restore"}
    repeatable = {"whoami", "reserve", "release", "ack", "abandon", "saved_restore"}
    assert having("idempotentHint") == reads | repeatable


def test_without_a_fixed_agent_the_caller_names_itself():
    schema = listing(offered())["reserve"]["inputSchema"]
    assert schema["required"] == ["agent", "paths", "ttl_seconds", "exclusive", "reason"]


def test_new_rows_are_opt_in_and_email_has_an_option_of_its_own(monkeypatch):
    like = {"peek twice": "search", "email peek": "email list", "email poke": "email list"}
    added = {name: OPERATIONS[other]._replace(name=name) for name, other in like.items()}
    monkeypatch.setattr("agent_mail_adapter.serve.offer.OPERATIONS", dict(OPERATIONS) | added)
    assert list(listing(offered())) == DEFAULT_TOOLS
    tools = listing(offered(["peek twice", "Peek-Twice", "send"], ["peek"]))
    assert list(tools) == [*DEFAULT_TOOLS, "peek_twice", "email_peek"]
    assert tools["email_peek"]["annotations"]["openWorldHint"]
    for name in ("email peek", "bind", "reset"):
        with pytest.raises(Verdict, match=r"is not one of: .*peek_twice"):
            offered([name])


@pytest.mark.parametrize(
    ("options", "field"),
    [
        (["--project", "shop"], "project"),
        (["--project", "/srv/shop", "--tools", "bind"], "tools"),
        (["--project", "/srv/shop", "--email-tools", "nothing"], "email_tools"),
    ],
)
def test_a_usage_error_stays_off_the_protocols_stream(options, field):
    done = subprocess.run([*AMA, "serve", *options], input="", capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (64, "")
    assert ends(parsed_receipt(done.stderr), "invalid").errors[0].field == field
